"""One gRPC connection, with its retries, and its statuses turned into errors."""

import ipaddress
import re
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, TypeVar
from urllib.parse import quote

import grpc
from google.protobuf.message import EncodeError

from hashery._errors import Error, ResourceExhaustedError, error_for, wrong_argument
from hashery._protocol import Message, methods
from hashery._retry import Patience, RequestIds

_Reply = TypeVar("_Reply")

# Protocol Buffers stops here.
_LARGEST_MESSAGE_BYTES = 2**31 - 1
# These have no request id, and a repeat could fail or remove a session made meanwhile.
_SENT_ONLY_ONCE = ("DeleteSession", "RenameSession", "Restore")
_LONGEST_PROBE_SECONDS = 1
_UNKNOWN_OUTCOME = "the outcome of this write is unknown"


class _AttemptError(Exception):
    """One attempt at a call failed."""

    def __init__(self, code: str, details: str) -> None:
        self.code = code
        self.details = details


class Channel:
    def __init__(self, address: str, timeout: float | None, retry_time: float) -> None:
        self.address = address
        self.max_message_bytes = _LARGEST_MESSAGE_BYTES
        self.closed = False
        self._timeout = timeout
        self._retry_time = retry_time
        self._request_ids = RequestIds()
        target, is_local = _parse_address(address)
        options = [
            # The server sets the limit, for replies too.
            ("grpc.max_receive_message_length", -1),
            # Otherwise a new client inherits the back-off of one that failed to connect.
            ("grpc.use_local_subchannel_pool", 1),
            # A proxy cannot reach this machine's loopback.
            ("grpc.enable_http_proxy", int(not is_local)),
            # By default gRPC waits from 1 to 120 seconds before it looks for a restarted server.
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 500),
            # A restarted server may be at another address under the same name.
            ("grpc.dns_min_time_between_resolutions_ms", 1000),
        ]
        self._channel = grpc.insecure_channel(target, options)
        self._stubs: dict[str, Any] = {
            method.name: getattr(self._channel, method.shape)(
                method.path, response_deserializer=method.reply_class.FromString
            )
            for method in methods()
        }

    def open(self) -> None:
        """Waits for a server that is recovering, but fails at once if nothing listens."""
        patience = self._patience()
        check_health: Any = self._channel.unary_unary("/grpc.health.v1.Health/Check")
        try:
            self._attempt(check_health, b"", timeout=patience.timeout())
        except _AttemptError as failure:
            # Any other code is an answer, such as that of a proxy without a health service.
            if failure.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
                raise self._error(failure) from None
        self._greet(patience)

    def call(self, method: str, request: Message) -> Message:
        if method in _SENT_ONLY_ONCE:
            return self._call_once(method, self._serialize(request))
        if "request_id" not in request.DESCRIPTOR.fields_by_name:
            return self._call_with_retries(method, self._serialize(request), self._patience())
        with self._request_ids.borrow() as fields:
            for name, value in fields.items():
                setattr(request.request_id, name, value)
            payload = self._serialize(request)
            return self._call_with_retries(method, payload, self._patience(), is_write=True)

    def upload(self, method: str, requests: Iterator[Message]) -> Message:
        """Sends a stream of requests, which another thread takes from `requests`."""
        return self._call_once(method, (request.SerializeToString() for request in requests))

    def stream(self, method: str, request: Message) -> Generator[Message, None, None]:
        """Yields each reply, and cancels the call when it is closed or dropped.

        The timeout applies to each wait, so that the time the caller spends on a reply is free.
        The call is sent again only until its first reply.
        """
        payload, patience = self._serialize(request), self._patience()

        def begin() -> tuple[Generator[Message, None, None], Message | None]:
            replies = self._replies(method, payload, patience.timeout())
            return replies, next(replies, None)

        replies, reply = self._retry(begin, patience)
        with closing(replies):
            while reply is not None:
                yield reply
                self._require_open()
                try:
                    reply = next(replies, None)
                except _AttemptError as failure:
                    raise self._error(failure) from None

    def close(self) -> None:
        self.closed = True
        self._channel.close()

    def _patience(self) -> Patience:
        return Patience(self._timeout, self._retry_time)

    def _greet(self, patience: Patience) -> None:
        info = self._call_with_retries("GetServerInfo", b"", patience)
        self.max_message_bytes = info.max_message_bytes

    def _call_once(self, method: str, payload: bytes | Iterator[bytes]) -> Message:
        patience = self._patience()
        # A restart that is already under way then does not use up the only attempt.
        self._greet(patience)
        try:
            return self._attempt(self._stubs[method], payload, timeout=patience.timeout())
        except _AttemptError as failure:
            raise self._error(failure, is_write=True) from None

    def _call_with_retries(
        self, method: str, payload: bytes, patience: Patience, *, is_write: bool = False
    ) -> Message:
        def send() -> Message:
            return self._attempt(self._stubs[method], payload, timeout=patience.timeout())

        return self._retry(send, patience, is_write=is_write)

    def _retry(
        self, send: Callable[[], _Reply], patience: Patience, *, is_write: bool = False
    ) -> _Reply:
        is_repeat = False
        while True:
            try:
                return send()
            except _AttemptError as failure:
                if failure.code != "UNAVAILABLE" or not self._await_server(patience):
                    raise self._error(failure, is_write=is_write, is_repeat=is_repeat) from None
            is_repeat = True

    def _await_server(self, patience: Patience) -> bool:
        """Asks with a small call, so that a large one is not sent over and over in vain."""
        probe = self._stubs["GetServerInfo"]
        while not self.closed and (seconds := min(patience.pause(), _LONGEST_PROBE_SECONDS)):
            try:
                self._attempt(probe, b"", timeout=seconds, wait_for_ready=True)
            except _AttemptError as failure:
                if failure.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
                    continue
            return not self.closed
        return False

    def _attempt(self, stub: Any, *arguments: object, **options: object) -> Message:
        try:
            return stub(*arguments, **options)
        except grpc.RpcError as error:
            code, details = error.code().name, error.details() or ""
        except ValueError:
            # gRPC's answer to a call on a closed channel.
            if not self.closed:
                raise
            raise _AttemptError("FAILED_PRECONDITION", "the client is closed") from None
        if self.closed:
            raise _AttemptError("CANCELLED", "the client was closed during the call")
        # A stopping server cancels the calls that it had read but not yet begun.
        is_lost = code == "CANCELLED" or (code == "UNKNOWN" and "Stream removed" in details)
        raise _AttemptError("UNAVAILABLE" if is_lost else code, details)

    def _replies(
        self, method: str, payload: bytes, timeout: float | None
    ) -> Generator[Message, None, None]:
        replies = self._attempt(self._stubs[method], payload)
        timed_out = threading.Event()

        def give_up() -> None:
            timed_out.set()
            replies.cancel()

        def next_reply(seconds: float | None) -> Message | None:
            if seconds is None:
                return self._attempt(next, replies, None)
            timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), give_up)
            timer.start()
            try:
                return self._attempt(next, replies, None)
            finally:
                timer.cancel()

        try:
            while (reply := next_reply(timeout)) is not None:
                yield reply
                timeout = self._timeout
        except _AttemptError:
            if timed_out.is_set():
                raise _AttemptError("DEADLINE_EXCEEDED", "") from None
            raise
        finally:
            replies.cancel()

    def _require_open(self) -> None:
        if self.closed:
            raise error_for("FAILED_PRECONDITION", "the client is closed")

    def _error(
        self, failure: _AttemptError, *, is_write: bool = False, is_repeat: bool = False
    ) -> Error:
        code, details = failure.code, failure.details
        if code == "UNAVAILABLE":
            details = f"no server is available at {self.address}; is hasheryd running? ({details})"
        elif code == "DEADLINE_EXCEEDED":
            details = f"no reply from {self.address} within the timeout of {self._timeout} s"
        elif code == "UNIMPLEMENTED":
            details = (
                f"the server at {self.address} lacks this call; it may be older than the client"
            )
        if is_write and code in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED"):
            details += f"; {_UNKNOWN_OUTCOME}"
        elif is_write and is_repeat:
            details += f"; an earlier attempt got no answer, so {_UNKNOWN_OUTCOME}"
        return error_for(code, details)

    def _serialize(self, request: Message) -> bytes:
        self._require_open()
        try:
            payload: bytes = request.SerializeToString()
        except (EncodeError, ValueError):
            size = "2 GiB or more"
        else:
            if len(payload) <= self.max_message_bytes:
                return payload
            size = f"{len(payload)} bytes"
        raise ResourceExhaustedError(
            f"request: got {size}, expected at most {self.max_message_bytes} bytes, the server's "
            "--max-message-size; send fewer elements in a call"
        )


def _parse_address(address: str) -> tuple[str, bool]:
    """gRPC's name for the address, and whether it is on this machine."""
    if address.startswith("unix:") and address != "unix:":
        # gRPC reads the path as a URI, in which % ? and # are special.
        return "unix:" + quote(address.removeprefix("unix:")), True
    match = re.fullmatch(r"(\[[^\]\s]+\]|[^:/\s]+):([0-9]{1,5})", address)
    if not match or not 0 < int(match[2]) < 65536:
        raise wrong_argument("address", address, "HOST:PORT or unix:PATH")
    try:
        is_local = ipaddress.ip_address(match[1].strip("[]")).is_loopback
    except ValueError:
        is_local = match[1] == "localhost"
    return f"dns:///{address}", is_local
