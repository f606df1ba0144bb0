"""PyTorch, CuPy, JAX and other DLPack libraries. None is imported here: the user has done that."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache, partial
from typing import Any

import numpy as np

from hashery._errors import FailedPreconditionError, InvalidArgumentError
from hashery._tensors.convert import STORAGE, Array, convert, from_storage
from hashery._tensors.cuda import Elements, GpuArray, find_gpu
from hashery._tensors.dlpack import CUDA_DEVICES, known_dtype, read_dlpack
from hashery._tensors.kind import NUMPY, Kind, LibraryKind


def kind_of(given: Any) -> Kind:
    if isinstance(given, np.ndarray) or not hasattr(given, "__dlpack__"):
        return NUMPY
    if (torch := sys.modules.get("torch")) and isinstance(given, torch.Tensor):
        return torch_kind(given.device)
    if (cupy := sys.modules.get("cupy")) and isinstance(given, cupy.ndarray):
        return _CuPy(cupy, given.device.id)
    if (jax := sys.modules.get("jax")) and isinstance(given, jax.Array):
        # NumPy can gather an array that lies on several devices.
        return _Jax(jax, given) if len(given.devices()) == 1 else NUMPY
    if hasattr(given, "__array_namespace__"):
        return _Other(given.__array_namespace__(), given.device)
    # Such as PyArrow's arrays, which export only some of their types through DLPack.
    if hasattr(given, "__array__") and not _is_on_gpu(given):
        return NUMPY
    return _Other(np, None)


def torch_kind(device: Any) -> LibraryKind:
    if (current_stream := _stream_reader(device)) is None:
        return _Torch(sys.modules["torch"], device)
    return _torch_on_stream(device, current_stream())


@lru_cache(64)
def _stream_reader(device: Any) -> Callable[[], int] | None:
    """A quick way to tell the device's current stream from others, if it has one."""
    if device.type == "cpu":
        return lambda: 0
    # A tenth of the cost of `current_stream`, but not public.
    raw_stream = getattr(sys.modules["torch"]._C, "_cuda_getCurrentRawStream", None)
    if device.type != "cuda" or device.index is None or raw_stream is None:
        return None
    return partial(raw_stream, device.index)


@lru_cache(64)
def _torch_on_stream(device: Any, _current_stream: int) -> LibraryKind:
    return _Torch(sys.modules["torch"], device)


