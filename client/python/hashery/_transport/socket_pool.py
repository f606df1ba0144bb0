"""A client's sockets on the same-host channel, one for each call in flight, and their buffers."""

import errno
import hmac
import os
import secrets
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path

from hashery._errors import AttemptError, Error, failure_in
from hashery._interruption import Interruption
from hashery._protocol import BUFFER_KINDS, Message, message, message_class
from hashery._tensors.cuda import Gpu
from hashery._transport.attachments import decode
from hashery._transport.loans import Lease, Loans
from hashery._transport.local_token import network_namespace
from hashery._transport.same_host_socket import FrameSocket, UnsentError
from hashery._transport.staging import Buffer, BufferPool, GpuBuffer, HostBuffer, size_class

SameHostReply = message_class("SameHostReply")

_MOST_IDLE_SOCKETS = 64
_SECONDS_TO_FREE = 1
_SECONDS_FOR_PROOF = 2
_LONGEST_PROOF_REPLY = 4096
# The server is there, but it or this process is at a limit.
_CROWDED = (errno.EAGAIN, errno.EMFILE, errno.ENFILE)


class SilentError(UnsentError):
    """An impostor, or a server that is very busy."""


class SocketPool:
    """A call takes its socket before its buffers, and gives it back after them.

    The server frees a client's buffers with its last socket, and none is then in use.
    """

    def __init__(self, name: str, key: bytes, proof: bytes) -> None:
        self.buffers = BufferPool()
        self.loans = Loans(self.buffers.to_free)
        self.is_closed = False
        self._name = name
        self._key = key
        self._proof = proof
        hello = {"key": key, "client": secrets.token_bytes(16)}
        self._hello = message("SameHostRequest", hello=hello).SerializeToString()
        self._idle: list[FrameSocket] = []
        self._lock = threading.RLock()
        # Guarded by _lock: the sockets that the server has let in, idle or not.
        self._open: set[FrameSocket] = set()

    def take(self, deadline: float | None) -> FrameSocket:
        try:
            return self._idle.pop()
        except IndexError:
            return self._connect(deadline)

    def give_back(self, socket: FrameSocket) -> None:
        if self.buffers.to_free:
            try:
                self._free(socket, time.monotonic() + _SECONDS_TO_FREE)
            except BaseException as error:
                self.drop(socket)
                # The call that had the socket is done, and keeps its result.
                if isinstance(error, AttemptError | Interruption):
                    return
                raise
        self._idle.append(socket)
        if self.is_closed:
            self._drop_idle(0)
        elif len(self._idle) > _MOST_IDLE_SOCKETS:
            self._drop_idle(_MOST_IDLE_SOCKETS)

    def drop(self, socket: FrameSocket) -> None:
        with self._lock:
            self._open.discard(socket)
            if not self._open:
                self.buffers.drop_idle()
                self.loans.give_up_all()
        socket.close()

    def take_buffer(
        self, socket: FrameSocket, size: int, gpu: Gpu | None, deadline: float | None
    ) -> Buffer | None:
        """None if there is none to be had."""
        buffer = self.buffers.take(size, gpu) or self._allocate(socket, size, gpu, deadline)
        if buffer is None and (self.buffers.drop_idle() | self.loans.drop_idle()):
            buffer = self._allocate(socket, size, gpu, deadline)
        return buffer

    def lend(
        self,
        socket: FrameSocket,
        size: int,
        gpu: Gpu | None,
        stream: int | None,
        deadline: float | None,
    ) -> Lease | None:
        """A buffer for tensors that outlive a call. `stream` is as in Loan."""
        return self.loans.lend_idle(size, gpu, stream) or self.loans.lend_new(
            size, gpu, stream, lambda: self._allocate(socket, size, gpu, deadline, is_lent=True)
        )

    def close(self, *, interrupt: bool) -> None:
        """Calls in flight end by themselves, unless they are interrupted."""
        self.is_closed = True
        self._drop_idle(0)
        with self._lock:
            for socket in list(self._open) if interrupt else ():
                socket.interrupt()

    def forget(self) -> None:
        """Closes a forked child's copies, which would keep the parent's buffers after its death."""
        for socket in self._open:
            socket.close()
        self.is_closed, self._lock, self._open, self._idle = True, threading.RLock(), set(), []
        self.buffers.forget()
        self.loans = Loans(self.buffers.to_free)

    def _connect(self, deadline: float | None) -> FrameSocket:
        if self.is_closed:
            raise UnsentError("UNAVAILABLE", "the same-host channel is closed")
        try:
            socket = FrameSocket(self._name)
        except (OSError, ValueError) as error:
            is_crowded = isinstance(error, OSError) and error.errno in _CROWDED
            code = "RESOURCE_EXHAUSTED" if is_crowded else "UNAVAILABLE"
            raise UnsentError(code, f"cannot connect to {self._name}: {error}") from None
        try:
            self._challenge(socket, deadline)
            _ask_for_proof(socket, self._hello, deadline)
        except BaseException:
            socket.close()
            raise
        with self._lock:
            self._open.add(socket)
        return socket

    def _challenge(self, socket: FrameSocket, deadline: float | None) -> None:
        """Anyone may have taken the socket's name, so this leaves time to go over gRPC."""
        nonce = secrets.token_bytes(16)
        challenge = {"nonce": nonce, "signature": hmac.digest(self._key, nonce, "sha256")}
        request = message("SameHostRequest", challenge=challenge).SerializeToString()
        now = time.monotonic()
        until = now + _SECONDS_FOR_PROOF
        if deadline is not None:
            until = min(until, (now + deadline) / 2)
        try:
            proof = _ask_for_proof(socket, request, until)
        except UnsentError:
            raise
        except AttemptError:
            raise SilentError("UNAVAILABLE", f"what listens at {self._name} is silent") from None
        expected = hmac.digest(self._proof, nonce + _place(self._name), "sha256")
        if not secrets.compare_digest(proof, expected):
            raise UnsentError("UNAVAILABLE", f"what listens at {self._name} is not the server")

    def _allocate(
        self,
        socket: FrameSocket,
        size: int,
        gpu: Gpu | None,
        deadline: float | None,
        *,
        is_lent: bool = False,
    ) -> Buffer | None:
        self._free(socket, deadline)
        fields = {"kind": BUFFER_KINDS["host" if gpu is None else "gpu"], "bytes": size_class(size)}
        socket.send(message("SameHostRequest", allocate=fields).SerializeToString(), deadline)
        payload, descriptors = socket.receive_with_descriptors(deadline)
        try:
            reply = decode(SameHostReply, payload)[0]
            if reply.outcome.code:
                return None
            is_whole = len(descriptors) == 1 and reply.buffer.bytes >= size
            buffer = _map(reply.buffer, descriptors[0], gpu, is_lent) if is_whole else None
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        if buffer is None:
            self.buffers.to_free.append(reply.buffer.buffer)
        return buffer

    def _free(self, socket: FrameSocket, deadline: float | None) -> None:
        while True:
            try:
                number = self.buffers.to_free.popleft()
            except IndexError:
                return
            socket.send(message("SameHostRequest", free=number).SerializeToString(), deadline)
            # A refusal means that the buffer went with an earlier socket.
            socket.receive(deadline)

    def _drop_idle(self, keep: int) -> None:
        while len(self._idle) > keep:
            try:
                self.drop(self._idle.pop(0))
            except IndexError:
                return


