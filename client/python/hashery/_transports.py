"""One process's ways to a server, and the choice between them. Retries are the Channel's.

The transports are in _transport/. Stored pickles name this module, so Transports must stay.
"""

import atexit
import math
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from typing import Any, Protocol

from hashery._calls.receipts import Seen
from hashery._calls.reply import Reply, Result, read_nothing
from hashery._calls.request import Request
from hashery._calls.retry import RequestIds, deadline_after, seconds_until
from hashery._credentials import Credentials
from hashery._errors import NO_ANSWER, AttemptError, Error
from hashery._interruption import Interruption
from hashery._protocol import METHODS, Message
from hashery._transport.attachments import decode
from hashery._transport.grpc_channel import GrpcChannel
from hashery._transport.grpc_fork import is_inherited
from hashery._transport.grpc_process import ForwardedChannel
from hashery._transport.in_process import InProcess
from hashery._transport.same_host import SameHost
from hashery._transport.same_host_socket import UnsentError
from hashery._transport.socket_pool import SilentError

TRANSPORTS = ("auto", "grpc", "same_host")
# Those on which tensors stay out of the messages.
NEAR_TRANSPORTS = ("same_host", "in_process")

_GREETING = METHODS["GetServerInfo"]
# Protocol Buffers stops here.
_LARGEST_MESSAGE_BYTES = 2**31 - 1
_RECONNECT_GLANCE_SECONDS = 0.005
_SECONDS_BETWEEN_GREETINGS = 1
_SECONDS_AFTER_SILENCE = 30
_SECONDS_TO_RELEASE = 0.25
_MOST_RELEASED = 4096

_all: "weakref.WeakSet[Transports]" = weakref.WeakSet()


class PipelineStream(Protocol):
    def send(self, payload: bytes) -> None: ...
    def receive(self, timeout: float | None) -> bytes | None: ...
    def close(self) -> None: ...


