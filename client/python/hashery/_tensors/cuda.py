"""The few calls of the CUDA driver that move tensors into and out of GPU staging buffers.

They run in each GPU's primary context, which PyTorch, CuPy and JAX use too. The driver is loaded
when the first GPU tensor is seen.
"""

from __future__ import annotations

import ctypes
import functools
import math
import os
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from hashery._errors import Error, error_for
from hashery._tensors.chunks import Chunks
from hashery._tensors.convert import Array
from hashery._threads import LEAST_SHARED_BYTES, in_pieces

# From cuda.h. A CUdeviceptr and an allocation's handle are 64-bit integers, a CUdevice is an int,
# and a context, a stream and an event are pointers.
_ARGUMENT_TYPES: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuGetErrorName": [c_int, POINTER(c_char_p)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetUuid_v2": [c_char_p, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxGetCurrent": [POINTER(c_void_p)],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [POINTER(c_void_p)],
    "cuCtxSynchronize": [],
    "cuMemImportFromShareableHandle": [POINTER(c_uint64), c_void_p, c_int],
    "cuMemAddressReserve": [POINTER(c_uint64), c_size_t, c_size_t, c_uint64, c_uint64],
    "cuMemMap": [c_uint64, c_size_t, c_size_t, c_uint64, c_uint64],
    "cuMemSetAccess": [c_uint64, c_size_t, POINTER(c_int), c_size_t],
    "cuMemRelease": [c_uint64],
    "cuMemUnmap": [c_uint64, c_size_t],
    "cuMemAddressFree": [c_uint64, c_size_t],
    "cuMemAllocAsync": [POINTER(c_uint64), c_size_t, c_void_p],
    "cuMemFreeAsync": [c_uint64, c_void_p],
    "cuMemcpyDtoDAsync_v2": [c_uint64, c_uint64, c_size_t, c_void_p],
    "cuMemcpyDtoHAsync_v2": [c_void_p, c_uint64, c_size_t, c_void_p],
    "cuMemcpyHtoDAsync_v2": [c_uint64, c_void_p, c_size_t, c_void_p],
    "cuModuleLoadData": [POINTER(c_void_p), c_char_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), c_void_p],
    "cuStreamSynchronize": [c_void_p],
    "cuEventCreate": [POINTER(c_void_p), c_uint],
    "cuEventRecord": [c_void_p, c_void_p],
    "cuEventSynchronize": [c_void_p],
    "cuEventDestroy_v2": [c_void_p],
}
_HANDLE_IS_DESCRIPTOR = 1
_LOCATION_IS_DEVICE = 1
_READ_AND_WRITE = 3
_EVENT_WITHOUT_TIMING = 2

DEFAULT_STREAM = 0


@functools.cache
def _driver() -> dict[str, Any] | None:
    try:
        library = ctypes.CDLL("libcuda.so.1")
        functions = {name: library[name] for name in _ARGUMENT_TYPES}
    except (OSError, AttributeError):
        return None
    for name, function in functions.items():
        function.argtypes = _ARGUMENT_TYPES[name]
    return functions


@functools.cache
def find_gpu(ordinal: int) -> Gpu | None:
    """None without a driver, as for the "cuda" tensors of PyTorch on AMD's GPUs."""
    driver = _driver()
    return None if driver is None else Gpu(driver, ordinal)


class Gpu:
    def __init__(self, driver: dict[str, Any], ordinal: int) -> None:
        self.ordinal = ordinal
        self._driver = driver
        self._context = c_void_p()
        device, uuid = c_int(), ctypes.create_string_buffer(16)
        self._check("cuInit", 0)
        self._check("cuDeviceGet", byref(device), ordinal)
        self._check("cuDeviceGetUuid_v2", uuid, device)
        self._check("cuDevicePrimaryCtxRetain", byref(self._context), device)
        self.uuid = uuid.raw

    def call(self, function: str, *arguments: object) -> None:
        """Calls the driver for this GPU, and leaves the thread's current device as it was."""
        current = c_void_p()
        self._driver["cuCtxGetCurrent"](current)
        if current.value == self._context.value:
            if result := self._driver[function](*arguments):
                raise self._error(function, result)
            return
        self._check("cuCtxPushCurrent_v2", self._context)
        try:
            self._check(function, *arguments)
        finally:
            self._driver["cuCtxPopCurrent_v2"](byref(c_void_p()))

    def load(self, ptx: bytes, names: Sequence[str]) -> dict[str, c_void_p]:
        """Compiles kernels, which stay until the process ends."""
        module, kernels = c_void_p(), {name: c_void_p() for name in names}
        self.call("cuModuleLoadData", byref(module), ptx)
        for name, kernel in kernels.items():
            self.call("cuModuleGetFunction", byref(kernel), module, name.encode())
        return kernels

    def launch(
        self, kernel: c_void_p, blocks: int, threads: int, stream: int, arguments: Sequence[Any]
    ) -> None:
        """The arguments are ctypes objects."""
        pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        self.call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, stream, pointers, None)

    def wait(self, stream: int) -> None:
        self.call("cuStreamSynchronize", stream)

    def wait_for_all_streams(self) -> None:
        self.call("cuCtxSynchronize")

    def _check(self, function: str, *arguments: object) -> None:
        if result := self._driver[function](*arguments):
            raise self._error(function, result)

    def _error(self, function: str, result: int) -> Error:
        name = c_char_p()
        self._driver["cuGetErrorName"](result, byref(name))
        cause = name.value.decode() if name.value else f"error {result}"
        return error_for("INTERNAL", f"{function} on cuda:{self.ordinal} failed with {cause}")


