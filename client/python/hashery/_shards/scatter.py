"""Splits a call for keys or rows among the shards.

The client refuses any mistake that only some shards would notice, as far as it can tell, so that a
bad write is not left half applied.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from hashery._calls import split
from hashery._calls.joining import OwnedReply, owned
from hashery._calls.request import Request, merge
from hashery._errors import Error, InvalidArgumentError, wrong_argument
from hashery._protocol import CallTraits, FieldTraits
from hashery._shards import routing
from hashery._shards.gather import gather
from hashery._shards.gpu_routing import GpuRouting, can_route
from hashery._shards.servers import FanOut, Outcomes, Shards
from hashery._tensors.convert import Array
from hashery._tensors.cuda import Elements, GpuArray, on_host
from hashery._tensors.tensor import TensorType
from hashery._threads import in_pieces

# The limit of any one table on a server.
_MOST_ROWS_IN_SHARD = 2**31 - 2**28


class Division(NamedTuple):
    """A call to one table as a request for each of some shards, and the way to its result."""

    parts: dict[int, Request[Any]]
    join: Callable[[Mapping[int, OwnedReply]], Any]


# From a request and the number of shards.
Divide: TypeAlias = Callable[[Request[Any], int], Division]


def scatter(shards: Shards, request: Request[Any], divide: Divide) -> FanOut:
    return _fan_out(shards, request, *divide(request, shards.count))


def scatter_entries(shards: Shards, request: Request[Any], divide: Divide) -> FanOut:
    """For a call to many tables. Each shard gets one call, with the entries that concern it."""
    divisions = [divide(entry, shards.count) for entry in request.entries]
    entries: dict[int, list[Request[Any]]] = {} if divisions else {0: []}
    for division in divisions:
        for shard, part in division.parts.items():
            entries.setdefault(shard, []).append(part)

    def join(results: Mapping[int, Any]) -> object:
        answers = {shard: iter(replies) for shard, replies in results.items()}
        return [x.join({shard: next(answers[shard]) for shard in x.parts}) for x in divisions]

    parts = {shard: merge(request.method.name, entries[shard]) for shard in sorted(entries)}
    return _fan_out(shards, request, parts, join)


def _fan_out(
    shards: Shards,
    request: Request[Any],
    parts: dict[int, Request[Any]],
    join_results: Callable[[Mapping[int, Any]], object],
) -> FanOut:
    is_write = request.is_write
    for shard, part in parts.items():
        with shards.blaming(shard) as channel:
            split.require_sendable(part, channel.transports.max_message_bytes)

    def join(outcomes: Outcomes) -> object:
        results = shards.results(outcomes, is_write=is_write)
        try:
            return join_results(results)
        except Error as error:
            if is_write:
                error.shards_applied = tuple(sorted(results))
            raise

    return FanOut(parts, join, is_write)


def checked_lists(request: Request[Any]) -> list[Array]:
    """The request's tensors on the host, if they are lists of one length and of the right types."""
    _check_shapes(request)
    lists = [on_host(elements) for _, elements in request.tensors]
    for (field, element), array in zip(request.fields, lists, strict=True):
        if element.dtype == "bool" and (byte := array.view(np.uint8).max(initial=0)) > 1:
            raise InvalidArgumentError(f"{field}: got a bool whose byte is {byte}, expected 0 or 1")
    return lists


def _check_shapes(request: Request[Any]) -> None:
    length = math.prod(request.tensors[0][1].shape[:1])
    for (field, element), (_, array) in zip(request.fields, request.tensors, strict=True):
        if array.shape != (expected := (length, *element.shape)):
            given, wanted = (TensorType(element.dtype, shape) for shape in (array.shape, expected))
            raise InvalidArgumentError(f"{field}: got {given}, expected {wanted}")


def part_for(
    request: Request[Any], shard: int, shards: int, lists: Sequence[Elements] = ()
) -> Request[OwnedReply]:
    """A copy with these lists, which names the shard, and whose result is for `gather`."""
    part = request.part(owned, lists).through(request.seen, shard)
    part.message.shard.index, part.message.shard.count = shard, shards
    routing.take_shares(part.message, request.message, shard, shards)
    return part


def by_element(request: Request[Any], shards: int) -> Division:
    """Each element goes to the shard of its key or its row."""
    if stays_on_gpu(request, shards):
        return on_gpu(request, shards)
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
    return at_positions(request, shards, lists, positions)


def at_positions(
    request: Request[Any], shards: int, lists: Sequence[Array], positions: Mapping[int, Array]
) -> Division:
    """`positions` has the places in the lists of each shard's elements, in order."""
    # Otherwise each `take` would make such a copy.
    lists = [np.ascontiguousarray(x) for x in lists]
    parts: dict[int, Request[Any]] = {}
    for shard, chosen in positions.items():
        parts[shard] = part_for(request, shard, shards, [_taken(x, chosen) for x in lists])
        parts[shard].reply_bytes = request.reply_bytes // max(len(lists[0]), 1) * len(chosen)
    return Division(parts, lambda replies: gather(request, replies, positions, shards))


def _taken(whole: Array, positions: Array) -> Array:
    part = np.empty((len(positions), *whole.shape[1:]), whole.dtype)
    # In the mode that checks the positions, NumPy would write to a copy of `out` first.
    in_pieces(lambda at: whole.take(positions[at], 0, part[at], "clip"), len(part), part.nbytes)
    return part


def stays_on_gpu(request: Request[Any], shards: int) -> bool:
    """Rows are routed on the host, and bools checked there."""
    return (
        request.method.route == CallTraits.BY_KEY
        and can_route(request, shards)
        and all(element.dtype != "bool" for _, element in request.fields)
    )


def on_gpu(request: Request[Any], shards: int, *, asks_all: bool = False) -> Division:
    """With `asks_all`, a shard without keys gets a part too."""
    _check_shapes(request)
    wholes = [cast(GpuArray, elements) for _, elements in request.tensors]
    keys = wholes[request.contents()[FieldTraits.KEYS]]
    order = GpuRouting(request.kind, keys, shards)
    lists = [
        order.split(x, kind.dtype) for x, (_, kind) in zip(wholes, request.fields, strict=True)
    ]
    parts: dict[int, Request[Any]] = {}
    for shard in range(shards) if asks_all else order.lengths:
        part = parts[shard] = part_for(request, shard, shards, [x[shard] for x in lists])
        part.reply_bytes = request.reply_bytes // keys.shape[0] * order.lengths.get(shard, 0)
        part.kind, part.is_on_gpu, part.is_joined_on_gpu = request.kind, True, True
    return Division(parts, lambda replies: gather(request, replies, order, shards))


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
