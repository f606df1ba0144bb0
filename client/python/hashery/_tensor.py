"""Arrays and their types, to and from messages."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID

import numpy as np
from numpy.typing import DTypeLike

from hashery import _arguments
from hashery._convert import Array, as_numbers, convert
from hashery._errors import InvalidArgumentError, wrong_argument
from hashery._protocol import DTYPES, Message, word_for

TypeLike: TypeAlias = DTypeLike | tuple[DTypeLike, int | Sequence[int]]

_BYTE_STRINGS = (bytes, bytearray, UUID)


class TensorType(NamedTuple):
    """The type of one key, or of one row's value in a column."""

    dtype: str
    shape: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}" if self.shape else self.dtype


def column_field(name: str) -> str:
    return f'column "{name}"'


def write_type(message: Message, field: str, given: TypeLike) -> None:
    dtype: Any = given
    shape: Any = ()
    if isinstance(given, tuple) and len(given) == 2:
        dtype, shape = given
    message.dtype = _arguments.choice(field, _dtype_name(dtype), DTYPES)
    lengths = shape if isinstance(shape, tuple | list) else [shape]
    message.shape.extend(_arguments.integer(f"{field} shape", length) for length in lengths)


def read_type(message: Message) -> TensorType:
    return TensorType(word_for(DTYPES, message.dtype), tuple(message.shape))


def write_list(message: Message, field: str, given: object, element: TensorType) -> None:
    """Fills a Tensor with `given`, which should be a list of `element`."""
    if element.dtype == "uint8" and len(element.shape) == 1:
        given = _unpack_bytes(field, given, element.shape[0])
    array = convert(field, given, element.dtype)
    if array.shape == (0,):
        array = array.reshape(0, *element.shape)
    write_tensor(message, array, element.dtype)


def write_points(message: Message, given: object, columns: int) -> None:
    """Keeps the points' precision, since it decides which cell a point on a border is in."""
    points = as_numbers("points", given)
    is_single = points.dtype.kind == "f" and points.dtype.itemsize <= 4
    row = TensorType("float32" if is_single else "float64", (columns,))
    write_list(message, "points", points, row)


def write_tensor(message: Message, array: Array, dtype: str) -> None:
    """Fills a Tensor with an array from `convert`."""
    message.dtype = DTYPES[dtype]
    message.shape.extend(array.shape)
    if dtype == "bfloat16":
        array = np.asarray(array.view(np.uint32) >> 16, np.uint16)
    message.data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def read_tensor(message: Message) -> Array:
    """A new, writable array. NumPy has no bfloat16, so that comes as float32, which holds it."""
    dtype, shape = read_type(message)
    if dtype == "bfloat16":
        bits = np.frombuffer(message.data, "<u2").astype(np.uint32) << 16
        return bits.view(np.float32).reshape(shape)
    stored = np.dtype(dtype).newbyteorder("<")
    return np.frombuffer(message.data, stored).reshape(shape).astype(dtype)


def read_optional_tensor(reply: Message, field: str) -> Array | None:
    return read_tensor(getattr(reply, field)) if reply.HasField(field) else None


def _dtype_name(given: Any) -> object:
    """The dtype's name, or `given` itself if it is not a dtype."""
    # NumPy reads None as float64.
    if given is None:
        return given
    try:
        return np.dtype(given).name
    except (TypeError, ValueError, SyntaxError):
        return given


def _unpack_bytes(field: str, given: object, length: int) -> object:
    """Reads byte strings, such as digests and UUIDs, as uint8[n, length]. Numbers pass through."""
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
    if not isinstance(elements[0], (*_BYTE_STRINGS, np.void)):
        return given
    joined = b"".join(_bytes_of(field, element, length) for element in elements)
    return np.frombuffer(joined, np.uint8).reshape(len(elements), length)


def _view_as_bytes(field: str, array: Array, length: int) -> Array:
    if array.ndim != 1 or (array.size and array.itemsize != length):
        shown = f"{array.dtype.kind}{array.itemsize}{list(array.shape)}"
        raise InvalidArgumentError(f"{field}: got {shown}, expected S{length}[n] or V{length}[n]")
    return np.frombuffer(array.tobytes(), np.uint8).reshape(len(array), length)


def _bytes_of(field: str, element: object, length: int) -> bytes | bytearray:
    data = element
    if isinstance(element, UUID):
        data = element.bytes
    elif isinstance(element, np.void):
        data = element.item()
    if not isinstance(data, bytes | bytearray) or len(data) != length:
        raise wrong_argument(field, element, f"{length} bytes")
    return data
