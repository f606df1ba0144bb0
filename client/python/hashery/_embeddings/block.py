"""The one piece of memory in which the server puts all the results of a lookup."""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from hashery._transport.staging import ALIGNMENT, aligned


class Block:
    """Each result starts at the next multiple of ALIGNMENT."""

    def __init__(self, results: Sequence[tuple[Any, tuple[int, ...]]]) -> None:
        """Takes each result's PyTorch dtype and shape."""
        self._torch, self._results = sys.modules["torch"], results
        self._sizes = [math.prod(shape) * dtype.itemsize for dtype, shape in results]
        self.result_bytes, self.nbytes = sum(self._sizes), sum(map(aligned, self._sizes))
        # The dtype and the shape of a tensor that holds them all.
        self._dtype = self._torch.uint8
        self._shape: tuple[int, ...] = (self.nbytes,)
        # The results' lengths, if they lie end to end as that tensor's rows.
        self._lengths: list[int] = []
        row_types = {(dtype, shape[1:]) for dtype, shape in results}
        if len(row_types) == 1 and self.result_bytes == self.nbytes:
            self._lengths = [shape[0] for _, shape in results]
            self._dtype, row_shape = row_types.pop()
            self._shape = sum(self._lengths), *row_shape

    def empty(self, device: Any) -> Any:
        torch = self._torch
        memory = torch.empty(self._shape, dtype=self._dtype, device=device)
        if memory.data_ptr() % ALIGNMENT == 0:
            return memory
        # The host's allocator aligns less than the server needs to write in place.
        ample = torch.empty(self.nbytes + ALIGNMENT, dtype=torch.uint8, device=device)
        return self.over(ample.narrow(0, -ample.data_ptr() % ALIGNMENT, self.nbytes))

    def over(self, memory: Any) -> Any:
        """Makes `nbytes` bytes a tensor such as `empty` gives."""
        return memory.view(self._dtype).view(self._shape)

    def results_in(self, memory: Any) -> Sequence[Any]:
        """They are no views for autograd, so a change to one does not taint the others."""
        if self._lengths:
            return memory.unsafe_split_with_sizes(self._lengths)  # type: ignore[no-any-return]
        return [*self._each_result(memory)]

    def _each_result(self, memory: Any) -> Iterator[Any]:
        typed = {dtype: memory.view(dtype) for dtype in {dtype for dtype, _ in self._results}}
        start = memory.storage_offset()
        for (dtype, shape), size in zip(self._results, self._sizes, strict=True):
            strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
            yield typed[dtype].as_strided(shape, strides, start // dtype.itemsize).data
            start += aligned(size)
