"""Calls to a server that runs in this process, through the native library.

The server works in the caller's own tensors. With tensors on its GPU, a call is like a kernel on
the caller's stream, and may return before the GPU has finished it. PyTorch and CuPy give freed
memory only to later work on that stream. With another library's tensors, the call waits.
"""

from __future__ import annotations

import ctypes
import math
import os
import sys
import time
import weakref
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hashery import _native
from hashery._calls.reply import Reply, Result, dtype_of
from hashery._calls.request import Request, Tensors
from hashery._errors import failure_in, malformed_reply
from hashery._interruption import current_scope
from hashery._protocol import Message
from hashery._tensors.convert import STORAGE, Array
from hashery._tensors.cuda import Elements, Gpu, GpuArray, copy, on_host
from hashery._tensors.kind import Kind
from hashery._transport.attachments import ATTACHMENT_BUFFER, SMALL_BYTES
from hashery._transport.socket_pool import SameHostReply
from hashery._transport.staging import ALIGNMENT, PADDING_BYTES

# The calls whose results have a known size. From LEAST_BLOCK_BYTES on, they are made in place.
_SIZED = ("Find", "FindMany", "ReadRows", "Pool", "PoolMany")
LEAST_BLOCK_BYTES = 2**20
_MOST_MESSAGE_BYTES = 2**31 - 1
_LONGEST_TIMEOUT_SECONDS = 10**9
_NO_LOG = -1
_BYTE = STORAGE["uint8"]


class NativeServer:
    def __init__(self) -> None:
        self.library = _native.library()
        # Null until it has started.
        self.pointer = ctypes.c_void_p()
        self.gpu_uuid = b""

    def start(self, flags: Sequence[str]) -> str:
        """Takes hasheryd's flags, and gives its address once the sessions are recovered."""
        library, words = self.library, (ctypes.c_char_p * len(flags))(*map(os.fsencode, flags))
        _native.check(library.hashery_server_start(words, len(flags), _NO_LOG, self.pointer))
        weakref.finalize(self, library.hashery_server_free, self.pointer).atexit = False
        if uuid := library.hashery_server_gpu_uuid(self.pointer):
            self.gpu_uuid = ctypes.string_at(uuid, 16)
        return os.fsdecode(library.hashery_server_address(self.pointer))

    def stop(self, *, saves: bool) -> None:
        if self.pointer:
            _native.check(self.library.hashery_server_stop(self.pointer, saves))


class InProcess:
    """The transport. Each call in flight has a line."""

    def __init__(self, server: NativeServer) -> None:
        self._server = server
        self._idle: list[Line] = []

    def takes(self, request: Request[Any]) -> bool:
        """A call that another thread may have to end needs a socket, which that can shut."""
        return bool(request.method.operation) and current_scope() is None

    def call(self, request: Request[Result], deadline: float | None) -> Result:
        line = self._take_line()
        try:
            return line.call(request, deadline)
        finally:
            self._idle.append(line)

    def run_kept(
        self,
        call: object,
        counts: bytes,
        buffers: list[int],
        stream: int,
        shown: bytes,
        new: object,
    ) -> int:
        """Does hashery_kept_call_run. `buffers` has three numbers for each."""
        line, packed = self._take_line(), array("q", buffers).tobytes()
        try:
            return self._server.library.hashery_kept_call_run(  # type: ignore[no-any-return]
                call, line.pointer, counts, packed, len(buffers) // 3, stream, shown, new
            )
        finally:
            self._idle.append(line)

    def reaches(self, kind: Kind) -> bool:
        """Whether the server can use this kind's tensors where they are."""
        return kind.gpu is None or kind.gpu.uuid == self._server.gpu_uuid

    def _take_line(self) -> Line:
        try:
            return self._idle.pop()
        except IndexError:
            return Line(self._server)


