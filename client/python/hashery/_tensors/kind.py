"""What the client needs of a tensor library, to read its tensors and to answer in kind."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from hashery._tensors.convert import FLOAT_DTYPES, Array, from_storage, to_storage
from hashery._tensors.cuda import DEFAULT_STREAM, Elements, Gpu, GpuArray, on_host
from hashery._threads import LEAST_SHARED_BYTES, in_pieces

_SIGNIFICANT_BITS = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}


class Kind:
    """A library, a device and a stream. This class itself stands for NumPy and for lists."""

    # Set if results can be made on this GPU without passing through the host.
    gpu: Gpu | None = None
    stream = DEFAULT_STREAM
    # Whether it has `part_of_block`.
    divides_blocks = False

    def values(self, field: str, given: Any) -> object:
        """The tensor in a form that NumPy reads."""
        return given

    def elements(self, field: str, given: Any, dtype: str) -> Elements:
        """The tensor converted to `dtype`, by the rules of `convert`."""
        return to_storage(field, given, dtype)

    def from_host(self, elements: Array, dtype: str) -> Any:
        """A result, which may keep `elements`."""
        return from_storage(elements, dtype)

    def empty_on_gpu(self, dtype: str, shape: tuple[int, ...]) -> GpuArray:
        raise NotImplementedError

    def part_of_block(
        self, block: GpuArray, start: int, dtype: str, shape: tuple[int, ...]
    ) -> GpuArray:
        """Like `empty_on_gpu`, but in the memory of an earlier one, which has bytes."""
        raise NotImplementedError

    def from_gpu(self, tensor: Any, dtype: str) -> Any:
        """A result, from the owner of an `empty_on_gpu` once its copies are queued."""
        return tensor

    def found(self, rows: Any) -> Any:
        if type(rows) is not np.ndarray or rows.nbytes < LEAST_SHARED_BYTES:
            return rows >= 0
        found = np.empty(rows.shape, bool)
        in_pieces(lambda at: np.greater_equal(rows[at], 0, out=found[at]), len(rows), rows.nbytes)
        return found

    def reshape(self, tensor: Any, leading: tuple[int, ...]) -> Any:
        """A result with the shape `leading` in place of its first axis."""
        return tensor.reshape((*leading, *tensor.shape[1:]))

    def current(self) -> AbstractContextManager[object]:
        """Lets another thread make results as the caller's would."""
        return nullcontext()


NUMPY = Kind()


class LibraryKind(Kind):
    """A library with tensors of its own."""

    # Its functions `min`, `max`, `all`, `isfinite`, `isinf` and `trunc`.
    functions: Any

    def dtype_of(self, field: str, given: Any) -> str:
        raise NotImplementedError

    def view(self, field: str, given: Any) -> Elements:
        """The tensor's elements, unconverted, and on its GPU if it has one."""
        raise NotImplementedError

    def cast(self, tensor: Any, source: str, target: str) -> Any:
        """Converts on the device without any check, or gives None if the library cannot."""
        return None

    def is_finite(self, tensor: Any) -> bool:
        with self.current():
            return bool(self.functions.all(self.functions.isfinite(tensor)))

    def values(self, field: str, given: Any) -> object:
        return from_storage(on_host(self.view(field, given)), self.dtype_of(field, given))

    def elements(self, field: str, given: Any, dtype: str) -> Elements:
        source = self.dtype_of(field, given)
        if source == dtype:
            return self.view(field, given)
        if self.gpu is not None and (tensor := self.cast_safely(given, source, dtype)) is not None:
            return self.view(field, tensor)
        # The host decides whatever the GPU did not, and names the value that it refuses.
        return to_storage(field, self.values(field, given), dtype)

    def cast_safely(self, tensor: Any, source: str, target: str) -> Any:
        """The tensor in `target`, or None unless that is sure to be what `convert` gives."""
        if source == "float64" and target in ("float16", "bfloat16"):
            # Libraries go through float32, and so round twice.
            return None
        converted = self.cast(tensor, source, target)
        if converted is None or 0 in tensor.shape or _always_fits(source, target):
            return converted
        functions = self.functions
        if source in FLOAT_DTYPES and target in FLOAT_DTYPES:
            overflows = functions.isinf(converted) & ~functions.isinf(tensor)
            return converted if functions.all(~overflows) else None
        if source in FLOAT_DTYPES and not functions.all(functions.trunc(tensor) == tensor):
            return None
        extremes = (functions.min(tensor).item(), functions.max(tensor).item())
        ranges = (_exact_integers(source), _exact_integers(target))
        fits = all(low <= extreme <= high for extreme in extremes for low, high in ranges)
        return converted if fits else None


def _exact_integers(dtype: str) -> tuple[int, int]:
    """The range in which the dtype tells every integer from its neighbours."""
    if dtype == "bool":
        return 0, 1
    if dtype in FLOAT_DTYPES:
        largest = 2 ** _SIGNIFICANT_BITS[dtype] - 1
        return -largest, largest
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _always_fits(source: str, target: str) -> bool:
    if source in FLOAT_DTYPES:
        return target in ("float32", "float64") and source != "float64"
    (low, high), (target_low, target_high) = _exact_integers(source), _exact_integers(target)
    return target_low <= low and high <= target_high
