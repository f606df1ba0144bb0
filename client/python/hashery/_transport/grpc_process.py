"""gRPC for a forked process, which may not use the copy of gRPC that it inherited.

That copy may share its parent's connections and poller. Depending on the release of grpcio and on
what the parent was doing, a call on it works, fails, or crashes either process, even on a new
channel. So the forked process starts a fresh interpreter that makes its calls for it. Each socket
between the two stands for one gRPC connection, and carries one call at a time, as pickled commands.
"""

import os
import pickle
import socket
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from hashery._errors import AttemptError
from hashery._interruption import interruptible
from hashery._transport.grpc_channel import Access, GrpcChannel

# These commands have no reply.
_ONE_WAY = ("send", "finish")
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class _Line:
    """One end of a socket. One thread may write while another reads."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)
        self.socket = end
        self._writing = threading.Lock()
        self._close = weakref.finalize(self, end.close)

    def write(self, content: object) -> None:
        data = pickle.dumps(content, pickle.HIGHEST_PROTOCOL)
        with self._writing:
            self.socket.sendall(len(data).to_bytes(8, "little") + data)

    def read(self) -> Any:
        return pickle.loads(self._read_bytes(int.from_bytes(self._read_bytes(8), "little")))

    def ask(self, *command: object) -> Any:
        try:
            with interruptible(self._shut):
                self.write(command)
                answer = None if command[0] in _ONE_WAY else self.read()
        except OSError as error:
            raise AttemptError("UNAVAILABLE", f"this process's gRPC process: {error}") from None
        if isinstance(answer, AttemptError):
            raise answer
        return answer

    def close(self) -> None:
        self._shut()
        self._close()

    def _shut(self) -> None:
        """Wakes a thread that waits on the line, and cancels its call."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def _read_bytes(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            if not (count := self.socket.recv_into(rest)):
                raise ConnectionError("it has ended")
            rest = rest[count:]
        return data


class _GrpcProcess:
    """Starts when it is first needed, and ends when the process that started it does."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._control: _Line | None = None
        self._lines: weakref.WeakSet[_Line] = weakref.WeakSet()

    def new_line(self, address: str, access: Access) -> _Line:
        ours, theirs = socket.socketpair()
        line = _Line(ours)
        try:
            with theirs, self._lock:
                socket.send_fds(self._running().socket, [b"\0"], [theirs.fileno()])
                self._lines.add(line)
        except OSError as error:
            cause = f"cannot start a process for this forked one's gRPC calls: {error}"
            raise AttemptError("UNAVAILABLE", cause) from None
        # Other users can read a process's arguments, but not this socket.
        line.ask("connect", address, access)
        return line

    def disown_after_fork(self) -> None:
        for line in list(self._lines):
            line.socket.close()
        self._lock, self._process, self._control = threading.Lock(), None, None

    def _running(self) -> _Line:
        if self._control is None or self._process is None or self._process.poll() is not None:
            ours, theirs = socket.socketpair()
            self._control = _Line(ours)
            self._lines.add(self._control)
            with theirs:
                # In a session of its own, so that Ctrl-C is for the caller to handle.
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    start_new_session=True,
                )
        return self._control


_PROCESS = _GrpcProcess()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_PROCESS.disown_after_fork)


class ForwardedChannel:
    """Does what a GrpcChannel does, through the other process."""

    def __init__(self, address: str, access: Access) -> None:
        self._address = address
        self._access = access
        self._idle: list[_Line] = []
        self._lines: weakref.WeakSet[_Line] = weakref.WeakSet()

    def call(
        self, path: str, payload: bytes, timeout: float | None, wait_for_ready: bool = False
    ) -> bytes:
        line = self._take()
        try:
            reply: bytes = line.ask("call", path, payload, timeout, wait_for_ready)
        except BaseException:
            line.close()
            raise
        self._idle.append(line)
        return reply

    def open_stream(self, path: str) -> "ForwardedStream":
        line = self._take()
        line.ask("open_stream", path)
        return ForwardedStream(line)

    def close(self) -> None:
        for line in list(self._lines):
            line.close()

    def _take(self) -> _Line:
        try:
            return self._idle.pop()
        except IndexError:
            line = _PROCESS.new_line(self._address, self._access)
            self._lines.add(line)
            return line


class ForwardedStream:
    """Does what a GrpcStream does."""

    def __init__(self, line: _Line) -> None:
        self._line = line

    def send(self, payload: bytes) -> None:
        # `receive` reports a broken line.
        with suppress(AttemptError):
            self._line.ask("send", payload)

    def await_space(self, timeout: float | None) -> bool:
        return bool(self._line.ask("await_space", timeout))

    def finish(self) -> None:
        with suppress(AttemptError):
            self._line.ask("finish")

    def receive(self, timeout: float | None) -> bytes | None:
        reply: bytes | None = self._line.ask("receive", timeout)
        return reply

    def close(self) -> None:
        self._line.close()


def serve() -> None:
    """The other process's main function. Its standard input brings a socket for each line."""
    control = socket.socket(fileno=0)
    control.setblocking(True)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        line = _Line(socket.socket(fileno=descriptors[0]))
        threading.Thread(target=_serve_line, args=(line,), daemon=True).start()
    # Calls in flight are for a process that has gone.
    os._exit(0)


def _serve_line(line: _Line) -> None:
    targets: list[Any] = []

    def answer(command: str, *arguments: Any) -> None:
        reply: object = None
        try:
            if command == "connect":
                targets.append(GrpcChannel(*arguments))
            elif command == "open_stream":
                targets.append(targets[0].open_stream(*arguments))
            else:
                reply = getattr(targets[-1], command)(*arguments)
        except AttemptError as failure:
            reply = failure
        except Exception as error:
            reply = AttemptError("INTERNAL", repr(error))
        with suppress(OSError):
            line.write(reply)

    # Another thread does the waiting, so that this one sees the line close.
    with ThreadPoolExecutor(1) as waiter, suppress(OSError):
        try:
            while True:
                command, *arguments = line.read()
                if command in _ONE_WAY:
                    getattr(targets[-1], command)(*arguments)
                else:
                    waiter.submit(answer, command, *arguments)
        finally:
            for target in reversed(targets):
                target.close()
            line.close()