def _ask_for_proof(socket: FrameSocket, request: bytes, deadline: float | None) -> bytes:
    """Every failure but the deadline's is an UnsentError."""
    try:
        # The server may have said why it closed the socket, before it read anything.
        with suppress(UnsentError):
            socket.send(request, deadline)
        reply = decode(SameHostReply, socket.receive(deadline, _LONGEST_PROOF_REPLY))[0]
    except AttemptError as failure:
        if failure.code == "DEADLINE_EXCEEDED":
            raise
        raise UnsentError("UNAVAILABLE", failure.details) from None
    except Error as error:
        raise UnsentError("UNAVAILABLE", str(error)) from None
    if (outcome := reply.outcome).code:
        is_crowded = failure_in(outcome).code == "RESOURCE_EXHAUSTED"
        raise UnsentError("RESOURCE_EXHAUSTED" if is_crowded else "UNAVAILABLE", outcome.message)
    proof: bytes = reply.proof
    return proof


def _place(socket_name: str) -> bytes:
    """Where this process is, as a Challenge has it."""
    boot = b""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_bytes().strip()
    return boot + (network_namespace().encode() if socket_name.startswith("@") else b"")


def _map(granted: Message, descriptor: int, gpu: Gpu | None, is_lent: bool) -> Buffer | None:
    try:
        if gpu is None:
            return HostBuffer(granted.buffer, granted.bytes, descriptor, is_lent=is_lent)
        return GpuBuffer(granted.buffer, granted.bytes, descriptor, gpu, is_lent=is_lent)
    except (OSError, ValueError, Error) as error:
        warning = f"hashery cannot map a staging buffer, so calls take a slower way: {error}"
        warnings.warn(warning, stacklevel=1)
        return None
