"""Reads the memory of any tensor that has `__dlpack__`."""

import ctypes
import math
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64
from typing import Any

import numpy as np

from hashery._errors import InvalidArgumentError
from hashery._tensors.convert import STORAGE
from hashery._tensors.cuda import DEFAULT_STREAM, Elements, GpuArray, find_gpu, on_host

# From dlpack.h: plain and pinned memory, and a GPU's own and managed memory.
_HOST_DEVICES = (1, 3)
CUDA_DEVICES = (2, 13)
_TYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_BYTE = np.dtype(np.uint8)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


def read_dlpack(field: str, given: Any) -> tuple[Elements, str]:
    """The elements and their dtype. They stay where they are, unless they are strided on a GPU."""
    try:
        # For a GPU, None makes the elements ready for the default stream.
        capsule = given.__dlpack__(stream=None)
        # The capsule is not marked as consumed, so it frees the tensor when the last view goes.
        tensor = _DLTensor.from_address(_pointer_in(capsule))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{field}: cannot be read through DLPack: {error}") from None
    dtype = _dtype_of(field, tensor)
    storage, shape = STORAGE[dtype], tuple(tensor.shape[: tensor.ndim])
    if not math.prod(shape):
        return np.empty(shape, storage), dtype

    dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    strides = tensor.strides[: tensor.ndim] if tensor.strides else dense
    reaches = [(n - 1) * step * storage.itemsize for n, step in zip(shape, strides, strict=True)]
    before, size = -sum(min(x, 0) for x in reaches), sum(map(abs, reaches)) + storage.itemsize
    address = tensor.data + tensor.byte_offset
    memory: Any
    if tensor.device_type in _HOST_DEVICES:
        memory = (c_uint8 * size).from_address(address - before)
        memory.owner = capsule
    elif tensor.device_type in CUDA_DEVICES and (gpu := find_gpu(tensor.device_id)):
        if all(n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True)):
            return GpuArray(gpu, DEFAULT_STREAM, address, storage, shape, capsule), dtype
        memory = on_host(GpuArray(gpu, DEFAULT_STREAM, address - before, _BYTE, (size,), capsule))
    else:
        raise InvalidArgumentError(
            f"{field}: got a tensor on DLPack device type {tensor.device_type}, "
            "expected one on the CPU or on a CUDA GPU"
        )
    byte_strides = [step * storage.itemsize for step in strides]
    return np.ndarray(shape, storage, memory, before, byte_strides), dtype


def _pointer_in(capsule: object) -> int:
    # A prototype of our own, since the types of `ctypes.pythonapi`'s functions are global.
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor"))


def _dtype_of(field: str, tensor: _DLTensor) -> str:
    family = _TYPE_CODES.get(tensor.code, f"code {tensor.code}, bits ")
    dtype = "bool" if (family, tensor.bits) == ("bool", 8) else f"{family}{tensor.bits}"
    if tensor.lanes != 1:
        dtype += f"x{tensor.lanes}"
    return known_dtype(field, dtype)


def known_dtype(field: str, dtype: str) -> str:
    if dtype not in STORAGE:
        raise InvalidArgumentError(
            f"{field}: got elements of type {dtype}, expected one of {', '.join(STORAGE)}"
        )
    return dtype