class Line:
    """For one call at a time. The call's buffers are the caller's own memory."""

    def __init__(self, server: NativeServer) -> None:
        self._server, self._library = server, server.library
        self.pointer = self._library.hashery_line_open(server.pointer)
        weakref.finalize(self, self._library.hashery_line_close, self.pointer).atexit = False
        self._reply = _native.Reply()
        self._reply_address = ctypes.addressof(self._reply)
        # The rest is for one call. The server's GPU, if the call has a stream on that.
        self._gpu: Gpu | None = None
        self._stream = 0
        # The address, the bytes and whether it is on the GPU, for each buffer in turn.
        self._buffers: list[int] = []
        self._owners: list[object] = []
        self._must_wait = False
        # The reply buffer's number, and a way to get its bytes.
        self._block: tuple[int, Callable[[], Elements]] | None = None
        self._library_of_block = Kind

    def call(self, request: Request[Result], deadline: float | None) -> Result:
        envelope = request.envelope
        envelope.ClearField("reply_room")
        if deadline is not None:
            envelope.operation.timeout_micros = micros_in(deadline - time.monotonic())
        try:
            payload = request.encode(envelope, _MOST_MESSAGE_BYTES, self._place(request))
            buffers = array("q", self._buffers)
            self._library.hashery_line_call(
                self.pointer,
                payload,
                len(payload),
                buffers.buffer_info()[0],
                len(buffers) // 3,
                _native.NO_STREAM if self._gpu is None else self._stream,
                self._reply_address,
            )
            answer = ctypes.string_at(self._reply.message, self._reply.message_bytes)
            outcome = SameHostReply.FromString(answer).outcome
            if outcome.code:
                raise failure_in(outcome)
            request.while_waiting()
            reply = _LineReply(getattr(outcome, request.method.operation), request.kind)
            reply.line = self
            return request.take(reply)
        finally:
            if deadline is not None:
                envelope.operation.timeout_micros = 0
            if self._must_wait and self._gpu is not None:
                self._gpu.wait(self._stream)
            self._buffers, self._owners, self._block, self._must_wait = [], [], None, False

    # For a request that places its tensors itself. They are all of its own kind.

    def add(self, address: int, size: int) -> int:
        """Gives the new buffer's number. The request keeps its memory alive during the call."""
        self._buffers += (address, size, self._gpu is not None)
        return len(self._buffers) // 3

    def add_room(self, tensor: Any) -> int:
        """The same for a contiguous PyTorch tensor, in which the server may make one result."""
        self._buffers += (tensor.data_ptr(), tensor.nbytes, _native.ROOM | (self._gpu is not None))
        return len(self._buffers) // 3

    def offer_for_reply(self, request: Request[Any], block: Any) -> int:
        """`block` is a contiguous PyTorch tensor. Gives its number as a buffer."""
        size, room = block.nbytes, request.envelope.reply_room
        room.buffer = number = self.add(block.data_ptr(), size)
        room.bytes = size

        def as_bytes() -> Elements:
            flat = block.view(-1).view(sys.modules["torch"].uint8)
            return request.kind.elements("block", flat, "uint8")

        self._block = number, as_bytes
        return number

    # For the reply.

    def result(self, tensor: Message, dtype: str, kind: Kind) -> Elements:
        """A staged tensor in memory that nothing else uses, on the GPU if `kind` can have that."""
        staged, storage, shape = tensor.staged, STORAGE[dtype], tuple(tensor.shape[:])
        size = math.prod(shape) * storage.itemsize
        is_on_gpu = self._gpu is not None and (kind.gpu, kind.stream) == (self._gpu, self._stream)
        source = None
        if staged.buffer != _native.HELD_BUFFER:
            block, start = self._block_of(staged, size), staged.offset
            # A small result must not keep a large block alive, and PyTorch cannot save tensors of
            # several dtypes that share their memory.
            may_keep_block = 2 * size > block.nbytes
            if isinstance(block, GpuArray):
                # The lookups of one call may be of several libraries, and the block is of one.
                if may_keep_block and is_on_gpu and type(kind) is self._library_of_block:
                    return kind.part_of_block(block, start, dtype, shape)
                source = GpuArray(
                    block.gpu, block.stream, block.address + start, storage, shape, block
                )
            else:
                part: Array = on_host(block)[start : start + size].view(storage).reshape(shape)
                return part if may_keep_block else part.copy()
        target = kind.empty_on_gpu(dtype, shape) if is_on_gpu else np.empty(shape, storage)
        if source is None:
            self.fetch(staged.offset, size, _address_of(target), is_on_gpu)
        else:
            copy(source, target)
        return target

    def fetch(self, offset: int, size: int, address: int, is_on_gpu: bool) -> None:
        """Moves a tensor that the server holds, or for the address 0 drops it."""
        if code := self._library.hashery_line_fetch(self.pointer, offset, size, address, is_on_gpu):
            raise _native.last_failure(code)

    def _block_of(self, staged: Message, size: int) -> Elements:
        if self._block is not None and staged.buffer == self._block[0]:
            block = self._block[1]()
            if 0 <= staged.offset <= block.nbytes - size:
                return block
        raise malformed_reply("a tensor is outside the reply buffer")

    def _place(self, request: Request[Any]) -> Tensors:
        """Makes buffers of the request's tensors and of its results. Gives those that go inline."""
        kind = request.kind
        self._gpu = kind.gpu if self._is_servers(kind.gpu) else None
        self._stream, self._library_of_block = kind.stream, type(kind)
        if request.stages_itself and not request.tensors and self._gpu is kind.gpu:
            request.place_on(self)
            return []
        request.attach_inputs()
        has_results_on_gpu = self._gpu is not None
        inline = []
        for tensor, elements in request.tensors:
            if isinstance(elements, GpuArray) and self._is_servers(elements.gpu):
                self._order(elements)
            elif elements.nbytes < SMALL_BYTES:
                inline.append((tensor, elements))
                continue
            else:
                elements = np.ascontiguousarray(on_host(elements))
            staged = tensor.staged
            staged.buffer, staged.offset = self._add_elements(elements), 0
        is_large = request.reply_bytes >= LEAST_BLOCK_BYTES and request.method.name in _SIZED
        if is_large and (kind.divides_blocks or not has_results_on_gpu):
            self._offer_block(request, has_results_on_gpu)
        return inline

    def _is_servers(self, gpu: Gpu | None) -> bool:
        return gpu is not None and gpu.uuid == self._server.gpu_uuid

    def _order(self, elements: GpuArray) -> None:
        """Makes the call follow the work that writes an input, and end before it is freed."""
        if self._gpu is None:
            self._gpu, self._stream = elements.gpu, elements.stream
        elif elements.stream != self._stream:
            elements.gpu.wait(elements.stream)
            self._must_wait = True
        self._must_wait |= not elements.is_freed_in_order

    def _add_elements(self, elements: Elements) -> int:
        self._owners.append(elements)
        self._buffers += (_address_of(elements), elements.nbytes, isinstance(elements, GpuArray))
        return len(self._buffers) // 3

    def _offer_block(self, request: Request[Any], is_on_gpu: bool) -> None:
        size = request.reply_bytes + PADDING_BYTES + len(request.entries) * ALIGNMENT
        size -= size % ALIGNMENT
        block: Elements
        if is_on_gpu:
            block = request.kind.empty_on_gpu("uint8", (size,))
        else:
            memory = np.empty(size + ALIGNMENT, _BYTE)
            block = memory[-memory.ctypes.data % ALIGNMENT :][:size]
        room = request.envelope.reply_room
        room.buffer, room.bytes = self._add_elements(block), size
        self._block = room.buffer, lambda: block


