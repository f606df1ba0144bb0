"""Checks of the arguments that a message could not carry. The server checks the rest."""

import math
import numbers
import operator
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np

from hashery._errors import wrong_argument
from hashery._tensors.convert import Array, convert
from hashery._tensors.libraries import kind_of

_Value = TypeVar("_Value")

_INTEGER_RANGES = {"int64": range(-(2**63), 2**63), "uint64": range(2**64)}
_BYTE_UNITS = {"": 1, "B": 1} | {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("KMGT", 1)
    for suffix, base in (("B", 1000), ("IB", 1024))
}


def text(field: str, given: object) -> str:
    if not isinstance(given, str):
        raise wrong_argument(field, given, "a string")
    try:
        given.encode()
    except UnicodeEncodeError:
        raise wrong_argument(field, given, "valid Unicode") from None
    return str(given)


def names(field: str, given: str | Iterable[str], noun: str = "column") -> list[str]:
    """One name, or several."""
    listed = [given] if isinstance(given, str) else given
    if not isinstance(listed, Iterable):
        raise wrong_argument(field, given, f"a list of {noun} names")
    return [text(f"{noun} name", name) for name in listed]


def integer(field: str, given: Any, dtype: str = "int64") -> int:
    try:
        value = operator.index(given)
    except TypeError:
        raise wrong_argument(field, given, "an integer") from None
    if value not in _INTEGER_RANGES[dtype]:
        raise wrong_argument(field, given, f"an integer that fits {dtype}")
    return value


def real(field: str, given: object) -> float:
    if type(given) is float:
        return given
    # NumPy counts a timedelta64 as an integer, whatever its unit.
    if not isinstance(given, numbers.Real) or isinstance(given, np.timedelta64):
        raise wrong_argument(field, given, "a number")
    try:
        return float(given)
    except OverflowError:
        raise wrong_argument(field, given, "a number that fits float64") from None


def seconds(field: str, given: object) -> float:
    value = given.total_seconds() if isinstance(given, timedelta) else real(field, given)
    if not value > 0:
        raise wrong_argument(field, given, "seconds above 0, or None")
    return value


def timeout(given: object) -> float | None:
    """None for no timeout."""
    if given is None or given == math.inf:
        return None
    return seconds("timeout", given)


def byte_limit(field: str, given: object) -> int | None:
    """A number of bytes, or a size such as "512MiB"."""
    if not isinstance(given, str):
        return limit(field, given)
    match = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]+)?) ?([A-Z]*)", given.upper())
    if not match or match[2] not in _BYTE_UNITS:
        raise wrong_argument(field, given, 'a number of bytes, or a size such as "512MiB"')
    return limit(field, int(float(match[1]) * _BYTE_UNITS[match[2]]))


def small_integer(field: str, given: object) -> int:
    """For a field of 32 bits, whose real limits the server checks."""
    number = integer(field, given)
    if abs(number) >= 2**31:
        raise wrong_argument(field, given, "a far smaller number")
    return number


def floats(field: str, given: object) -> Array:
    """A few numbers that go into a message itself, wherever their tensor is."""
    return convert(field, kind_of(given).values(field, given), "float64")


def per_axis(field: str, given: object, axes: int) -> list[float]:
    """One number for each axis. A single number stands for all of `axes`."""
    if given is None:
        return []
    if isinstance(given, tuple | list) and all(_is_plain_number(x) for x in given):
        return [float(x) for x in given]
    values = floats(field, given)
    if values.ndim > 1:
        raise wrong_argument(field, given, "a number, or one for each axis")
    return [float(values)] * axes if values.ndim == 0 else [float(x) for x in values]


def flag(field: str, given: object) -> bool:
    # Taking any value by its truth would read "false" as True.
    if not isinstance(given, (bool, np.bool_)):
        raise wrong_argument(field, given, "True or False")
    return bool(given)


def limit(field: str, given: object) -> int | None:
    if given is None:
        return None
    value = integer(field, given)
    if value < 1:
        raise wrong_argument(field, value, "at least 1; leave it out for no limit")
    return value


def choice(field: str, given: object, words: Mapping[str, int]) -> int:
    if not isinstance(given, str) or given not in words:
        raise wrong_argument(field, given, f"one of {', '.join(words)}")
    return words[given]


def by_name(
    field: str, given: Mapping[str, _Value] | None, noun: str = "column"
) -> dict[str, _Value]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise wrong_argument(field, type(given).__name__, f"a dict whose keys are {noun} names")
    return {text(f"{noun} name", name): value for name, value in given.items()}


def _is_plain_number(given: object) -> bool:
    return type(given) is float or (type(given) is int and abs(given) < 2**53)
