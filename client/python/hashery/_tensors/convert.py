"""Turns what users pass into arrays of a wanted dtype, without changing a value.

The one change allowed is rounding a float to a narrower float, as long as it stays finite.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hashery._errors import InvalidArgumentError, wrong_argument
from hashery._protocol import DTYPES

Array: TypeAlias = NDArray[Any]

FLOAT_DTYPES = ("float16", "bfloat16", "float32", "float64")
# How each dtype's elements lie in a message or a buffer. NumPy has no bfloat16, only its bits.
STORAGE = {
    dtype: np.dtype("<" + np.dtype("uint16" if dtype == "bfloat16" else dtype).str[1:])
    for dtype in DTYPES
}
# From here on, neighbouring integers share a float64.
_EXACT_FLOAT64 = 2**53


def as_numbers(field: str, given: object) -> Array:
    """An array of bools, integers or floats; or of Python numbers, if no dtype holds them all."""
    if isinstance(given, np.ndarray) and np.ma.is_masked(given):
        raise InvalidArgumentError(f"{field}: got masked elements; fill or remove them first")
    try:
        array = np.asarray(given)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{field}: cannot be read as an array: {error}") from None
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    # NumPy turns a list such as [2**63 + 1, -1] into floats, which drops digits.
    is_guess = array.dtype.kind == "f" and not hasattr(given, "__array__")
    if is_guess and (np.abs(array, dtype=np.longdouble) >= _EXACT_FLOAT64).any():
        array = np.asarray(given, dtype=object)
    if array.dtype.kind == "O":
        numbers = [_python_number(field, element) for element in array.flat]
        return np.array(numbers, dtype=object).reshape(array.shape)
    if array.dtype.kind not in "biuf":
        raise InvalidArgumentError(f"{field}: got elements of type {array.dtype}, expected numbers")
    return array


def convert(field: str, given: object, dtype: str) -> Array:
    """`given` in `dtype`. For bfloat16 the result is float32 that holds bfloat16 values."""
    array = as_numbers(field, given)
    if array.dtype.name == dtype:
        return array
    flat = array.reshape(-1)
    with np.errstate(all="ignore"):
        to_dtype = _to_floats if dtype in FLOAT_DTYPES else _to_integers
        return to_dtype(field, flat, dtype).reshape(array.shape)


def to_storage(field: str, given: object, dtype: str) -> Array:
    """`given` as elements of `STORAGE[dtype]`, in any layout. It is copied only if it must be."""
    if dtype == "bfloat16":
        single = convert(field, given, dtype)
        return np.asarray(single.view(np.uint32) >> 16, STORAGE[dtype])
    if type(given) is np.ndarray and given.dtype == STORAGE[dtype]:
        return given
    return convert(field, given, dtype).astype(STORAGE[dtype], copy=False)


def from_storage(elements: Array, dtype: str) -> Array:
    """The values that the elements stand for. A bfloat16 becomes the float32 that equals it."""
    if dtype != "bfloat16":
        return elements
    return np.asarray(elements.astype(np.uint32) << np.uint32(16)).view(np.float32)


def rounded_storage(floats: Array, dtype: str) -> Array:
    """Results in `STORAGE[dtype]`, rounded as the server rounds: to infinity if they must be."""
    with np.errstate(all="ignore"):
        if dtype == "bfloat16":
            return np.asarray(_round_to_bfloat16(floats).view(np.uint32) >> 16, STORAGE[dtype])
        return floats.astype(STORAGE[dtype], copy=False)


def _python_number(field: str, element: object) -> int | float:
    if isinstance(element, int | np.integer | np.bool_):
        return int(element)
    if isinstance(element, float | np.floating):
        return float(element)
    raise wrong_argument(field, element, "a number, or lists of numbers that are equally long")


def _require(field: str, values: Array, is_good: Array, expected: str) -> None:
    if not is_good.all():
        raise wrong_argument(field, values.item(int(is_good.argmin())), expected)


def _to_integers(field: str, values: Array, dtype: str) -> Array:
    if values.dtype.kind == "f":
        _require_whole(field, values, dtype)
    elif values.dtype.kind == "O":
        _require_whole(field, np.array([x for x in values if isinstance(x, float)]), dtype)
    if values.size:
        low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        for extreme in (int(values.min()), int(values.max())):
            if not low <= extreme <= high:
                raise wrong_argument(field, extreme, f"{low} to {high} for {dtype}")
    return values.astype(dtype)


def _require_whole(field: str, floats: Array, dtype: str) -> None:
    _require(field, floats, np.isfinite(floats) & (floats == np.trunc(floats)), dtype)
    bits = np.finfo(floats.dtype).nmant + 1
    is_exact = np.abs(floats) < 2.0**bits
    reason = f"{dtype}: a {floats.dtype.name} of 2**{bits} or more may have lost digits already"
    _require(field, floats, is_exact, reason)


def _to_floats(field: str, values: Array, dtype: str) -> Array:
    in_range = f"a number in the range of {dtype}"
    if values.dtype.kind == "O":
        largest = float(np.finfo(np.float64).max)
        _require(field, values, np.array([_fits(x, largest) for x in values], bool), in_range)
        has_floats = any(isinstance(x, float) for x in values)
    else:
        has_floats = values.dtype.kind == "f"
    floats = values if values.dtype.kind == "f" else values.astype(np.float64)
    rounded = _round_to_bfloat16(floats) if dtype == "bfloat16" else floats.astype(dtype)
    _require(field, values, np.isfinite(rounded) | ~np.isfinite(floats), in_range)
    if not has_floats:
        is_same = rounded == floats
        # Python compares an int with a float exactly; NumPy rounds the int first.
        large = np.abs(floats) >= _EXACT_FLOAT64
        is_same[large] = values[large].astype(object) == rounded[large].astype(object)
        _require(field, values, is_same, f"a float, or an integer that {dtype} holds exactly")
    return rounded


def _fits(number: float, largest: float) -> bool:
    return isinstance(number, float) or abs(number) <= largest


def _round_to_bfloat16(floats: Array) -> Array:
    """Rounds once, to nearest with ties to even."""
    single = floats.astype(np.float32)
    bits = single.view(np.uint32)
    # Rounding to float32 may have landed on a tie that the original was above or below.
    above, below = np.abs(floats) > np.abs(single), np.abs(floats) < np.abs(single)
    is_odd = (bits & 0x10000) != 0
    tie_goes_up = above | (is_odd & ~below)
    rounded = (bits + np.uint32(0x7FFF) + tie_goes_up) & np.uint32(0xFFFF0000)
    return np.where(np.isnan(single), np.float32("nan"), rounded.view(np.float32))