class _LineReply(Reply):
    __slots__ = ("line",)
    line: Line

    def array(self, tensor: Message) -> Any:
        if tensor.staged.buffer == ATTACHMENT_BUFFER:
            return super().array(tensor)
        dtype = dtype_of(tensor)
        elements = self.line.result(tensor, dtype, self.kind)
        if isinstance(elements, GpuArray):
            return self.kind.from_gpu(elements.owner, dtype)
        return self.kind.from_host(on_host(elements), dtype)

    def fill(self, tensor: Message, address: int, size: int) -> bool:
        staged = tensor.staged
        if is_held := staged.buffer == _native.HELD_BUFFER:
            self.line.fetch(staged.offset, size, address, self.kind.gpu is not None)
        return bool(is_held)

    def skip(self, tensor: Message) -> None:
        if (staged := tensor.staged).buffer == _native.HELD_BUFFER:
            size = math.prod(tensor.shape[:]) * STORAGE[dtype_of(tensor)].itemsize
            self.line.fetch(staged.offset, size, 0, False)

    def part(self, message: Message, kind: Kind) -> Reply:
        part = _LineReply(message, kind)
        part.line = self.line
        return part

    def elements(self, tensor: Message, dtype: str) -> Elements:
        if tensor.staged.buffer == ATTACHMENT_BUFFER:
            return super().elements(tensor, dtype)
        return self.line.result(tensor, dtype, self.kind)


def _address_of(elements: Elements) -> int:
    return elements.address if isinstance(elements, GpuArray) else on_host(elements).ctypes.data


def micros_in(seconds: float) -> int:
    """For an operation's timeout."""
    return max(int(min(seconds, _LONGEST_TIMEOUT_SECONDS) * 1e6), 1)
