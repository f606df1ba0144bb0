"""One gRPC connection, with its statuses turned into errors."""

import ipaddress
import re
import threading
from collections.abc import Generator
from urllib.parse import quote

import grpc
from google.protobuf.message import EncodeError

from hashery._errors import Error, ResourceExhaustedError, error_for, wrong_argument
from hashery._protocol import Message, methods

# Protocol Buffers stops here.
_LARGEST_MESSAGE_BYTES = 2**31 - 1


class Channel:
    def __init__(self, address: str, timeout: float | None) -> None:
        self.address = address
        self.max_message_bytes = _LARGEST_MESSAGE_BYTES
        self.closed = False
        self._timeout = timeout
        target, is_local = _parse_address(address)
        options = [
            # The server sets the limit, for replies too.
            ("grpc.max_receive_message_length", -1),
            # Otherwise a new client inherits the back-off of one that failed to connect.
            ("grpc.use_local_subchannel_pool", 1),
            # A proxy cannot reach this machine's loopback.
            ("grpc.enable_http_proxy", int(not is_local)),
        ]
        self._channel = grpc.insecure_channel(target, options)
        self._calls: dict[str, grpc.UnaryUnaryMultiCallable[bytes, Message]] = {
            method.name: self._channel.unary_unary(
                method.path, response_deserializer=method.reply_class.FromString
            )
            for method in methods()
            if not method.streams
        }
        self._streams: dict[str, grpc.UnaryStreamMultiCallable[bytes, Message]] = {
            method.name: self._channel.unary_stream(
                method.path, response_deserializer=method.reply_class.FromString
            )
            for method in methods()
            if method.streams
        }

    def call(self, method: str, request: Message) -> Message:
        payload = self._serialize(request)
        try:
            return self._calls[method](payload, timeout=self._timeout)
        except grpc.RpcError as error:
            code, details = error.code().name, error.details() or ""
        raise self._error(code, details)

    def stream(self, method: str, request: Message) -> Generator[Message, None, None]:
        """Yields each reply, and cancels the call when it is closed or dropped.

        The timeout applies to each wait, so that the time the caller spends on a reply is free.
        """
        replies = self._streams[method](self._serialize(request))
        timed_out = threading.Event()

        def give_up() -> None:
            timed_out.set()
            replies.cancel()

        def next_reply() -> Message | None:
            if self._timeout is None:
                return next(replies, None)
            timer = threading.Timer(min(self._timeout, threading.TIMEOUT_MAX), give_up)
            timer.start()
            try:
                return next(replies, None)
            finally:
                timer.cancel()

        try:
            while (reply := next_reply()) is not None:
                yield reply
                self._require_open()
            return
        except grpc.RpcError as error:
            code, details = error.code().name, error.details() or ""
        finally:
            replies.cancel()
        raise self._error("DEADLINE_EXCEEDED" if timed_out.is_set() else code, details)

    def close(self) -> None:
        self.closed = True
        self._channel.close()

    def _require_open(self) -> None:
        if self.closed:
            raise error_for("FAILED_PRECONDITION", "the client is closed")

    def _error(self, code: str, details: str) -> Error:
        if code == "UNAVAILABLE":
            details = f"no server is available at {self.address}; is hasheryd running? ({details})"
        elif code == "DEADLINE_EXCEEDED":
            details = f"no reply from {self.address} within the timeout of {self._timeout} s"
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
