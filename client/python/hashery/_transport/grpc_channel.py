"""One gRPC connection, on which requests and replies are plain bytes."""

import ipaddress
import math
import os
import queue
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import grpc

from hashery._errors import AttemptError, wrong_argument
from hashery._interruption import current_scope, interruptible
from hashery._transport import grpc_fork
from hashery._transport.local_token import LocalToken, LocalTokens

_GLANCE_SECONDS = 0.05
_MOST_UNSENT = 4
# During a call, a server that is silent this long is pinged, and has as long again to answer.
_SILENCE_MILLISECONDS = 20_000
# These reach this machine too, though they are not loopback addresses.
_ANY_HOST = ("0.0.0.0:", "[::]:")


@dataclass(frozen=True, repr=False)
class Access:
    """What a connection shows and trusts. The bytes are PEM.

    A token that `local_tokens` finds goes in place of `token`.
    """

    token: str
    local_tokens: LocalTokens
    uses_tls: bool = False
    ca: bytes | None = None
    cert: bytes | None = None
    key: bytes | None = None
    server_name: str | None = None


class GrpcChannel:
    """Takes a new connection for each local token.

    gRPC may have connected the old one to whatever listened between two runs of the server.
    """

    def __init__(self, address: str, access: Access) -> None:
        self._address = address
        self._access = access
        self._lock = threading.Lock()
        # Changed under _lock.
        self._connection: _Connection | None = None
        self._is_closed = False

    def call(
        self, path: str, payload: bytes, timeout: float | None, wait_for_ready: bool = False
    ) -> bytes:
        connection = self._connect()
        try:
            return connection.call(path, payload, timeout, wait_for_ready)
        except AttemptError as failure:
            # The server may have started since the token was chosen. Neither code has any effect.
            is_refused = failure.code in ("UNAUTHENTICATED", "CANCELLED")
            if not is_refused or (newer := self._connect(look_again=True)) is connection:
                raise
        return newer.call(path, payload, timeout, wait_for_ready)

    def open_stream(self, path: str) -> "GrpcStream":
        return self._connect().open_stream(path)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        if self._connection is not None:
            self._connection.close()

    def _connect(self, *, look_again: bool = False) -> "_Connection":
        local = self._access.local_tokens.current(look_again=look_again)
        connection = self._connection
        if connection is not None and connection.suits(local):
            return connection
        with self._lock:
            if self._is_closed:
                raise AttemptError("CANCELLED")
            old = self._connection
            if old is not None and old.suits(local):
                return old
            connection = self._connection = _Connection(self._address, self._access, local)
        if old is not None:
            old.close()
        return connection


class _Connection:
    def __init__(self, address: str, access: Access, local: LocalToken | None) -> None:
        self._token = access.token if local is None else local.text
        target, is_local = parse_address(address if local is None else local.address)
        options: list[tuple[str, int | str]] = [
            # The server sets the limit, for replies too.
            ("grpc.max_receive_message_length", -1),
            # Otherwise channels share a connection, and the back-off of one that failed.
            ("grpc.use_local_subchannel_pool", 1),
            # A proxy cannot reach this machine's loopback.
            ("grpc.enable_http_proxy", int(not (is_local or address.startswith(_ANY_HOST)))),
            # By default gRPC waits from 1 to 120 seconds before it looks for a restarted server.
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 500),
            # A restarted server may be at another address under the same name.
            ("grpc.dns_min_time_between_resolutions_ms", 1000),
            # A machine that dies closes no connection.
            ("grpc.keepalive_time_ms", _SILENCE_MILLISECONDS),
            ("grpc.keepalive_timeout_ms", _SILENCE_MILLISECONDS),
            ("grpc.http2.ping_timeout_ms", _SILENCE_MILLISECONDS),
            ("grpc.http2.max_pings_without_data", 0),
        ]
        if access.uses_tls and (access.server_name or local is not None):
            name = access.server_name or address.rpartition(":")[0].strip("[]")
            options.append(("grpc.ssl_target_name_override", name))
        with grpc_fork.without_fork_handlers():
            grpc_fork.note_holder(self)
            if access.uses_tls:
                tls = grpc.ssl_channel_credentials(access.ca, access.key, access.cert)
                self._channel = grpc.secure_channel(target, tls, options)
            else:
                self._channel = grpc.insecure_channel(target, options)
        # gRPC's call credentials need TLS, and a thread for each call.
        self._metadata = (("authorization", f"Bearer {self._token}"),) if self._token else None
        self._stubs: dict[str, Any] = {}

    def suits(self, local: LocalToken | None) -> bool:
        return local is None or local.text == self._token

    def call(self, path: str, payload: bytes, timeout: float | None, wait_for_ready: bool) -> bytes:
        try:
            if (stub := self._stubs.get(path)) is None:
                stub = self._stubs[path] = self._channel.unary_unary(path)
            if (scope := current_scope()) is not None:
                scope.check()
            with grpc_fork.GATE:
                # Only a future can be cancelled, but it costs a thread of gRPC's.
                sent: Any = (stub if scope is None else stub.future)(
                    payload,
                    timeout=timeout,
                    metadata=self._metadata,
                    wait_for_ready=wait_for_ready or None,
                )
                reply: bytes = sent
                if scope is not None:
                    with scope.waking(sent.cancel):
                        reply = sent.result()
        except (grpc.RpcError, ValueError) as error:
            raise _failure(error) from None
        return reply

    def open_stream(self, path: str) -> "GrpcStream":
        try:
            return GrpcStream(self._channel.stream_stream(path), self._metadata)
        except (grpc.RpcError, ValueError) as error:
            raise _failure(error) from None

    def close(self) -> None:
        self._channel.close()


