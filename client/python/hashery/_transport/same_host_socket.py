"""One socket of the same-host channel: messages that follow their length."""

import os
import select
import socket
import struct
import time
from contextlib import suppress

from hashery._errors import AttemptError
from hashery._interruption import current_scope
from hashery._threads import usable_cores

_LENGTH = struct.Struct("<I")
_FIRST_READ_BYTES = 2**16
_MOST_BYTES = 2**31 - 1
# Waking a sleeping thread takes about as long as a small call, so a wait starts by polling. That
# pays only if the server has cores of its own to run on.
_POLLING_SECONDS = 200e-6
_CORES_FOR_POLLING = 4
_LONGEST_WAIT_SECONDS = 3600


class UnsentError(AttemptError):
    """The server never got the request, so it may go another way."""


class FrameSocket:
    """For one thread at a time. A deadline is a time on `time.monotonic`, or None."""

    def __init__(self, name: str) -> None:
        """`name` is a path, or "@" and a name in the abstract namespace."""
        self._polls = usable_cores() >= _CORES_FOR_POLLING
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        try:
            self._socket.setblocking(False)
            self._socket.connect("\0" + name[1:] if name.startswith("@") else name)
        except BaseException:
            self._socket.close()
            raise
        self._readable, self._writable = select.poll(), select.poll()
        self._readable.register(self._socket, select.POLLIN)
        self._writable.register(self._socket, select.POLLOUT)

    def send(self, payload: bytes, deadline: float | None) -> None:
        if (scope := current_scope()) is not None:
            scope.check()
        unsent: bytes | memoryview = _LENGTH.pack(len(payload)) + payload
        while True:
            try:
                sent = self._socket.send(unsent, socket.MSG_NOSIGNAL)
            except BlockingIOError:
                sent = 0
            except OSError as error:
                raise UnsentError("UNAVAILABLE", f"the same-host socket: {error}") from None
            if sent == len(unsent):
                return
            unsent = memoryview(unsent)[sent:]
            self._wait(self._writable, deadline)

    def receive(
        self,
        deadline: float | None,
        most_bytes: int = _MOST_BYTES,
        *,
        polling_seconds: float | None = None,
    ) -> bytes | memoryview:
        try:
            start = self._poll(max(polling_seconds or 0, _POLLING_SECONDS)) if self._polls else None
            if start is None:
                self._wait(self._readable, deadline)
                start = self._socket.recv(_FIRST_READ_BYTES)
            if len(start) >= 4 and _LENGTH.unpack_from(start)[0] == len(start) - 4:
                return start[4:]
            return self._receive_rest(start, deadline, most_bytes)
        except OSError as error:
            raise AttemptError("UNAVAILABLE", f"the same-host socket: {error}") from None

    def receive_with_descriptors(self, deadline: float | None) -> tuple[memoryview, list[int]]:
        """The caller closes the descriptors."""
        descriptors: list[int] = []
        try:
            self._wait(self._readable, deadline)
            start, controls, _, _ = self._socket.recvmsg(
                _FIRST_READ_BYTES, socket.CMSG_SPACE(4), socket.MSG_CMSG_CLOEXEC
            )
            for level, kind, data in controls:
                if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS):
                    descriptors += memoryview(data).cast("i")
            return self._receive_rest(start, deadline, _MOST_BYTES), descriptors
        except BaseException as error:
            for descriptor in descriptors:
                os.close(descriptor)
            if isinstance(error, OSError):
                raise AttemptError("UNAVAILABLE", f"the same-host socket: {error}") from None
            raise

    def interrupt(self) -> None:
        """Ends another thread's call."""
        # That thread may have closed it already.
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def __del__(self) -> None:
        if hasattr(self, "_socket"):
            self._socket.close()

    def _wait(self, poller: "select.poll", deadline: float | None) -> None:
        if (scope := current_scope()) is None:
            _await_ready(poller, deadline)
            return
        with scope.waking(self.interrupt):
            _await_ready(poller, deadline)

    def _poll(self, seconds: float) -> bytes | None:
        until = time.monotonic() + seconds
        while True:
            try:
                return self._socket.recv(_FIRST_READ_BYTES)
            except BlockingIOError:
                if time.monotonic() > until:
                    return None

    def _receive_rest(self, start: bytes, deadline: float | None, most_bytes: int) -> memoryview:
        header = memoryview(bytearray(start.ljust(4)))
        self._fill(header[len(start) :], deadline)
        (length,) = _LENGTH.unpack_from(header)
        if length > most_bytes or length < len(start) - 4:
            raise AttemptError("INTERNAL", f"the server's reply has a wrong length of {length}")
        payload, arrived = memoryview(bytearray(length)), len(header) - 4
        payload[:arrived] = header[4:]
        self._fill(payload[arrived:], deadline)
        return payload

    def _fill(self, target: memoryview, deadline: float | None) -> None:
        while target:
            self._wait(self._readable, deadline)
            count = self._socket.recv_into(target)
            if not count:
                raise AttemptError("UNAVAILABLE", "the server closed the same-host socket")
            target = target[count:]


def _await_ready(poller: "select.poll", deadline: float | None) -> None:
    if deadline is None:
        poller.poll()
        return
    while True:
        left = deadline - time.monotonic()
        if poller.poll(1000 * min(max(left, 0), _LONGEST_WAIT_SECONDS)):
            return
        if left <= _LONGEST_WAIT_SECONDS:
            raise AttemptError("DEADLINE_EXCEEDED")
