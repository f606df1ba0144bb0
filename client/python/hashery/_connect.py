"""From addresses and options to a client."""

import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from hashery import _arguments
from hashery._channel import Channel
from hashery._client import Client
from hashery._credentials import Tls, credentials_for
from hashery._errors import InvalidArgumentError, wrong_argument
from hashery._replicas.group import Group
from hashery._shards.routing import MOST_SHARDS
from hashery._shards.servers import Shards
from hashery._transport.grpc_channel import parse_address
from hashery._transports import TRANSPORTS, Transports

_DEFAULT_ADDRESS = "127.0.0.1:7411"
_MOST_CHANNELS = 64
_MOST_REPLICAS = 16


def connect(
    address: str | Sequence[str] | None = None,
    *,
    replicas: str | Sequence[str] | Sequence[Sequence[str]] | None = None,
    token: str | None = None,
    tls: Tls | bool | None = None,
    insecure: bool = False,
    timeout: float | timedelta | None = None,
    retry_time: float | timedelta = 30,
    transport: str = "auto",
    channels: int = 4,
    progress: bool = True,
    on_data_loss: str = "raise",
) -> Client:
    """Connects to the server at "HOST:PORT" or "unix:PATH", and checks that it answers.

    A list of addresses, or a string with commas between them, spreads each table over those
    servers, one shard on each and always in that order. It is enough that one of them answers now.

    `replicas` lists the server's followers, or for shards has such a list for each. Reads go on at
    one of them while the primary is down, and writes find the one that is promoted. If the address
    is that of $HASHERY_SERVER, they default to $HASHERY_REPLICAS.

    The address defaults to $HASHERY_SERVER, and then to 127.0.0.1:7411. `timeout` is the most
    seconds that any one call, or the wait for one page of a scan, may take. A call that finds the
    server gone or recovering is sent again for up to `retry_time` seconds, and applies once.

    `token` defaults to $HASHERY_TOKEN, and "" is none. This user's own server with default flags
    needs none, since its local token is found and goes in its place. `tls` is True to trust the
    system's authorities, a `Tls`, or False; left out, it follows $HASHERY_TLS, $HASHERY_TLS_CA,
    $HASHERY_TLS_CLIENT_CERT and $HASHERY_TLS_CLIENT_KEY. A token goes without TLS only to a
    loopback address or a Unix socket, unless `insecure` is True. Workers of `multiprocessing` get
    the token, and no other pickle holds it.

    `transport` is "grpc", "same_host", or "auto" for the same-host channel if it can be reached.
    Over gRPC, a large read is spread over `channels` connections. With `progress`, a long transfer
    shows a bar if standard error is a terminal.

    If a session loses writes that a handle has seen, as a "snapshot" or "none" table does in a
    crash, that handle raises a `DataLossError` once. `on_data_loss="ignore"` suits a cache.
    """
    addresses = _addresses_in(address)
    if isinstance(retry_time, timedelta):
        retry_time = retry_time.total_seconds()
    if not _arguments.real("retry_time", retry_time) >= 0:
        raise wrong_argument("retry_time", retry_time, "seconds, or 0 for no retries")
    _arguments.choice("transport", transport, dict.fromkeys(TRANSPORTS, 0))
    if not 1 <= _arguments.integer("channels", channels) <= _MOST_CHANNELS:
        raise wrong_argument("channels", channels, f"1 to {_MOST_CHANNELS}")
    insecure = _arguments.flag("insecure", insecure)
    reports_loss = _arguments.choice("on_data_loss", on_data_loss, {"raise": 1, "ignore": 0}) == 1

    def transports_to(group: list[str]) -> Transports:
        members = [
            Transports(one, transport, int(channels), credentials_for(one, token, tls, insecure))
            for one in group
        ]
        return members[0] if len(members) == 1 else Group(members)

    each = [
        Channel(
            transports_to(group),
            _arguments.timeout(timeout),
            float(retry_time),
            _arguments.flag("progress", progress),
            reports_loss,
        )
        for group in _groups_of(addresses, replicas)
    ]
    servers = each[0] if len(each) == 1 else Shards(each)
    try:
        servers.open()
    except BaseException:
        servers.close()
        raise
    return Client(servers)


def _addresses_in(given: object) -> list[str]:
    if given is None:
        given = os.environ.get("HASHERY_SERVER") or _DEFAULT_ADDRESS
    if isinstance(given, str):
        given = [entry.strip() for entry in given.split(",")] if "," in given else [given]
    if not isinstance(given, list | tuple) or not 1 <= len(given) <= MOST_SHARDS:
        raise wrong_argument("address", given, f"a string, or a list of 1 to {MOST_SHARDS} strings")
    addresses = [_arguments.text("address", entry) for entry in given]
    for shard, address in enumerate(addresses):
        parse_address(address)
        if address in addresses[:shard]:
            raise InvalidArgumentError(f"address: got {address} twice, expected each server once")
    return addresses


def _groups_of(addresses: list[str], replicas: Any) -> list[list[str]]:
    """Each address with its replicas after it. A list of replicas may hold that address too."""
    if replicas is None:
        usual = os.environ.get("HASHERY_SERVER") or _DEFAULT_ADDRESS
        is_usual = addresses == [entry.strip() for entry in usual.split(",")]
        replicas = os.environ.get("HASHERY_REPLICAS", "") if is_usual else ""
    given, groups = replicas, [[address] for address in addresses]
    if isinstance(replicas, str):
        lists = [text.split(",") for text in replicas.split(";")] if replicas.strip() else []
        replicas = [[entry.strip() for entry in some if entry.strip()] for some in lists]
    if not isinstance(replicas, list | tuple):
        raise wrong_argument("replicas", given, "a list of addresses")
    if not replicas:
        return groups
    if not all(isinstance(entry, list | tuple) for entry in replicas):
        replicas = [replicas]
    if len(replicas) != len(groups):
        for_shards = f"a list for each of the {len(groups)} shards, or in a string ; between them"
        raise wrong_argument("replicas", given, for_shards if groups[1:] else "one list")
    seen = set(addresses)
    for group, some in zip(groups, replicas, strict=True):
        for entry in (entry for entry in some if entry != group[0]):
            parse_address(_arguments.text("replicas", entry), "replicas")
            if entry in seen:
                raise InvalidArgumentError(
                    f"replicas: got {entry} twice, expected each server once"
                )
            seen.add(entry)
            group.append(entry)
        if len(group) > 1 + _MOST_REPLICAS:
            raise wrong_argument("replicas", some, f"at most {_MOST_REPLICAS} for a server")
    return groups
