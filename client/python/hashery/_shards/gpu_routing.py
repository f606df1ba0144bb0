"""Divides a call's GPU tensors among the shards, and joins the answers, without the host.

The kernels are in routing.ptx, which describes their arguments.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from ctypes import c_uint64, c_void_p
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from hashery._calls.request import Request
from hashery._errors import Error, malformed_reply
from hashery._tensors.cuda import Elements, Gpu, GpuArray, copy, on_host
from hashery._tensors.kind import Kind

_CHUNK_LENGTH = 4096
_MOST_SHARDS = 256
_MOST_ELEMENTS = 2**32 - 1
_WARP, _BLOCK = 32, 256
_SPLIT, _JOIN, _JOIN_ROWS = range(3)
_UNITS = (16, 8, 4, 1)


def can_route(request: Request[Any], shards: int) -> bool:
    """Whether all of the request's lists are on the GPU and the stream that get its results."""
    kind = request.kind
    return (
        kind.gpu is not None
        and shards <= _MOST_SHARDS
        and all(
            isinstance(x, GpuArray)
            and x.is_freed_in_order
            and (x.gpu, x.stream) == (kind.gpu, kind.stream)
            and 0 < math.prod(x.shape[:1]) <= _MOST_ELEMENTS
            for _, x in request.tensors
        )
        and _kernels(kind.gpu) is not None
    )


class GpuRouting:
    """Which shard each element of a call goes to. A part keeps the order of its elements."""

    def __init__(self, kind: Kind, keys: GpuArray, shards: int) -> None:
        self._kind, self._gpu, self._shards, self._length = kind, keys.gpu, shards, keys.shape[0]
        chunks = -(-self._length // _CHUNK_LENGTH)
        self._places = kind.empty_on_gpu("int32", (self._length,))
        self._starts = kind.empty_on_gpu("int32", (shards, chunks))
        key_bytes = keys.nbytes // self._length
        self._launch("route", chunks, _WARP, (keys.address, self._length, key_bytes))
        counts = on_host(self._starts).view(np.uint32)
        ends = counts.cumsum(axis=1, dtype=np.uint32)
        copy(ends - counts, self._starts)
        # Of the shards that have elements.
        self.lengths = {shard: n for shard, n in enumerate(ends[:, -1].tolist()) if n}

    def split(self, whole: GpuArray, dtype: str) -> list[GpuArray]:
        """A part for every shard."""
        block, parts, start = self._kind.empty_on_gpu(dtype, whole.shape), [], 0
        for shard in range(self._shards):
            parts.append(block[start : start + self.lengths.get(shard, 0)])
            start += parts[-1].shape[0]
        self._move(_SPLIT, whole, dict(enumerate(parts)))
        return parts

    def join(self, parts: Mapping[int, Elements], dtype: str, *, holds_rows: bool) -> GpuArray:
        """Rows become global. A part is on the host if its server cannot reach this GPU."""
        shape = () if holds_rows else next(iter(parts.values())).shape[1:]
        if (holds_rows and dtype != "int64") or any(
            parts[shard].shape != (length, *shape) for shard, length in self.lengths.items()
        ):
            raise malformed_reply("its results do not match the elements")
        whole = self._kind.empty_on_gpu(dtype, (self._length, *shape))
        on_gpu = {shard: self._on_gpu(part, dtype) for shard, part in parts.items()}
        self._move(_JOIN_ROWS if holds_rows else _JOIN, whole, on_gpu)
        return whole

    def _on_gpu(self, part: Elements, dtype: str) -> GpuArray:
        if isinstance(part, GpuArray):
            return part
        uploaded = self._kind.empty_on_gpu(dtype, part.shape)
        copy(part, uploaded)
        return uploaded

    def _move(self, job: int, whole: GpuArray, parts: Mapping[int, GpuArray]) -> None:
        if not whole.nbytes:
            return
        addresses = (c_uint64 * _MOST_SHARDS)()
        for shard, part in parts.items():
            addresses[shard] = part.address
        width = whole.nbytes // self._length
        alignment = math.gcd(width, whole.address, *addresses[: self._shards])
        unit = next(unit for unit in _UNITS if alignment % unit == 0)
        numbers = (job, whole.address, self._length, width // unit, unit)
        self._launch("move", -(-whole.nbytes // (unit * _BLOCK)), _BLOCK, numbers, addresses)

    def _launch(
        self, kernel: str, blocks: int, threads: int, first: tuple[int, ...], *last: Any
    ) -> None:
        """Between `first` and `last` go the three arguments that both kernels have."""
        kernels = _kernels(self._gpu)
        assert kernels is not None
        numbers = (*first, self._shards, self._places.address, self._starts.address)
        arguments = [*map(c_uint64, numbers), *last]
        self._gpu.launch(kernels[kernel], blocks, threads, self._kind.stream, arguments)


@cache
def _kernels(gpu: Gpu) -> dict[str, c_void_p] | None:
    """None if the driver cannot compile them, as for a GPU older than Volta."""
    try:
        return gpu.load((files(__package__) / "routing.ptx").read_bytes(), ("route", "move"))
    except Error:
        return None