@lru_cache(64)
def _name_of_torch_dtype(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _is_on_gpu(given: Any) -> bool:
    try:
        return given.__dlpack_device__()[0] in CUDA_DEVICES
    except (AttributeError, BufferError, TypeError):
        return False


class _Torch(LibraryKind):
    # PyTorch stores these, but computes almost nothing with them.
    _BARE_DTYPES = ("uint16", "uint32", "uint64")
    divides_blocks = True

    def __init__(self, torch: Any, device: Any) -> None:
        self.functions = self._torch = torch
        self._device = device
        self.torch_stream = None
        if device.type == "cuda":
            self.torch_stream = torch.cuda.current_stream(device)
        if self.torch_stream is not None and not torch.version.hip:
            self.gpu, self.stream = find_gpu(device.index), self.torch_stream.cuda_stream

    def dtype_of(self, field: str, given: Any) -> str:
        if given.layout != self._torch.strided or given.is_nested or given.is_meta:
            raise InvalidArgumentError(
                f"{field}: got a sparse, nested or meta tensor, expected a dense one with data"
            )
        return known_dtype(field, _name_of_torch_dtype(given.dtype))

    def view(self, field: str, given: Any) -> Elements:
        storage = STORAGE[self.dtype_of(field, given)]
        tensor = given.detach().resolve_neg()
        if self.gpu is not None:
            return self._on_gpu(tensor.contiguous(), storage)
        if tensor.dtype == self._torch.bfloat16:
            tensor = tensor.view(self._torch.int16)
        array: Array = tensor.cpu().numpy().view(storage)
        return array

    def cast(self, tensor: Any, source: str, target: str) -> Any:
        if source in self._BARE_DTYPES or not hasattr(self._torch, target):
            return None
        return tensor.to(getattr(self._torch, target))

    def cast_safely(self, tensor: Any, source: str, target: str) -> Any:
        return super().cast_safely(tensor.detach(), source, target)

    def from_host(self, elements: Array, dtype: str) -> Any:
        wanted = self._dtype(dtype)
        if dtype == "bfloat16":
            tensor = self._torch.from_numpy(elements.view(np.int16)).view(wanted)
        else:
            tensor = self._torch.from_numpy(elements)
        return tensor.to(self._device)

    def empty_on_gpu(self, dtype: str, shape: tuple[int, ...]) -> GpuArray:
        tensor = self._torch.empty(shape, dtype=self._dtype(dtype), device=self._device)
        assert self.gpu is not None
        address = tensor.data_ptr()
        return GpuArray(self.gpu, self.stream, address, STORAGE[dtype], shape, tensor, True)

    def part_of_block(
        self, block: GpuArray, start: int, dtype: str, shape: tuple[int, ...]
    ) -> GpuArray:
        part = block.owner[start : start + math.prod(shape) * STORAGE[dtype].itemsize]
        # Its `data` is no view for autograd.
        return self._on_gpu(part.view(self._dtype(dtype)).view(shape).data, STORAGE[dtype])

    def current(self) -> AbstractContextManager[object]:
        stream = self.torch_stream
        return nullcontext() if stream is None else self._torch.cuda.stream(stream)

    def _on_gpu(self, tensor: Any, storage: np.dtype[Any]) -> GpuArray:
        assert self.gpu is not None
        shape = tuple(tensor.shape)
        return GpuArray(self.gpu, self.stream, tensor.data_ptr(), storage, shape, tensor, True)

    def _dtype(self, dtype: str) -> Any:
        if not hasattr(self._torch, dtype):
            raise FailedPreconditionError(
                f"this PyTorch has no {dtype} for the result; use 2.3 or newer, or NumPy arrays"
            )
        return getattr(self._torch, dtype)


class _CuPy(LibraryKind):
    """Like NumPy, it gets float32 for bfloat16."""

    divides_blocks = True

    def __init__(self, cupy: Any, ordinal: int) -> None:
        self.functions = self._cupy = cupy
        self._ordinal = ordinal
        with cupy.cuda.Device(ordinal):
            self._cupy_stream = cupy.cuda.get_current_stream()
        if not cupy.cuda.runtime.is_hip:
            self.gpu, self.stream = find_gpu(ordinal), self._cupy_stream.ptr

    def dtype_of(self, field: str, given: Any) -> str:
        return known_dtype(field, given.dtype.name)

    def view(self, field: str, given: Any) -> Elements:
        storage = STORAGE[self.dtype_of(field, given)]
        with self._device():
            if self.gpu is None:
                array: Array = given.get().view(storage)
                return array
            return self._on_gpu(given if given.flags.c_contiguous else given.copy("C"), storage)

    def cast(self, tensor: Any, source: str, target: str) -> Any:
        return None if "bfloat16" in (source, target) else tensor.astype(target)

    def cast_safely(self, tensor: Any, source: str, target: str) -> Any:
        with self._device():
            return super().cast_safely(tensor, source, target)

    def from_host(self, elements: Array, dtype: str) -> Any:
        with self._device():
            return self._cupy.asarray(from_storage(elements, dtype))

    def empty_on_gpu(self, dtype: str, shape: tuple[int, ...]) -> GpuArray:
        with self._device():
            return self._on_gpu(self._cupy.empty(shape, STORAGE[dtype]), STORAGE[dtype])

    def part_of_block(
        self, block: GpuArray, start: int, dtype: str, shape: tuple[int, ...]
    ) -> GpuArray:
        part = self._cupy.ndarray(shape, STORAGE[dtype], block.owner.data + start)
        return self._on_gpu(part, STORAGE[dtype])

    def from_gpu(self, tensor: Any, dtype: str) -> Any:
        if dtype != "bfloat16":
            return tensor
        with self._device():
            return (tensor.astype(np.uint32) << np.uint32(16)).view(np.float32)

    def found(self, rows: Any) -> Any:
        with self._device():
            return rows >= 0

    @contextmanager
    def current(self) -> Iterator[None]:
        with self._device(), self._cupy_stream:
            yield

    def _device(self) -> Any:
        return self._cupy.cuda.Device(self._ordinal)

    def _on_gpu(self, tensor: Any, storage: np.dtype[Any]) -> GpuArray:
        assert self.gpu is not None
        return GpuArray(self.gpu, self.stream, tensor.data.ptr, storage, tensor.shape, tensor, True)


class _Jax(LibraryKind):
    """Unless JAX has 64-bit types switched on, results come in 32 bits if that changes no value.

    Other floats stay a NumPy array. Other integers are an error, since JAX would wrap them around.
    """

    def __init__(self, jax: Any, given: Any) -> None:
        self._jax = jax
        self.functions = jax.numpy
        (self._device,) = given.devices()
        self._has_64_bits = jax.dtypes.canonicalize_dtype(np.int64) == np.int64
        if self._device.platform == "gpu" and _is_on_gpu(given):
            self.gpu = find_gpu(given.__dlpack_device__()[1])

    def dtype_of(self, field: str, given: Any) -> str:
        return known_dtype(field, given.dtype.name)

    def view(self, field: str, given: Any) -> Elements:
        if self.gpu is None:
            return np.asarray(given).view(STORAGE[self.dtype_of(field, given)])
        with self._with_64_bits():
            return read_dlpack(field, given)[0]

    def cast(self, tensor: Any, source: str, target: str) -> Any:
        return tensor.astype(self._dtype(target))

    def cast_safely(self, tensor: Any, source: str, target: str) -> Any:
        with self._with_64_bits():
            return super().cast_safely(tensor, source, target)

    def from_host(self, elements: Array, dtype: str) -> Any:
        array = elements.view(self._dtype(dtype))
        if self._must_narrow(dtype) and dtype == "float64":
            with np.errstate(all="ignore"):
                narrow = array.astype(np.float32)
            if not np.array_equal(narrow, array, equal_nan=True):
                return array
            array = narrow
        elif self._must_narrow(dtype):
            try:
                array = convert("result", array, dtype.replace("64", "32"))
            except InvalidArgumentError as error:
                raise FailedPreconditionError(
                    f"{error}; set jax_enable_x64, or pass NumPy arrays. The call itself succeeded"
                ) from None
        with self._with_64_bits():
            return self._jax.device_put(array, self._device)

    def empty_on_gpu(self, dtype: str, shape: tuple[int, ...]) -> GpuArray:
        assert self.gpu is not None
        # The array is filled before anyone has seen it, so it still never changes for them.
        with self._with_64_bits():
            tensor = self._jax.numpy.zeros(shape, self._dtype(dtype), device=self._device)
            address = tensor.block_until_ready().unsafe_buffer_pointer()
        return GpuArray(self.gpu, self.stream, address, STORAGE[dtype], shape, tensor)

    def from_gpu(self, tensor: Any, dtype: str) -> Any:
        assert self.gpu is not None
        # JAX's own streams do not wait for ours.
        self.gpu.wait(self.stream)
        if not self._must_narrow(dtype):
            return tensor
        # A cast of floats would round them.
        narrow = None if dtype == "float64" else self.cast_safely(tensor, dtype, dtype[:-2] + "32")
        return self.from_host(np.array(tensor), dtype) if narrow is None else narrow

    def current(self) -> AbstractContextManager[object]:
        return self._with_64_bits(self._has_64_bits)

    def _must_narrow(self, dtype: str) -> bool:
        return dtype.endswith("64") and not self._has_64_bits

    def _dtype(self, dtype: str) -> np.dtype[Any]:
        return np.dtype(self._jax.numpy.bfloat16 if dtype == "bfloat16" else dtype)

    def _with_64_bits(self, is_on: bool = True) -> AbstractContextManager[object]:
        home = self._jax if hasattr(self._jax, "enable_x64") else self._jax.experimental
        switch: AbstractContextManager[object] = home.enable_x64(is_on)
        return switch


class _Other(LibraryKind):
    """Any other DLPack tensor. Its results come through the host, by the array API's `asarray`."""

    def __init__(self, namespace: Any, device: Any) -> None:
        self._namespace = namespace
        self._placement = {} if device is None else {"device": device}

    def dtype_of(self, field: str, given: Any) -> str:
        return read_dlpack(field, given)[1]

    def view(self, field: str, given: Any) -> Elements:
        return read_dlpack(field, given)[0]

    def from_host(self, elements: Array, dtype: str) -> Any:
        return self._namespace.asarray(from_storage(elements, dtype), **self._placement)

    def reshape(self, tensor: Any, leading: tuple[int, ...]) -> Any:
        return self._namespace.reshape(tensor, (*leading, *tensor.shape[1:]))
