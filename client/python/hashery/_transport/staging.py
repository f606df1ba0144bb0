"""The staging buffers of the same-host channel, and the pool that keeps them between calls."""

import ctypes
import math
import mmap
import threading
from collections import deque
from typing import Any

import numpy as np

from hashery._protocol import Message
from hashery._tensors.cuda import DEFAULT_STREAM, Elements, Gpu, GpuArray, GpuMapping, copy
from hashery._transport.lent_memory import LentMemory

ALIGNMENT = 256
# Enough for the gaps between the tensors of a reply with every column, twice.
PADDING_BYTES = 80 * ALIGNMENT
_SMALLEST_BYTES = 2**21
# What an idle client may keep, of each kind of memory.
_MOST_IDLE_BYTES = 2**30
_MOST_IDLE_BUFFERS = 32
# The share of that which is set aside for loans of host memory, idle or not.
MOST_LENT_HOST_BYTES = 2**28


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def size_class(size: int) -> int:
    """Four classes to each doubling, so that calls of about one size share a buffer."""
    step = max(2 ** (size.bit_length() - 3), _SMALLEST_BYTES)
    return max(-(-size // step), 1) * step


class Buffer:
    """A staging buffer. A call puts in the request's tensors, and then the reply buffer."""

    gpu: Gpu | None = None
    address = 0
    # What keeps the memory mapped.
    memory: Any = None

    def __init__(self, number: int, size: int) -> None:
        self.number = number
        self.size = size
        # A library's tensors over the whole buffer, by dtype.
        self.tensors: dict[object, Any] = {}
        self._used = 0
        self._reply = range(0)

    @property
    def is_shared(self) -> bool:
        """Whether the server sees what is written here. A fork ends that for a lent buffer."""
        return getattr(self.memory, "is_shared", True)

    def begin(self) -> None:
        self._used, self._reply = 0, range(0)

    def stage(self, tensor: Message, elements: Elements) -> None:
        stream = elements.stream if isinstance(elements, GpuArray) else DEFAULT_STREAM
        offset = self.reserve(elements.nbytes)
        copy(elements, self._at(offset, elements.dtype, elements.shape, stream))
        tensor.staged.buffer, tensor.staged.offset = self.number, offset

    def reserve(self, size: int) -> int:
        """Gives the offset of that many bytes, which the caller fills."""
        offset, self._used = self._used, self._used + aligned(size)
        return offset

    def offer_for_reply(self, offer: Message, stream: int) -> None:
        """Gives the reply all that is left. It will be read on `stream`."""
        offer.buffer, offer.offset, offer.bytes = self.number, self._used, self.size - self._used
        self._reply, self._reading_stream = range(self._used, self.size), stream

    def view(self, staged: Message, storage: np.dtype[Any], shape: tuple[int, ...]) -> Elements:
        size = math.prod(shape) * storage.itemsize if min(shape, default=0) >= 0 else -1
        return self._at(self.offset_in_reply(staged, size), storage, shape, self._reading_stream)

    def offset_in_reply(self, staged: Message, size: int) -> int:
        start, reply = staged.offset, self._reply
        end = start + size
        if not (staged.buffer == self.number and reply.start <= start <= end <= reply.stop):
            raise ValueError(
                f"a tensor at {start} to {end} of buffer {staged.buffer}, outside the reply buffer"
            )
        return int(start)

    def copy_bytes(self, target: int, source: int, size: int, stream: int) -> None:
        """Between two addresses in this buffer's kind of memory. On a GPU it is only queued."""
        ctypes.memmove(target, source, size)

    def end(self) -> None:
        """Marks the end of the reply's reads."""

    def close(self) -> None:
        # Host memory is unmapped with its last view, which a traceback may hold.
        self.memory, self.tensors = None, {}

    def _at(
        self, offset: int, storage: np.dtype[Any], shape: tuple[int, ...], stream: int
    ) -> Elements:
        raise NotImplementedError


class HostBuffer(Buffer):
    def __init__(self, number: int, size: int, descriptor: int, *, is_lent: bool) -> None:
        super().__init__(number, size)
        # Populated, so that no call stops for a page fault.
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
        self.memory = (LentMemory if is_lent else mmap.mmap)(descriptor, size, flags)
        if is_lent:
            self.memory.guard_against_forks(descriptor)
        self.address = np.frombuffer(self.memory, np.uint8).ctypes.data

    def _at(
        self, offset: int, storage: np.dtype[Any], shape: tuple[int, ...], stream: int
    ) -> Elements:
        return np.frombuffer(self.memory, storage, math.prod(shape), offset).reshape(shape)


class GpuBuffer(Buffer):
    def __init__(self, number: int, size: int, descriptor: int, gpu: Gpu, *, is_lent: bool) -> None:
        super().__init__(number, size)
        self.gpu = gpu
        self.memory = self._mapping = GpuMapping(gpu, descriptor, size)
        self.address = self._mapping.address
        if is_lent:
            self._mapping.expect_other_users()

    def begin(self) -> None:
        super().begin()
        self._mapping.await_use()

    def copy_bytes(self, target: int, source: int, size: int, stream: int) -> None:
        self._mapping.gpu.call("cuMemcpyDtoDAsync_v2", target, source, size, stream)

    def end(self) -> None:
        if self._reply:
            self._mapping.mark_use(self._reading_stream)

    def close(self) -> None:
        super().close()
        self._mapping.close()

    def _at(
        self, offset: int, storage: np.dtype[Any], shape: tuple[int, ...], stream: int
    ) -> Elements:
        mapping = self._mapping
        return GpuArray(mapping.gpu, stream, mapping.address + offset, storage, shape, mapping)


class Window:
    """The start of a buffer, in a form that a tensor library wraps without a copy."""

    def __init__(self, buffer: Buffer) -> None:
        self._memory, self._address, self._gpu = buffer.memory, buffer.address, buffer.gpu

    def show_as(self, shape: tuple[int, ...], typestr: str) -> None:
        interface = {"shape": shape, "typestr": typestr, "data": (self._address, False)}
        if self._gpu is None:
            self.__array_interface__ = interface | {"version": 3}
        else:
            self.__cuda_array_interface__ = interface | {"version": 2}


class BufferPool:
    def __init__(self) -> None:
        # The numbers of buffers that are dropped here, but that the server still holds.
        self.to_free: deque[int] = deque()
        # A dropped scan can give its buffer back at any moment, through the garbage collector.
        self._lock = threading.RLock()
        # Guarded by _lock. The one used longest ago is first.
        self._idle: list[Buffer] = []

    def take(self, size: int, gpu: Gpu | None) -> Buffer | None:
        """The smallest idle buffer that will do, if any."""
        with self._lock:
            # The short way, for small calls: no buffer is smaller than this one.
            last = self._idle[-1] if self._idle else None
            if last is not None and last.gpu is gpu and size <= last.size == _SMALLEST_BYTES:
                return self._idle.pop()
            idle = sorted(self._idle_on(gpu), key=lambda buffer: buffer.size)
            if not idle:
                return None
            best = next((buffer for buffer in idle if buffer.size >= size), idle[-1])
            self._idle.remove(best)
        if best.size >= size:
            return best
        # The larger one that the caller makes now takes its place.
        self.drop(best)
        return None

    def give_back(self, buffer: Buffer) -> None:
        most_bytes = _MOST_IDLE_BYTES - (MOST_LENT_HOST_BYTES if buffer.gpu is None else 0)
        if buffer.size > most_bytes:
            self.drop(buffer)
            return
        with self._lock:
            self._idle.append(buffer)
            if len(self._idle) == 1:
                return
            idle = self._idle_on(buffer.gpu)
            while len(idle) > _MOST_IDLE_BUFFERS or sum(x.size for x in idle) > most_bytes:
                self._idle.remove(idle[0])
                self.drop(idle.pop(0))

    def drop(self, buffer: Buffer) -> None:
        buffer.close()
        self.to_free.append(buffer.number)

    def drop_idle(self) -> bool:
        """Whether there were any."""
        with self._lock:
            idle, self._idle = self._idle, []
        for buffer in idle:
            self.drop(buffer)
        return bool(idle)

    def forget(self) -> None:
        """Empties the pool in a forked child, where the lock may be held for good."""
        self._lock, self._idle = threading.RLock(), []

    def _idle_on(self, gpu: Gpu | None) -> list[Buffer]:
        return [buffer for buffer in self._idle if buffer.gpu is gpu]
