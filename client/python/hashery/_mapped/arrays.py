"""One lookup's inputs and results, in memory that a mapping's device can reach."""

import ctypes
import functools
import math
import sys
from typing import Any

import numpy as np

from hashery._mapped.mapping import Mapping
from hashery._tensors.convert import STORAGE, Array
from hashery._tensors.cuda import DEFAULT_STREAM, Elements, Gpu, GpuArray, copy, on_host
from hashery._tensors.kind import NUMPY, Kind
from hashery._tensors.libraries import kind_of
from hashery._tensors.tensor import TensorType, list_elements

Shape = tuple[int, ...]


def arrays_for(mapping: Mapping, keys: Any, *others: object) -> "Arrays":
    torch = sys.modules.get("torch")
    if torch is not None and type(keys) is torch.Tensor:
        device, dtypes, raw_stream = _torch_terms(torch, mapping.ordinal)
        if keys.device == device:
            stream = DEFAULT_STREAM if mapping.gpu is None else raw_stream(mapping.ordinal)
            return _TorchArrays(mapping.gpu, stream, torch, device, dtypes)
    kind = next((x for x in map(kind_of, (keys, *others)) if x is not NUMPY), NUMPY)
    return Arrays(mapping.gpu, kind.stream if kind.gpu is mapping.gpu else DEFAULT_STREAM, kind)


class Arrays:
    """What is on the table's device is used in place, and the rest is copied. `gpu` is that device.

    Results are of `kind`, and can be taken once the lookup is queued on `stream`. Close it then.
    """

    __slots__ = ("_gpu", "_kept", "_kind", "_scratch", "stream", "uploaded")

    def __init__(self, gpu: Gpu | None, stream: int, kind: Kind) -> None:
        self._gpu, self.stream, self._kind = gpu, stream, kind
        self._kept: list[Elements] = []
        self._scratch: list[int] = []
        # By field, the lists that went from the host to the GPU.
        self.uploaded: dict[str, Array] = {}

    def read(self, field: str, given: Any, element: TensorType) -> tuple[int, Shape]:
        """The address and the shape of a list."""
        elements = list_elements(kind_of(given), field, given, element)
        is_on_gpu = isinstance(elements, GpuArray) and elements.gpu is self._gpu
        if isinstance(elements, GpuArray) and is_on_gpu and elements.stream == self.stream:
            self._kept.append(elements)
            return elements.address, elements.shape
        array = np.require(on_host(elements), requirements=["C", "A"])
        if self._gpu is None:
            self._kept.append(array)
            return array.ctypes.data, array.shape
        staged = self._stage(array.dtype, array.shape)
        copy(array, staged)
        self.uploaded[field] = array
        return staged.address, array.shape

    def new(self, dtype: str, shape: Shape) -> tuple[int, Any]:
        """The address of a result, and what `take` needs."""
        if self._gpu is None:
            array = np.empty(shape, STORAGE[dtype])
            return array.ctypes.data, array
        is_in_place = self._kind.gpu is self._gpu
        result = (
            self._kind.empty_on_gpu(dtype, shape)
            if is_in_place
            else self._stage(STORAGE[dtype], shape)
        )
        return result.address, result

    def take(self, result: Any, dtype: str) -> Any:
        if self._gpu is not None and self._kind.gpu is self._gpu:
            return self._kind.from_gpu(result.owner, dtype)
        return self._kind.from_host(on_host(result), dtype)

    def close(self) -> None:
        for address in self._scratch:
            assert self._gpu is not None
            self._gpu.call("cuMemFreeAsync", address, self.stream)

    def _stage(self, dtype: np.dtype[Any], shape: Shape) -> GpuArray:
        assert self._gpu is not None
        address, size = ctypes.c_uint64(), max(math.prod(shape) * dtype.itemsize, 1)
        self._gpu.call("cuMemAllocAsync", ctypes.byref(address), size, self.stream)
        self._scratch.append(address.value)
        return GpuArray(self._gpu, self.stream, address.value, dtype, shape, None)


class _TorchArrays(Arrays):
    """The short way for PyTorch's tensors on the table's device, where Python is most of a call."""

    __slots__ = ("_device", "_dtypes", "_torch")

    def __init__(
        self, gpu: Gpu | None, stream: int, torch: Any, device: Any, dtypes: dict[str, Any]
    ) -> None:
        super().__init__(gpu, stream, NUMPY)
        self._torch, self._device, self._dtypes = torch, device, dtypes

    def read(self, field: str, given: Any, element: TensorType) -> tuple[int, Shape]:
        if (
            type(given) is self._torch.Tensor
            and given.dtype is self._dtypes.get(element.dtype)
            and given.device == self._device
            and given.layout is self._torch.strided
            and given.is_contiguous()
            and not (given.is_nested or given.is_neg())
        ):
            return given.data_ptr(), given.shape
        return super().read(field, given, element)

    def new(self, dtype: str, shape: Shape) -> tuple[int, Any]:
        # PyTorch parses a tuple's axes more than a microsecond slower than separate arguments.
        tensor = self._torch.empty(*shape, dtype=self._dtypes[dtype], device=self._device)
        return tensor.data_ptr(), tensor

    def take(self, result: Any, dtype: str) -> Any:
        return result


@functools.cache
def _torch_terms(torch: Any, ordinal: int) -> tuple[Any, dict[str, Any], Any]:
    """The device, the dtypes by name, and what gives a GPU's current stream.

    The device is None for a PyTorch that lacks any of them, whose tensors take the long way.
    """
    dtypes = {name: getattr(torch, name, None) for name in STORAGE}
    raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    if None in dtypes.values() or (ordinal >= 0 and raw_stream is None):
        return None, dtypes, raw_stream
    return torch.device("cpu" if ordinal < 0 else f"cuda:{ordinal}"), dtypes, raw_stream
