"""Splits a call for keys or rows among the shards.

What would make one shard refuse its part and not another is refused here, as far as a client can
know it, so that a mistake leaves no half of a write behind.
"""

from typing import Any

import numpy as np

from hashery._calls import split
from hashery._calls.reply import tensors_in
from hashery._calls.request import Request, merge_finds
from hashery._errors import Error, InvalidArgumentError, wrong_argument
from hashery._shards.gather import STORED, gather
from hashery._shards.routing import positions_by_shard, shard_of_keys, share_of
from hashery._shards.servers import FanOut, Outcomes, Shards
from hashery._tensors.convert import Array
from hashery._tensors.cuda import on_host
from hashery._tensors.shapes import reshaped
from hashery._tensors.tensor import TensorType

# The limit of any one table on a server.
_MOST_ROWS_IN_SHARD = 2**31 - 2**28


def scatter(shards: Shards, request: Request[Any]) -> FanOut:
    is_write = request.method.has_request_id
    parts, positions = _parts_of(request, shards.count)
    for shard, part in parts.items():
        with shards.blaming(shard) as channel:
            split.require_sendable(part, channel.transports.max_message_bytes)

    def join(outcomes: Outcomes) -> object:
        results = shards.results(outcomes, is_write=is_write)
        try:
            return _whole_result(request, results, positions, shards)
        except Error as error:
            if is_write:
                error.shards_applied = tuple(sorted(results))
            raise

    return FanOut(parts, join, is_write)


def scatter_finds(shards: Shards, request: Request[Any]) -> FanOut:
    """Each shard gets one FindMany, with the lookups that have keys there."""
    lookups = [(find, *_parts_of(find, shards.count)) for find in request.finds]
    finds: dict[int, list[Request[Any]]] = {} if lookups else {0: []}
    for _, parts, _ in lookups:
        for shard, part in parts.items():
            finds.setdefault(shard, []).append(part)

    def join(outcomes: Outcomes) -> object:
        answers = {shard: iter(found) for shard, found in shards.results(outcomes).items()}
        return [
            _whole_result(find, {shard: next(answers[shard]) for shard in parts}, positions, shards)
            for find, parts, positions in lookups
        ]

    return FanOut({shard: merge_finds(parts) for shard, parts in finds.items()}, join)


def checked_lists(request: Request[Any]) -> list[Array]:
    """The request's tensors on the host, if they are lists of one length and of the right types."""
    lists = [on_host(elements) for _, elements in request.tensors]
    for (field, element), array in zip(request.fields, lists, strict=True):
        expected = (len(lists[0]) if lists[0].ndim else 1, *element.shape)
        if array.shape != expected:
            given, wanted = (TensorType(element.dtype, shape) for shape in (array.shape, expected))
            raise InvalidArgumentError(f"{field}: got {given}, expected {wanted}")
        if element.dtype == "bool" and (byte := array.view(np.uint8).max(initial=0)) > 1:
            raise InvalidArgumentError(f"{field}: got a bool whose byte is {byte}, expected 0 or 1")
    return lists


def _whole_result(
    request: Request[Any], results: dict[int, Any], positions: dict[int, Array], shards: Shards
) -> Any:
    result = gather(results, positions, request.kind, shards.count)
    return reshaped(result, request.kind, request.shape)


def _parts_of(
    request: Request[Any], shards: int
) -> tuple[dict[int, Request[Any]], dict[int, Array]]:
    """Each shard's request, and the positions in the call that its elements have."""
    lists = checked_lists(request)
    if request.method.name == "ReadRows":
        # Any shard answers for a negative row, so it goes to one that the call needs anyway.
        needed_rows = np.where(lists[0] < 0, lists[0].max(initial=0), lists[0])
        positions = positions_by_shard(needed_rows % shards)
        lists[0] = lists[0] // shards
    elif request.method.name == "ImportRows":
        positions = _import_positions(lists[0], lists[1], request.message.end_row, shards)
        lists[0] = lists[0] // shards
    else:
        positions = positions_by_shard(shard_of_keys(lists[0], shards))
    parts = {}
    for shard, chosen in positions.items():
        parts[shard] = part = part_for(request, shard, shards)
        part.reply_bytes = request.reply_bytes // max(len(lists[0]), 1) * len(chosen)
        # A message has its tensors in the order in which a table adds them.
        for tensor, whole in zip(tensors_in(part.message), lists, strict=True):
            tensor.shape[0] = len(chosen)
            part.attach(tensor, whole.take(chosen, axis=0))
        if request.method.name == "ImportRows":
            part.message.end_row = share_of(request.message.end_row, shard, shards)
    return parts, positions


def part_for(request: Request[Any], shard: int, shards: int) -> Request[Any]:
    """A copy without elements that names the shard, and whose result is for `gather`."""
    part = request.bare_copy(shard)
    part.kind = STORED
    part.message.shard.index, part.message.shard.count = shard, shards
    return part


def _import_positions(rows: Array, keys: Array, end_row: int, shards: int) -> dict[int, Array]:
    shard_of_each = shard_of_keys(keys, shards)
    if rows.min(initial=0) < 0:
        raise wrong_argument("rows", int(rows.min()), "at least 0")
    most_rows = _MOST_ROWS_IN_SHARD * shards
    if int(rows.max(initial=0)) >= most_rows:
        raise wrong_argument("rows", int(rows.max()), f"at most {most_rows - 1}")
    if not 0 <= end_row <= most_rows:
        raise wrong_argument("end_row", end_row, f"0 to {most_rows}")
    if (is_astray := rows % shards != shard_of_each).any():
        at = int(is_astray.argmax())
        raise InvalidArgumentError(
            f"rows: got {rows[at]} for a key of shard {shard_of_each[at]} of {shards}, expected a "
            f"row with that remainder; rows carry over only from a table of {shards} shards, so "
            "insert these keys, which gives them new rows"
        )
    positions = positions_by_shard(shard_of_each)
    for shard, chosen in positions.items():
        own = rows[chosen]
        if (falls := own[1:] <= own[:-1]).any():
            at = int(falls.argmax())
            raise InvalidArgumentError(
                f"rows: got {own[at + 1]} after {own[at]}, expected those of shard {shard} to rise"
            )
    # These have no keys in the call, but erased rows below `end_row`.
    return {shard: np.empty(0, np.int64) for shard in range(min(end_row, shards))} | positions