class Transports:
    """Connects when it is first used. A copy from a pickle has only what it was made with."""

    def __init__(self, address: str, wanted: str, channels: int, credentials: Credentials) -> None:
        self.address = address
        self.channels = channels
        self.credentials = credentials
        self.closed = self.was_greeted = False
        self.request_ids = RequestIds()
        self.max_message_bytes = _LARGEST_MESSAGE_BYTES
        # What the last handle for each name has seen, by its client's address and that name.
        self.last_seen: dict[tuple[str, str], Seen] = {}
        self.on_close: list[Callable[[], object]] = []
        self.wanted = wanted
        # Set where the server runs in this very process. The Channel gives it the calls it takes.
        self.in_process: InProcess | None = None
        # When to ask the server about itself again, unless the same-host channel works.
        self._greeting_time = -math.inf
        self._lock = threading.Lock()
        # Changed under _lock.
        self._grpc: dict[int, GrpcChannel | ForwardedChannel] = {}
        self._same_host: SameHost | None = None
        self._description: Message = None
        _all.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Transports, (self.address, self.wanted, self.channels, self.credentials)

    @property
    def in_use(self) -> str | None:
        """None until the server has been greeted."""
        if self.in_process is not None:
            return "in_process"
        if self._same_host is not None:
            return "same_host"
        return "grpc" if time.monotonic() < self._greeting_time else None

    @property
    def same_host(self) -> SameHost | None:
        return self._same_host

    def grpc(self, number: int = 0) -> GrpcChannel | ForwardedChannel:
        if (channel := self._grpc.get(number)) is not None:
            return channel
        with self._lock:
            if self.closed:
                raise AttemptError("CANCELLED")
            if number not in self._grpc:
                make = ForwardedChannel if is_inherited() else GrpcChannel
                self._grpc[number] = make(self.address, self.credentials.access_to(self.address))
            return self._grpc[number]

    def knock(self, timeout: float | None) -> None:
        """Fails unless something answers, as a server that is recovering does."""
        try:
            self.grpc().call("/grpc.health.v1.Health/Check", b"", timeout)
        except AttemptError as failure:
            # Any other code is an answer, such as that of a proxy without a health service.
            if failure.code in NO_ANSWER:
                raise

    def await_primary(self, deadline: float | None) -> None:
        """One attempt to learn that a write would be taken."""
        self.call(Request("GetServerInfo", read_nothing), deadline)

    def greet(self, deadline: float | None, *, wait_for_ready: bool = False) -> None:
        """Learns the server's size limit, and moves to its same-host channel if it can."""
        reply = self.grpc().call(_GREETING.path, b"", seconds_until(deadline), wait_for_ready)
        info = decode(_GREETING.reply_class, reply)[0]
        self.max_message_bytes = info.max_message_bytes
        self.was_greeted = True
        current = self._same_host
        if current is not None and current.key == info.same_host.key:
            return
        if current is not None:
            self._leave(current)
        has_worked = self._description is not None and self._description.key == info.same_host.key
        cause = "the server has it switched off"
        pause = _SECONDS_BETWEEN_GREETINGS if has_worked else math.inf
        if self.wanted != "grpc" and info.HasField("same_host"):
            try:
                self._enter(info.same_host, deadline)
                return
            except UnsentError as failure:
                cause = failure.details
                if failure.code == "RESOURCE_EXHAUSTED":
                    pause = _SECONDS_BETWEEN_GREETINGS
                elif isinstance(failure, SilentError):
                    pause = _SECONDS_AFTER_SILENCE
        # A channel that has worked most likely belongs to a server that is stopping.
        if self.wanted == "same_host":
            is_passing = has_worked or not self.still_offers(info.same_host.key, deadline)
            code = "UNAVAILABLE" if is_passing else "FAILED_PRECONDITION"
            raise AttemptError(code, f"no same-host channel to {self.address}: {cause}")
        self._greeting_time = time.monotonic() + pause

    def still_offers(self, key: bytes, deadline: float | None) -> bool:
        """Tells a same-host channel on another host from one whose server has since stopped."""
        reply = self.grpc().call(_GREETING.path, b"", seconds_until(deadline))
        return bool(decode(_GREETING.reply_class, reply)[0].same_host.key == key)

    def help_to_reconnect(self) -> None:
        """Unless a call waits, some releases of gRPC take one step of connecting in 5 seconds."""
        with suppress(AttemptError):
            self.grpc().call(_GREETING.path, b"", _RECONNECT_GLANCE_SECONDS, wait_for_ready=True)

    def call(self, request: Request[Result], deadline: float | None) -> Result:
        for _ in range(2):
            same_host = self._same_host or self._greet_if_due(deadline)
            if same_host is None or not request.method.operation:
                break
            try:
                return same_host.call(request, deadline)
            except AttemptError as failure:
                if not self._may_go_another_way(same_host, failure):
                    raise
                if failure.code != "UNAVAILABLE":
                    break
        payload = request.encode(request.message, self.max_message_bytes)
        reply = self.grpc().call(request.method.path, payload, seconds_until(deadline))
        return read_reply(request, reply)

    def read_on(
        self, number: int, request: Request[Any], payload: bytes, deadline: float | None
    ) -> bytes:
        return self.grpc(number).call(request.method.path, payload, seconds_until(deadline))

    def stream(
        self, request: Request[Result], deadline: float | None, timeout: float | None
    ) -> Generator[Result, None, None]:
        """`deadline` is for the first reply, and `timeout` for each other."""
        same_host = self._same_host or self._greet_if_due(deadline)
        if same_host is not None and request.method.scan:
            has_begun = False
            try:
                with closing(same_host.scan(request, deadline, timeout)) as pages:
                    for page in pages:
                        has_begun = True
                        yield page
                return
            except AttemptError as failure:
                if not self._may_go_another_way(same_host, failure) or has_begun:
                    raise
        with closing(self.grpc().open_stream(request.method.path)) as stream:
            stream.send(request.encode(request.message, self.max_message_bytes))
            stream.finish()
            seconds = seconds_until(deadline)
            while (reply := stream.receive(seconds)) is not None:
                yield read_reply(request, reply)
                seconds = timeout

    def open_pipeline(
        self, deadline: float | None, needs_primary: Callable[[], bool]
    ) -> tuple[PipelineStream, bool]:
        """A stream, and whether it takes writes. `needs_primary` tells of the calls that wait."""
        # Whatever is sent may have run, so it waits until the server is known to be there.
        self.greet(deadline)
        return self.grpc().open_stream(METHODS["Run"].path), True

    def track(self, request: Request[Any]) -> None:
        """Sees each request of a pipeline. Only a group of servers has a use for that."""

    def release_results(self, clients: Sequence[int]) -> None:
        """Tells the server that these clients will repeat no write. A failure does no harm."""
        if clients and not self.closed:
            request = Request("ReleaseResults", read_nothing)
            request.message.clients.extend(clients[:_MOST_RELEASED])
            # Not through `call`, which would look for another way to a server that is silent.
            with suppress(AttemptError, Error, Interruption):
                if (same_host := self._same_host) is not None:
                    same_host.call(request, deadline_after(_SECONDS_TO_RELEASE))
                else:
                    payload = request.message.SerializeToString()
                    self.grpc().call(request.method.path, payload, _SECONDS_TO_RELEASE)

    def close(self) -> None:
        self.release_results(self.request_ids.retire_all())
        with self._lock:
            self.closed = True
            channels, same_host = list(self._grpc.values()), self._same_host
            callbacks, self.on_close = self.on_close, []
        if same_host is not None:
            same_host.sockets.close(interrupt=True)
        for channel in channels:
            channel.close()
        for callback in callbacks:
            callback()

    def disown_after_fork(self) -> None:
        """The child needs no gRPC to find the same-host channel that its parent found."""
        self._lock, self._grpc, self.on_close = threading.Lock(), {}, []
        self.in_process = None
        if self._same_host is not None:
            self._same_host.sockets.forget()
            self._same_host = SameHost(self._description, self.max_message_bytes)

    def _greet_if_due(self, deadline: float | None) -> SameHost | None:
        if time.monotonic() < self._greeting_time:
            return None
        try:
            self.greet(deadline)
        except AttemptError as failure:
            if failure.code != "UNAVAILABLE" or self._description is None:
                raise
            # The gRPC connection lay idle, and older releases notice its end only when it is used.
            self.greet(deadline)
        return self._same_host

    def _enter(self, description: Message, deadline: float | None) -> None:
        if sys.platform != "linux":
            raise UnsentError("UNAVAILABLE", "it needs Linux")
        same_host = SameHost(description, self.max_message_bytes)
        same_host.sockets.give_back(same_host.sockets.take(deadline))
        with self._lock:
            # Another thread may have been here first.
            if self._same_host is None and not self.closed:
                self._same_host, self._description = same_host, description
                return
        same_host.sockets.close(interrupt=False)

    def _leave(self, same_host: SameHost) -> None:
        with self._lock:
            if self._same_host is same_host:
                self._greeting_time, self._same_host = -math.inf, None
        same_host.sockets.close(interrupt=False)

    def _may_go_another_way(self, same_host: SameHost, failure: AttemptError) -> bool:
        """Gives up a channel that seems lost. Any retry greets the server first anyway."""
        if not isinstance(failure, UnsentError) or self.closed:
            return False
        if failure.code == "UNAVAILABLE":
            self._leave(same_host)
            return True
        return self.wanted == "auto"


def read_reply(request: Request[Result], payload: bytes) -> Result:
    message, attachments = decode(request.method.reply_class, payload)
    return request.take(Reply(message, request.kind, attachments))


@atexit.register
def _release_at_exit() -> None:
    for transports in list(_all):
        transports.release_results(transports.request_ids.retire_all())


def _disown_after_fork() -> None:
    for transports in list(_all):
        transports.disown_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_after_fork)
