"""Calls on the same-host channel, with their large tensors in staging buffers."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any

from hashery._calls.reply import Reply, Result
from hashery._calls.request import Request, Tensors
from hashery._calls.retry import deadline_after
from hashery._errors import failure_in, malformed_reply
from hashery._protocol import Message, message
from hashery._tensors.cuda import Elements, Gpu, GpuArray
from hashery._tensors.kind import Kind
from hashery._transport.attachments import SMALL_BYTES, decode
from hashery._transport.loans import Lease, Loan
from hashery._transport.same_host_socket import FrameSocket
from hashery._transport.socket_pool import SameHostReply, SocketPool
from hashery._transport.staging import ALIGNMENT, PADDING_BYTES, Buffer, aligned

# A smaller reply is copied out of its staging buffer, which is as quick.
_LEAST_LENT_BYTES = 2**20
# A thread that sleeps through a large call wakes late, on a cold core. So it polls for as long as a
# slow bus takes to carry the call's tensors, up to a limit.
_POLLING_SECONDS_FOR_BYTE = 1 / 20e9
_MOST_POLLING_SECONDS = 2e-3


class SameHost:
    def __init__(self, description: Message, max_message_bytes: int) -> None:
        self.key: bytes = description.key
        self.sockets = SocketPool(description.socket, description.key, description.proof)
        self.gpu_uuid: bytes = description.gpu_uuid
        self.max_message_bytes = max_message_bytes

    def call(self, request: Request[Result], deadline: float | None) -> Result:
        socket = self.sockets.take(deadline)
        stager, is_answered = self._stager_for(request, socket, deadline), False
        try:
            payload, for_reply = self._encode(request, stager)
            socket.send(payload, deadline)
            request.while_waiting()
            polling = request.polling_seconds if stager is None else _polling_seconds(request)
            answer = socket.receive(deadline, polling_seconds=polling)
            reply, attachments = decode(SameHostReply, answer)
            is_answered = True
            outcome = reply.outcome
            if outcome.code:
                raise failure_in(outcome)
            if not outcome.HasField(field := request.method.operation):
                raise malformed_reply(f"it has no {field}")
            lease = None if stager is None else stager.lease
            return request.take(
                Reply(getattr(outcome, field), request.kind, attachments, for_reply, lease)
            )
        finally:
            self._release(socket, stager, is_answered)

    def scan(
        self, request: Request[Result], deadline: float | None, timeout: float | None
    ) -> Generator[Result, None, None]:
        """`deadline` is for the first page, and `timeout` for each other."""
        field = request.method.page
        socket = self.sockets.take(deadline)
        stager, has_ended = self._stager_for(request, socket, deadline), False
        try:
            payload, for_reply = self._encode(request, stager)
            next_page = message("SameHostRequest", next_page={})
            if for_reply is not None:
                next_page.reply_room.CopyFrom(request.envelope.reply_room)
            while True:
                socket.send(payload, deadline)
                reply, attachments = decode(SameHostReply, socket.receive(deadline))
                has_ended = not reply.HasField(field)
                if reply.outcome.code:
                    raise failure_in(reply.outcome)
                if has_ended:
                    return
                yield request.take(
                    Reply(getattr(reply, field), request.kind, attachments, for_reply)
                )
                payload, deadline = next_page.SerializeToString(), deadline_after(timeout)
        finally:
            # Closing the socket is what ends a scan that was left early.
            self._release(socket, stager, has_ended)

    def lend(self, size: int, kind: Kind, deadline: float | None) -> Lease | None:
        """Memory for later requests' tensors, which may be used only on the kind's stream."""
        if not _can_reach(kind, self.gpu_uuid):
            return None
        if lease := self.sockets.loans.lend_idle(size, kind.gpu, kind.stream):
            return lease
        socket, is_answered = self.sockets.take(deadline), False
        try:
            lease = self.sockets.lend(socket, size, kind.gpu, kind.stream, deadline)
            is_answered = True
            return lease
        finally:
            (self.sockets.give_back if is_answered else self.sockets.drop)(socket)

    def _stager_for(
        self, request: Request[Any], socket: FrameSocket, deadline: float | None
    ) -> Stager | None:
        is_large = request.input_bytes >= SMALL_BYTES or request.reply_bytes >= SMALL_BYTES
        if is_large or request.is_on_gpu or request.stages_itself:
            return Stager(self, request, socket, deadline)
        return None

    def _encode(self, request: Request[Any], stager: Stager | None) -> tuple[bytes, Buffer | None]:
        """The encoded request, and the staging buffer for its reply."""
        if stager is None:
            return request.encode(request.envelope, self.max_message_bytes), None
        return stager.encode(), stager.for_reply

    def _release(self, socket: FrameSocket, stager: Stager | None, is_reusable: bool) -> None:
        try:
            if stager is not None:
                stager.release(is_reusable)
        finally:
            if is_reusable:
                self.sockets.give_back(socket)
            else:
                self.sockets.drop(socket)


class Stager:
    """Finds places for a request's tensors and for its reply. What finds none goes inline."""

    def __init__(
        self, channel: SameHost, request: Request[Any], socket: FrameSocket, deadline: float | None
    ) -> None:
        self.for_reply: Buffer | None = None
        self._channel, self._sockets = channel, channel.sockets
        self._request, self._socket, self._deadline = request, socket, deadline
        self._reply_bytes = min(request.reply_bytes, channel.max_message_bytes)
        self._left: Tensors = []
        self._buffers: list[Buffer] = []
        self._loans = self._sockets.loans.out
        # The loans that the server is told of, and the lease of the one that takes the reply.
        self._loans_used: set[Loan] = set()
        self.lease: Lease | None = None

    def encode(self) -> bytes:
        """The encoded request, once its tensors are ready for the server."""
        request, most_bytes = self._request, self._channel.max_message_bytes
        request.envelope.ClearField("reply_room")
        if request.stages_itself and request.stage_with(self):
            # The GPU catches up meanwhile.
            payload = request.encode(request.envelope, most_bytes, [])
            if (gpu := request.kind.gpu) is not None and self.lease is not None:
                # Any stream may still be reading the results that the buffer held before.
                gpu.wait_for_all_streams()
            elif gpu is not None:
                gpu.wait(request.kind.stream)
            return payload
        request.envelope.ClearField("reply_room")
        self._left, self.for_reply, self.lease = request.tensors, None, None
        if request.is_on_gpu:
            self._use_gpu()
        self._use_host()
        return request.encode(request.envelope, most_bytes, self._left)

    def release(self, is_answered: bool) -> None:
        """Without a reply, the server may still be using the buffers."""
        pool, self.lease = self._sockets.buffers, None
        for loan in () if is_answered else self._loans_used:
            self._sockets.loans.give_up(loan)
        while self._buffers:
            buffer = self._buffers.pop()
            buffer.end()
            (pool.give_back if is_answered else pool.drop)(buffer)

    # For a request that stages its tensors itself. They are all of its own kind.

    def can_reach(self, kind: Kind) -> bool:
        return _can_reach(kind, self._channel.gpu_uuid)

    def lent_place(self, address: int, size: int) -> tuple[int, int] | None:
        """The buffer's number and the offset, if this memory lies in a buffer that is lent."""
        for loan in self._loans:
            buffer = loan.buffer
            if 0 <= (offset := address - buffer.address) <= buffer.size - size and buffer.is_shared:
                self._loans_used.add(loan)
                return buffer.number, offset
        return None

    def lend_for_reply(self, size: int) -> Lease | None:
        return self._lend(size, self._request.kind.gpu, None)

    def take_own(self, size: int) -> Buffer | None:
        return self._take(size, self._request.kind.gpu)

    def offer_for_reply(self, buffer: Buffer) -> int:
        """Gives the reply what is left of the buffer, and says where that starts."""
        room = self._request.envelope.reply_room
        buffer.offer_for_reply(room, self._request.kind.stream)
        self.for_reply = buffer
        return int(room.offset)

    def _use_gpu(self) -> None:
        arrays = [elements for _, elements in self._left if isinstance(elements, GpuArray)]
        gpus = [self._request.kind.gpu, *(array.gpu for array in arrays)]
        uuid = self._channel.gpu_uuid
        gpu = next((gpu for gpu in gpus if gpu is not None and gpu.uuid == uuid), None)
        if gpu is None:
            return
        with_reply = self._request.kind.gpu is gpu and self._reply_bytes > 0
        try:
            self._fill(gpu, with_reply, lambda x: isinstance(x, GpuArray) and x.gpu is gpu)
        finally:
            # The server's work is not ordered after any stream of this process.
            for stream in {array.stream for array in arrays if array.gpu is gpu}:
                gpu.wait(stream)

    def _use_host(self) -> None:
        with_reply = self.for_reply is None and self._reply_bytes >= SMALL_BYTES
        self._fill(None, with_reply, lambda elements: elements.nbytes >= SMALL_BYTES)

    def _fill(self, gpu: Gpu | None, with_reply: bool, belongs: Callable[[Elements], bool]) -> None:
        chosen = [pair for pair in self._left if pair[1].nbytes and belongs(pair[1])]
        size = sum(aligned(elements.nbytes) for _, elements in chosen)
        room = self._reply_bytes + PADDING_BYTES + len(self._request.entries) * ALIGNMENT
        stream = None if gpu is None else self._request.kind.stream
        if with_reply and self._is_worth_lending(gpu) and self._lend(room, gpu, stream) is not None:
            with_reply = False
        if with_reply:
            size += room
        if not size or (buffer := self._take(size, gpu)) is None:
            return
        for tensor, elements in chosen:
            buffer.stage(tensor, elements)
        self._left = [pair for pair in self._left if not (pair[1].nbytes and belongs(pair[1]))]
        if with_reply:
            self.offer_for_reply(buffer)

    def _is_worth_lending(self, gpu: Gpu | None) -> bool:
        """A scan's pages share one buffer, and results on a GPU are the library's own tensors."""
        request = self._request
        if gpu is not None:
            return request.is_joined_on_gpu
        return self._reply_bytes >= _LEAST_LENT_BYTES and not request.method.scan

    def _lend(self, size: int, gpu: Gpu | None, stream: int | None) -> Lease | None:
        lease = self.lease = self._sockets.lend(self._socket, size, gpu, stream, self._deadline)
        if lease is not None:
            self._loans_used.add(lease.loan)
            self.offer_for_reply(lease.loan.buffer)
        return lease

    def _take(self, size: int, gpu: Gpu | None) -> Buffer | None:
        buffer = self._sockets.take_buffer(self._socket, size, gpu, self._deadline)
        if buffer is not None:
            self._buffers.append(buffer)
            buffer.begin()
        return buffer


def _polling_seconds(request: Request[Any]) -> float:
    size = request.input_bytes + request.reply_bytes
    return request.polling_seconds or min(size * _POLLING_SECONDS_FOR_BYTE, _MOST_POLLING_SECONDS)


def _can_reach(kind: Kind, gpu_uuid: bytes) -> bool:
    """Whether the server can have a buffer where this kind's tensors are."""
    return kind.gpu is None or kind.gpu.uuid == gpu_uuid
