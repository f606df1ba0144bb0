"""Arrays and their types, to and from messages."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from hashery import _arguments
from hashery._convert import Array, convert
from hashery._errors import wrong_argument
from hashery._protocol import DTYPES, Message, word_for

TypeLike: TypeAlias = DTypeLike | tuple[DTypeLike, int | Sequence[int]]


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
    message.dtype = DTYPES[element.dtype]
    message.shape.extend(array.shape)
    if element.dtype == "bfloat16":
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
    """Reads a list of `bytes`, such as digests, as uint8[n, length]."""
    if not (isinstance(given, list | tuple) and given and isinstance(given[0], bytes)):
        return given
    for element in given:
        if not isinstance(element, bytes) or len(element) != length:
            raise wrong_argument(field, element, f"{length} bytes")
    return np.frombuffer(b"".join(given), np.uint8).reshape(len(given), length)
