"""Requests whose `row_splits` divide their keys into bags: their checks, and their parts.

tests/golden/client-rules.txt has the rule for the parts, which the C++ client shares.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from hashery._calls.request import Request
from hashery._errors import InvalidArgumentError
from hashery._tensors.convert import Array
from hashery._tensors.cuda import Elements, on_host
from hashery._tensors.tensor import TensorType

# For each part of a call: its range of the results, and the elements of its tensors.
Pieces: TypeAlias = Iterator[tuple[slice, Sequence[Elements]]]


def count_in(request: Request[Any]) -> int:
    """The number of bags, if the request is sound."""
    return math.prod(request.message.row_splits.shape[:1]) - 1


def checked_splits(request: Request[Any]) -> Array:
    """The row splits, on the host. A divided call would hide a mistake from the server."""
    lists = request.lists()
    keys, bags = math.prod(lists["keys"].shape[:1]), max(count_in(request), 0)
    lengths = {"keys": keys, "weights": keys, "row_splits": bags + 1, "gradients": bags}
    for field, element in request.fields:
        if (shape := lists[field].shape) != (expected := (lengths[field], *element.shape)):
            given, wanted = (TensorType(element.dtype, each) for each in (shape, expected))
            raise InvalidArgumentError(f"{field}: got {given}, expected {wanted}")
    splits = on_host(lists["row_splits"])
    if splits[0] != 0 or splits[-1] != keys:
        raise InvalidArgumentError(
            f"row_splits: got {splits[0]} to {splits[-1]}, expected them to start at 0 and to "
            f"end at {keys}, the number of keys"
        )
    if (falls := splits[1:] < splits[:-1]).any():
        at = int(falls.argmax())
        raise InvalidArgumentError(
            f"row_splits: got {splits[at + 1]} after {splits[at]}, expected them never to fall"
        )
    return splits


def cut(splits: Array, count: int) -> Iterator[slice]:
    """Ranges of bags, each with at most its share of the keys and of the bags, or with one bag."""
    bags = len(splits) - 1
    most_keys, most_bags = math.ceil(int(splits[-1]) / count), math.ceil(bags / count)
    start = 0
    while start < bags:
        ends = splits[start + 1 : start + 1 + most_bags] - splits[start]
        stop = start + max(int(np.searchsorted(ends, most_keys, side="right")), 1)
        yield slice(start, stop)
        start = stop


def pieces_of(request: Request[Any], count: int) -> tuple[int, Pieces]:
    """The number of a lookup's bags, and each part's range of them with its lists."""
    splits, lists = checked_splits(request), request.lists()

    def lists_for(span: slice) -> list[Elements]:
        own = splits[span.start : span.stop + 1]
        keys = slice(int(own[0]), int(own[-1]))
        return [own - own[0] if name == "row_splits" else x[keys] for name, x in lists.items()]

    return len(splits) - 1, ((span, lists_for(span)) for span in cut(splits, count))