@dataclass(slots=True)
class GpuArray:
    """Elements in C order in a GPU's memory, which are ready for work queued on `stream`."""

    gpu: Gpu
    stream: int
    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    # What keeps the memory alive.
    owner: Any
    # Whether `owner` may be dropped while work that uses the memory is still queued on `stream`.
    is_freed_in_order: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, rows: slice) -> GpuArray:
        start, stop, _ = rows.indices(self.shape[0])
        address = self.address + start * math.prod(self.shape[1:]) * self.dtype.itemsize
        return replace(self, address=address, shape=(stop - start, *self.shape[1:]))


# A tensor's elements as they are stored, on the host in any layout or on a GPU.
Elements: TypeAlias = Array | GpuArray | Chunks


def copy(source: Elements, target: Elements) -> None:
    """Within a GPU, the copy is only queued, on the target's stream. Any other is done on return.

    The two have the same shape and dtype. With a GPU on one side, the other is contiguous.
    """
    assert not isinstance(target, Chunks)
    if isinstance(source, Chunks):
        start = 0
        for array in source.arrays:
            copy(array, target[start : start + len(array)])
            start += len(array)
        return
    size = source.nbytes
    if not size:
        return
    if not isinstance(target, GpuArray):
        if not isinstance(source, GpuArray):
            _copy_on_host(source, target)
            return
        gpu, stream = source.gpu, source.stream
        gpu.call("cuMemcpyDtoHAsync_v2", target.ctypes.data, source.address, size, stream)
        gpu.wait(stream)
        return
    gpu, stream = target.gpu, target.stream
    if isinstance(source, GpuArray):
        gpu.call("cuMemcpyDtoDAsync_v2", target.address, source.address, size, stream)
    else:
        gpu.call("cuMemcpyHtoDAsync_v2", target.address, source.ctypes.data, size, stream)
        gpu.wait(stream)


def _copy_on_host(source: Array, target: Array) -> None:
    if source.nbytes < LEAST_SHARED_BYTES or not source.ndim:
        np.copyto(target, source)
    else:
        in_pieces(lambda rows: np.copyto(target[rows], source[rows]), len(source), source.nbytes)


def on_host(elements: Elements) -> Array:
    if isinstance(elements, np.ndarray):
        return elements
    if isinstance(elements, Chunks) and len(elements.arrays) == 1:
        return elements.arrays[0]
    array = np.empty(elements.shape, elements.dtype)
    copy(elements, array)
    return array


class GpuMapping:
    """Memory that another process exported as a descriptor, mapped until `close`."""

    def __init__(self, gpu: Gpu, descriptor: int, size: int) -> None:
        self.gpu = gpu
        handle, address, self._event = c_uint64(), c_uint64(), c_void_p()
        # A CUmemAccessDesc: a location's type and id, and the flags.
        access = (c_int * 3)(_LOCATION_IS_DEVICE, gpu.ordinal, _READ_AND_WRITE)
        with ExitStack() as undo:
            gpu.call(
                "cuMemImportFromShareableHandle", byref(handle), descriptor, _HANDLE_IS_DESCRIPTOR
            )
            undo.callback(gpu.call, "cuMemRelease", handle)
            gpu.call("cuMemAddressReserve", byref(address), size, 0, 0, 0)
            undo.callback(gpu.call, "cuMemAddressFree", address, size)
            gpu.call("cuMemMap", address, size, 0, handle, 0)
            undo.callback(gpu.call, "cuMemUnmap", address, size)
            gpu.call("cuMemSetAccess", address, size, access, 1)
            gpu.call("cuEventCreate", byref(self._event), _EVENT_WITHOUT_TIMING)
            undo.callback(gpu.call, "cuEventDestroy_v2", self._event)
            undo.callback(gpu.call, "cuEventSynchronize", self._event)
            self._undo = undo.pop_all()
        self._unmap = weakref.finalize(self, _unmap, self._undo, os.getpid())
        # The driver may be gone by then, and the end of the process frees the memory anyway.
        self._unmap.atexit = False
        self.address = address.value

    def mark_use(self, stream: int) -> None:
        """Says that the memory is in use until the work now queued on `stream` has ended."""
        self.gpu.call("cuEventRecord", self._event, stream)

    def expect_other_users(self) -> None:
        """Says that work on any stream may use the memory, without `mark_use`."""
        self._undo.callback(self.gpu.wait_for_all_streams)

    def await_use(self) -> None:
        self.gpu.call("cuEventSynchronize", self._event)

    def close(self) -> None:
        self._unmap()


def _unmap(steps: ExitStack, process: int) -> None:
    # A forked child may not touch its parent's context. After a fatal error, every call fails.
    if os.getpid() == process:
        with suppress(Error):
            steps.close()
