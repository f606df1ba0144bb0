"""Checks of the arguments that a message could not carry. The server checks the rest."""

import numbers
import operator
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np

from hashery._convert import convert
from hashery._errors import wrong_argument

_Value = TypeVar("_Value")


def text(field: str, given: object) -> str:
    if not isinstance(given, str):
        raise wrong_argument(field, given, "a string")
    try:
        given.encode()
    except UnicodeEncodeError:
        raise wrong_argument(field, given, "valid Unicode") from None
    return str(given)


def integer(field: str, given: Any, dtype: str = "int64") -> int:
    try:
        value = operator.index(given)
    except TypeError:
        raise wrong_argument(field, given, "an integer") from None
    if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
        raise wrong_argument(field, given, f"an integer that fits {dtype}")
    return value


def real(field: str, given: object) -> float:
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


def per_axis(field: str, given: object, axes: int) -> list[float]:
    """One number for each axis. A single number stands for all of `axes`."""
    if given is None:
        return []
    values = convert(field, given, "float64")
    if values.ndim > 1:
        raise wrong_argument(field, given, "a number, or one for each axis")
    return [float(values)] * axes if values.ndim == 0 else [float(x) for x in values]


def flag(field: str, given: object) -> bool:
    # Taking any value by its truth would read "false" as True.
    if not isinstance(given, bool | np.bool_):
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
