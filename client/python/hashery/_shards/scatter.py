"""Splits a call for keys or rows among the shards.

The client refuses any mistake that only some shards would notice, as far as it can tell, so that a
bad write is not left half applied.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hashery._calls import split
from hashery._calls.joining import OwnedReply, owned
from hashery._calls.request import Request, merge_finds
from hashery._errors import Error, InvalidArgumentError, wrong_argument
from hashery._protocol import CallTraits, FieldTraits
from hashery._shards import routing
from hashery._shards.gather import gather
from hashery._shards.servers import FanOut, Outcomes, Shards
from hashery._tensors.convert import Array
from hashery._tensors.cuda import on_host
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
            return gather(request, results, positions, shards.count)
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
            gather(find, {shard: next(answers[shard]) for shard in parts}, positions, shards.count)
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


def part_for(
    request: Request[Any], shard: int, shards: int, lists: Sequence[Array] = ()
) -> Request[OwnedReply]:
    """A copy with these lists, which names the shard, and whose result is for `gather`."""
    part = request.part(owned, lists).through(request.seen, shard)
    part.message.shard.index, part.message.shard.count = shard, shards
    routing.take_shares(part.message, request.message, shard, shards)
    return part


def _parts_of(
    request: Request[Any], shards: int
) -> tuple[dict[int, Request[Any]], dict[int, Array]]:
    """Each shard's request, and the positions in the call that its elements have."""
    lists, contents = checked_lists(request), request.contents()
    keys, rows = contents.get(FieldTraits.KEYS, 0), contents.get(FieldTraits.ROWS, 0)
    if request.method.route == CallTraits.BY_KEY:
        positions = routing.positions_by_shard(routing.shard_of_keys(lists[keys], shards))
    elif FieldTraits.KEYS in contents:
        positions = _import_positions(lists[rows], lists[keys], request.message.end_row, shards)
    else:
        positions = routing.positions_by_shard(routing.shard_of_rows(lists[rows], shards))
    if FieldTraits.ROWS in contents:
        lists[rows] = routing.local_rows(lists[rows], shards)
    parts = {}
    for shard, chosen in positions.items():
        parts[shard] = part_for(request, shard, shards, [x.take(chosen, axis=0) for x in lists])
        parts[shard].reply_bytes = request.reply_bytes // max(len(lists[0]), 1) * len(chosen)
    return parts, positions


def _import_positions(rows: Array, keys: Array, end_row: int, shards: int) -> dict[int, Array]:
    """Routes rows that come with their keys, and refuses a row that is not on its key's shard."""
    shard_of_each = routing.shard_of_keys(keys, shards)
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
    positions = routing.positions_by_shard(shard_of_each)
    for shard, chosen in positions.items():
        own = rows[chosen]
        if (falls := own[1:] <= own[:-1]).any():
            at = int(falls.argmax())
            raise InvalidArgumentError(
                f"rows: got {own[at + 1]} after {own[at]}, expected those of shard {shard} to rise"
            )
    # A shard that gets no keys may still get erased rows below `end_row`.
    return {shard: np.empty(0, np.int64) for shard in range(min(end_row, shards))} | positions
