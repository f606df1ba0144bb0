"""A list that lies in several arrays, and is joined only as it is copied into a request."""

from collections.abc import Sequence

from hashery._tensors.convert import Array


class Chunks:
    """One or more arrays of elements as they are stored, which differ only in their lengths."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self.arrays = arrays
        self.dtype = arrays[0].dtype
        self.shape: tuple[int, ...] = (sum(map(len, arrays)), *arrays[0].shape[1:])
        self.nbytes = sum(array.nbytes for array in arrays)

    def __getitem__(self, rows: slice) -> "Chunks":
        start, stop, _ = rows.indices(self.shape[0])
        chosen = []
        for array in self.arrays:
            if start < len(array) and stop > 0:
                chosen.append(array[max(start, 0) : stop])
            start, stop = start - len(array), stop - len(array)
        return Chunks(chosen or [self.arrays[0][:0]])
