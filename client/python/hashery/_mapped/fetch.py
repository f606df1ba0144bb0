"""Asks a server on this host for a frozen table's memory, as same_host.proto describes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hashery import _native
from hashery._calls.reply import Reply
from hashery._calls.request import Request
from hashery._calls.retry import deadline_after
from hashery._errors import AttemptError, FailedPreconditionError, failure_in
from hashery._info import read_session
from hashery._mapped.mapping import Mapping
from hashery._protocol import Message, message
from hashery._replicas.group import Group
from hashery._shards.servers import Shards
from hashery._tensors.kind import NUMPY
from hashery._transport.attachments import decode
from hashery._transport.same_host_socket import FrameSocket, UnsentError
from hashery._transport.socket_pool import SameHostReply, SocketPool
from hashery._transports import Transports

if TYPE_CHECKING:
    from hashery._table import Table


def fetch(table: Table, present: Mapping | None = None) -> Mapping:
    """Gives `present` again if that is still the memory of the table of this name."""
    channel = table._servers
    if isinstance(channel, Shards):
        raise FailedPreconditionError(
            f'the table "{table.name}" is sharded, and cannot be mapped; publish it to a server on '
            "this host, and map that copy"
        )
    _native.library()
    # This reports a loss of the handle's writes. Its receipt holds back a follower that is behind.
    seen = channel.call(table._request("GetSession", lambda reply: reply.message))
    expect = {"receipts": [seen.receipt] if seen.receipt else []}
    request = message("SameHostRequest", map={"name": table.name, "expect": expect})
    deadline = deadline_after(channel.timeout)

    def attempt() -> Mapping:
        with _socket_on_this_host(channel.transports, deadline) as (socket, run):
            if present is not None and present.identity == (run, seen.id, seen.version):
                return present
            return _receive(socket, run, request, deadline)

    return channel._retry(attempt, deadline)


@contextmanager
def _socket_on_this_host(
    transports: Transports, deadline: float | None
) -> Iterator[tuple[FrameSocket, bytes]]:
    """Also gives what tells this run of that server from others. Any replica may be the one."""
    each = [transports]
    if isinstance(transports, Group):
        each = [member.transports for member in transports._candidates(for_primary=False)]
    cause = "the server's --same-host-socket is off"
    for server in each:
        way = server.call(Request("GetServerInfo", lambda reply: reply.message.same_host), deadline)
        if not way.socket:
            continue
        pool = SocketPool(way.socket, way.key, way.proof)
        try:
            socket = pool.take(deadline)
        except UnsentError as failure:
            if failure.code != "UNAVAILABLE" or not server.still_offers(way.key, deadline):
                raise
            cause = failure.details
            continue
        try:
            yield socket, way.key
            return
        finally:
            pool.drop(socket)
    raise AttemptError(
        "FAILED_PRECONDITION",
        f"a table is mapped through the same-host channel, and there is none to "
        f"{transports.address}: {cause}",
    )


def _receive(socket: FrameSocket, run: bytes, request: Message, deadline: float | None) -> Mapping:
    with _answer(socket, request, deadline) as (reply, lease):
        info = read_session(Reply(reply.map.session, NUMPY))
        mapping = Mapping(info, (run, info.id, info.version), reply.map.layout, lease)
    try:
        for _ in range(reply.map.pieces):
            with _answer(socket, message("SameHostRequest", next_piece={}), deadline) as (_, piece):
                mapping.add_piece(piece)
    except BaseException:
        mapping.close()
        raise
    return mapping


@contextmanager
def _answer(
    socket: FrameSocket, request: Message, deadline: float | None
) -> Iterator[tuple[Message, int]]:
    """The reply, and its descriptor, which is closed afterwards."""
    socket.send(request.SerializeToString(), deadline)
    payload, descriptors = socket.receive_with_descriptors(deadline)
    try:
        reply = decode(SameHostReply, payload)[0]
        if reply.outcome.code:
            raise failure_in(reply.outcome)
        if not descriptors:
            raise AttemptError("RESOURCE_EXHAUSTED", "the process has too many open files")
        yield reply, descriptors[0]
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
