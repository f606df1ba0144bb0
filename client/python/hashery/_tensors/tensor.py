"""The types of keys and columns, and the lists of them that users give."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias
from uuid import UUID

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hashery import _arguments
from hashery._errors import InvalidArgumentError, wrong_argument
from hashery._frames.columns import column_values
from hashery._frames.sources import is_frame, listed, whole_frame
from hashery._protocol import DTYPES, Message, word_for
from hashery._tensors.chunks import Chunks
from hashery._tensors.convert import STORAGE, Array, as_numbers, convert
from hashery._tensors.cuda import Elements
from hashery._tensors.kind import NUMPY, Kind, LibraryKind
from hashery._tensors.strings import HASH_BYTES, hashed


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...


class SupportsArrowStream(Protocol):
    def __arrow_c_stream__(self) -> object: ...


TensorLike: TypeAlias = ArrayLike | SupportsDLPack | SupportsArrowStream
TypeLike: TypeAlias = DTypeLike | tuple[DTypeLike, int | Sequence[int]]

_BYTE_STRINGS = (bytes, bytearray, UUID)
# NumPy's own dtype objects, where they are how elements are stored.
_NUMPY_DTYPES = {
    name: np.dtype(name) for name, x in STORAGE.items() if x.name == name and x.isnative
}


class TensorType(NamedTuple):
    """The type of one key, or of one row's value in a column."""

    dtype: str
    shape: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}" if self.shape else self.dtype


ROW = TensorType("int64")
CELL = TensorType("int32", (3,))
STRING = TensorType("string")
_STRING_HASH = TensorType("uint8", (HASH_BYTES,))


def column_field(name: str) -> str:
    return f'column "{name}"'


def write_type(message: Message, field: str, given: TypeLike) -> None:
    dtype: Any = given
    shape: Any = ()
    if isinstance(given, tuple) and len(given) == 2:
        dtype, shape = given
    message.dtype = _arguments.choice(field, dtype_name(dtype), DTYPES)
    lengths = shape if isinstance(shape, tuple | list) else [shape]
    message.shape.extend(_arguments.integer(f"{field} shape", length) for length in lengths)


def read_type(message: Message) -> TensorType:
    return TensorType(word_for(DTYPES, message.dtype), tuple(message.shape))


def stored_type(element: TensorType) -> TensorType:
    return _STRING_HASH if element.dtype == "string" else element


def size_of(element: TensorType) -> int:
    """In bytes. A dtype that only a newer client knows counts as the widest."""
    storage = STORAGE.get(element.dtype)
    return math.prod(element.shape) * (8 if storage is None else storage.itemsize)


def list_elements(
    kind: Kind, field: str, given: object, element: TensorType, first_row: int = 0
) -> Elements:
    """The elements of `given`, which should be a list of `element`, in their stored type."""
    if type(given) is np.ndarray:
        # The short way, for the arrays of most calls.
        if given.dtype is _NUMPY_DTYPES.get(element.dtype) and given.size:
            return given
    elif kind is NUMPY:
        if isinstance(given, Chunks):
            return given
        given = _plain(field, given, element, first_row)
    if element.dtype == "string":
        element = _STRING_HASH
        if not (isinstance(kind, LibraryKind) and kind.dtype_of(field, given) == element.dtype):
            given, kind = hashed(field, kind.values(field, given)), NUMPY
    if element.dtype == "uint8" and len(element.shape) == 1 and kind is NUMPY:
        given = _unpack_bytes(field, given, element.shape[0])
    elements = kind.elements(field, given, element.dtype)
    if elements.shape == (0,):
        return np.empty((0, *element.shape), elements.dtype)
    return elements


def vectors_from(columns: Iterable[tuple[str, object]], dtype: str, first_row: int) -> Array:
    """[n, k] from k columns of numbers, each with its name in errors."""
    arrays: list[Array] = []
    for field, column in columns:
        array = convert(field, column_values(field, column, first_row), dtype)
        if array.ndim != 1 or (arrays and len(array) != len(arrays[0])):
            raise wrong_argument(f"{field}: shape", list(array.shape), "a number for each row")
        arrays.append(array)
    return np.stack(arrays, axis=1)


def with_precision(kind: Kind, points: object) -> tuple[object, str]:
    """The points, and the float that keeps their precision, which decides a point on a border."""
    if isinstance(kind, LibraryKind):
        is_single = kind.dtype_of("points", points) in ("float16", "bfloat16", "float32")
    else:
        points = as_numbers("points", points)
        is_single = points.dtype.kind == "f" and points.dtype.itemsize <= 4
    return points, "float32" if is_single else "float64"


def dtype_name(given: Any) -> object:
    """The dtype's name, or `given` itself if it is not a dtype."""
    # NumPy reads None as float64.
    if given is None:
        return given
    try:
        return np.dtype(given).name
    except (TypeError, ValueError, SyntaxError):
        return given


def _plain(field: str, given: object, element: TensorType, first_row: int) -> object:
    """Data of pandas or Arrow as NumPy holds it. A frame's columns are those of a vector."""
    if isinstance(given, np.ndarray) or not is_frame(given):
        return column_values(field, given, first_row)
    columns = whole_frame(field, given).columns
    if element.shape != (len(columns),) or isinstance(given, Mapping):
        raise InvalidArgumentError(
            f"{field}: got a frame with the columns {listed(columns)}, expected a list of "
            f"{element}, such as one of those columns"
        )
    labelled = [(f"{field}: column {name!r}", column) for name, column in columns.items()]
    return vectors_from(labelled, element.dtype, first_row)


def _unpack_bytes(field: str, given: object, length: int) -> object:
    """Reads byte strings, such as digests and UUIDs, as uint8[..., length]. Numbers stay."""
    if isinstance(given, _BYTE_STRINGS):
        raise wrong_argument(field, given, "a list, even of one")
    elements = given
    if hasattr(given, "__array__") and not np.ma.is_masked(given):
        array = np.asarray(given)
        if array.dtype.type in (np.bytes_, np.void) and array.dtype.names is None:
            return _view_as_bytes(field, array, length)
        if array.dtype.kind == "O":
            elements = array.tolist()
    if not (isinstance(elements, list | tuple) and elements):
        return given
    first = elements[0]
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if not isinstance(first, (*_BYTE_STRINGS, np.void)):
        return given
    if first is not elements[0]:
        return [_unpack_bytes(field, row, length) for row in elements]
    joined = b"".join(_bytes_of(field, element, length) for element in elements)
    return np.frombuffer(joined, np.uint8).reshape(len(elements), length)


def _view_as_bytes(field: str, array: Array, length: int) -> Array:
    if not array.ndim or (array.size and array.itemsize != length):
        shown = f"{array.dtype.kind}{array.itemsize}{list(array.shape)}"
        raise InvalidArgumentError(f"{field}: got {shown}, expected S{length}[n] or V{length}[n]")
    return np.frombuffer(array.tobytes(), np.uint8).reshape(*array.shape, length)


def _bytes_of(field: str, element: object, length: int) -> bytes | bytearray:
    data = element
    if isinstance(element, UUID):
        data = element.bytes
    elif isinstance(element, np.void):
        data = element.item()
    if not isinstance(data, bytes | bytearray) or len(data) != length:
        raise wrong_argument(field, element, f"{length} bytes")
    return data