class GrpcStream:
    """A call with any number of messages each way. It must be closed.

    One thread may send while another receives. A timeout is for one wait, and ends the call.
    """

    def __init__(self, stub: Any, metadata: object) -> None:
        self._unsent: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._taken = threading.Event()
        self._closed = threading.Event()
        self._deadline = math.inf
        self._is_watched = self._has_timed_out = False
        self._process = os.getpid()
        if (scope := current_scope()) is not None:
            scope.check()
        self._call = stub(_drain(self._unsent, self._taken), metadata=metadata)
        grpc_fork.note_holder(self)

    def send(self, payload: bytes) -> None:
        """Never waits."""
        self._unsent.put(payload)

    def await_space(self, timeout: float | None) -> bool:
        """Waits until most of what was sent has left. False if the call has ended."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with interruptible(self.close):
            while self._unsent.qsize() >= _MOST_UNSENT and not self._call.done():
                if time.monotonic() > deadline:
                    self._time_out()
                self._taken.wait(_GLANCE_SECONDS)
                self._taken.clear()
        return not self._call.done()

    def finish(self) -> None:
        """Tells the server that no more messages will come."""
        self._unsent.put(None)

    def receive(self, timeout: float | None) -> bytes | None:
        """None after the last reply."""
        if os.getpid() != self._process:
            raise AttemptError("FAILED_PRECONDITION", "this stream was begun by another process")
        if timeout is not None:
            self._deadline = time.monotonic() + timeout
            if not self._is_watched:
                self._is_watched = True
                threading.Thread(target=self._watch, name="hashery-timeout", daemon=True).start()
        try:
            with interruptible(self.close):
                return next(self._call, None)
        except (grpc.RpcError, ValueError) as error:
            timed_out = AttemptError("DEADLINE_EXCEEDED")
            raise (timed_out if self._has_timed_out else _failure(error)) from None
        finally:
            self._deadline = math.inf

    def close(self) -> None:
        """Cancels the call, unless it has ended."""
        if os.getpid() == self._process:
            self._call.cancel()
            self._closed.set()
            self.finish()

    def _watch(self) -> None:
        while not self._closed.wait(_GLANCE_SECONDS):
            if time.monotonic() > self._deadline:
                self._time_out()

    def _time_out(self) -> None:
        self._has_timed_out = True
        self.close()


def _drain(unsent: "queue.SimpleQueue[bytes | None]", taken: threading.Event) -> Iterator[bytes]:
    while (payload := unsent.get()) is not None:
        taken.set()
        yield payload


def _failure(error: Any) -> AttemptError:
    if not isinstance(error, grpc.RpcError):
        # gRPC's answer to a call on a closed channel.
        return AttemptError("CANCELLED", str(error))
    code, details = error.code().name, error.details() or ""
    # A stopping server cancels the calls that it had read but not yet begun.
    is_lost = code == "CANCELLED" or (code == "UNKNOWN" and "Stream removed" in details)
    # A proxy resets the streams of a server that has gone.
    is_lost |= code == "INTERNAL" and "RST_STREAM" in details
    return AttemptError("UNAVAILABLE" if is_lost else code, details)


def parse_address(address: str, field: str = "address") -> tuple[str, bool]:
    """gRPC's name for the address, and whether it is on this machine."""
    if address.startswith("unix:") and address != "unix:":
        # gRPC reads the path as a URI, in which % ? and # are special.
        return "unix:" + quote(address.removeprefix("unix:")), True
    match = re.fullmatch(r"(\[[^\]\s]+\]|[^:/\s]+):([0-9]{1,5})", address)
    if not match or not 0 < int(match[2]) < 65536:
        raise wrong_argument(field, address, "HOST:PORT or unix:PATH")
    try:
        is_local = ipaddress.ip_address(match[1].strip("[]")).is_loopback
    except ValueError:
        is_local = match[1].lower() == "localhost"
    return f"dns:///{address}", is_local
