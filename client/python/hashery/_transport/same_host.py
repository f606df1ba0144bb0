"""Calls on the same-host channel, with their large tensors in staging buffers."""

from collections.abc import Callable, Generator
from typing import Any

from hashery._calls.reply import Reply, Result
from hashery._calls.request import Request
from hashery._calls.retry import deadline_after
from hashery._errors import failure_in, malformed_reply
from hashery._protocol import Message, message
from hashery._tensors.cuda import Elements, Gpu, GpuArray
from hashery._transport.attachments import SMALL_BYTES, decode
from hashery._transport.same_host_socket import FrameSocket
from hashery._transport.socket_pool import SameHostReply, SocketPool
from hashery._transport.staging import ALIGNMENT, Buffer, aligned

# Enough for the gaps between the tensors of a reply with every column, twice.
_PADDING_BYTES = 80 * ALIGNMENT


class SameHost:
    def __init__(self, description: Message, max_message_bytes: int) -> None:
        self.key: bytes = description.key
        self.sockets = SocketPool(description.socket, description.key, description.proof)
        self._gpu_uuid: bytes = description.gpu_uuid
        self._max_message_bytes = max_message_bytes

    def call(self, request: Request[Result], deadline: float | None) -> Result:
        socket = self.sockets.take(deadline)
        buffers: list[Buffer] = []
        is_answered = False
        try:
            payload, for_reply = self._encode(request, socket, buffers, deadline)
            socket.send(payload, deadline)
            reply, attachments = decode(SameHostReply, socket.receive(deadline))
            is_answered = True
            outcome = reply.outcome
            if outcome.code:
                raise failure_in(outcome)
            if not outcome.HasField(field := request.method.operation):
                raise malformed_reply(f"it has no {field}")
            return request.take(
                Reply(getattr(outcome, field), request.kind, attachments, for_reply)
            )
        finally:
            self._release(socket, buffers, is_answered)

    def scan(
        self, request: Request[Result], deadline: float | None, timeout: float | None
    ) -> Generator[Result, None, None]:
        """`deadline` is for the first page, and `timeout` for each other."""
        field = request.method.page
        socket = self.sockets.take(deadline)
        buffers: list[Buffer] = []
        has_ended = False
        try:
            payload, for_reply = self._encode(request, socket, buffers, deadline)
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
            self._release(socket, buffers, has_ended)

    def _encode(
        self,
        request: Request[Result],
        socket: FrameSocket,
        buffers: list[Buffer],
        deadline: float | None,
    ) -> tuple[bytes, Buffer | None]:
        """The encoded request, and the staging buffer for its reply. Adds to `buffers`."""
        is_large = request.input_bytes >= SMALL_BYTES or request.reply_bytes >= SMALL_BYTES
        if not (is_large or request.is_on_gpu):
            return request.encode(request.envelope, self._max_message_bytes), None

        def take_buffer(size: int, gpu: Gpu | None) -> Buffer | None:
            buffer = self.sockets.take_buffer(socket, size, gpu, deadline)
            if buffer is not None:
                buffers.append(buffer)
            return buffer

        stager = _Stager(request, take_buffer, self._max_message_bytes)
        if request.is_on_gpu:
            stager.use_gpu(self._gpu_uuid)
        stager.use_host()
        payload = request.encode(request.envelope, self._max_message_bytes, stager.left)
        return payload, stager.for_reply

    def _release(self, socket: FrameSocket, buffers: list[Buffer], is_reusable: bool) -> None:
        pool = self.sockets.buffers
        try:
            while buffers:
                buffer = buffers.pop()
                buffer.end()
                # Without a reply, the server may still be using it.
                (pool.give_back if is_reusable else pool.drop)(buffer)
        finally:
            if is_reusable:
                self.sockets.give_back(socket)
            else:
                self.sockets.drop(socket)


class _Stager:
    """Finds places for a request's tensors and for its reply. What finds none goes inline."""

    def __init__(
        self,
        request: Request[Any],
        take_buffer: Callable[[int, Gpu | None], Buffer | None],
        max_message_bytes: int,
    ) -> None:
        request.envelope.ClearField("reply_room")
        self.left = request.tensors
        self.for_reply: Buffer | None = None
        self._request = request
        self._take_buffer = take_buffer
        self._reply_bytes = min(request.reply_bytes, max_message_bytes)

    def use_gpu(self, uuid: bytes) -> None:
        arrays = [elements for _, elements in self.left if isinstance(elements, GpuArray)]
        gpus = [self._request.kind.gpu, *(array.gpu for array in arrays)]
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

    def use_host(self) -> None:
        with_reply = self.for_reply is None and self._reply_bytes >= SMALL_BYTES
        self._fill(None, with_reply, lambda elements: elements.nbytes >= SMALL_BYTES)

    def _fill(self, gpu: Gpu | None, with_reply: bool, belongs: Callable[[Elements], bool]) -> None:
        chosen = [pair for pair in self.left if pair[1].nbytes and belongs(pair[1])]
        size = sum(aligned(elements.nbytes) for _, elements in chosen)
        size += self._reply_bytes + _PADDING_BYTES if with_reply else 0
        if not size or (buffer := self._take_buffer(size, gpu)) is None:
            return
        buffer.begin()
        for tensor, elements in chosen:
            buffer.stage(tensor, elements)
        self.left = [pair for pair in self.left if not (pair[1].nbytes and belongs(pair[1]))]
        if with_reply:
            buffer.offer_for_reply(self._request.envelope.reply_room, self._request.kind.stream)
            self.for_reply = buffer
