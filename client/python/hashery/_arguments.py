"""Checks of the arguments that a message could not carry. The server checks the rest."""

import operator
from collections.abc import Mapping
from typing import Any, TypeVar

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


def integer(field: str, given: Any) -> int:
    try:
        value = operator.index(given)
    except TypeError:
        raise wrong_argument(field, given, "an integer") from None
    if not -(2**63) <= value < 2**63:
        raise wrong_argument(field, given, "an integer that fits int64")
    return value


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


def by_column(given: Mapping[str, _Value] | None) -> dict[str, _Value]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise wrong_argument("columns", type(given).__name__, "a dict whose keys are column names")
    return {text("column name", name): value for name, value in given.items()}
