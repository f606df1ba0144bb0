"""Puts the shards' replies to a call back into the caller's order and tensor library."""

from collections.abc import Mapping, Sequence

import numpy as np

from hashery._calls.joining import OwnedReply, add_counts, in_common, outline
from hashery._calls.reply import Result, dtype_of
from hashery._calls.request import Request
from hashery._errors import FailedPreconditionError
from hashery._protocol import FieldTraits
from hashery._shards.gpu_routing import GpuRouting
from hashery._shards.routing import global_rows
from hashery._tensors.convert import Array
from hashery._tensors.cuda import Elements, on_host
from hashery._threads import in_pieces


def gather(
    request: Request[Result],
    replies: Mapping[int, OwnedReply],
    positions: Mapping[int, Array] | GpuRouting | None,
    shards: int,
) -> Result:
    """`positions` has the places in the call of each shard's elements. A scan's page needs none."""
    first, *others = replies.values()
    if _differ(first, others):
        kept = in_common([reply.slots for reply in replies.values()])
        for reply, indexes in zip(replies.values(), kept, strict=True):
            reply.keep(indexes)
        if _differ(first, others):
            raise FailedPreconditionError(
                "the shards answered with different types for a column, which has changed on "
                "only some of them; a write was applied all the same"
            )
    for other in others:
        add_counts(first.message, other.message)
    lists: list[Elements] = []
    with request.kind.current():
        for index, (tensor, traits, _) in enumerate(first.slots):
            order = None if traits.layout == FieldTraits.OWN_LIST else positions
            holds_rows = traits.content == FieldTraits.ROWS
            given = {shard: reply.lists[index] for shard, reply in replies.items()}
            if isinstance(order, GpuRouting):
                lists.append(order.join(given, dtype_of(tensor), holds_rows=holds_rows))
                continue
            parts = {shard: on_host(part) for shard, part in given.items()}
            lists.append(_join(parts, order, shards if holds_rows else None))
        return request.read(OwnedReply(first.message, request.kind, first.slots, lists))


def _differ(first: OwnedReply, others: Sequence[OwnedReply]) -> bool:
    return any(outline(other.slots) != outline(first.slots) for other in others)


def _join(
    parts: Mapping[int, Array], positions: Mapping[int, Array] | None, shards: int | None
) -> Array:
    """Without `positions`, the lists follow each other in the order of their shards.

    With `shards` they hold rows, which are made global.
    """

    def elements(shard: int, at: slice = slice(None)) -> Array:
        return parts[shard][at] if shards is None else global_rows(parts[shard][at], shard, shards)

    if len(parts) == 1:
        return elements(next(iter(parts)))
    if positions is None:
        return np.concatenate([elements(shard) for shard in sorted(parts)])
    first = next(iter(parts.values()))
    whole = np.empty((sum(map(len, positions.values())), *first.shape[1:]), first.dtype)

    def fill(piece: slice) -> None:
        # Each thread has its own range of the whole, so that no two write to one cache line.
        for shard in parts:
            at = slice(*positions[shard].searchsorted((piece.start, piece.stop)))
            _as_records(whole)[positions[shard][at]] = _as_records(elements(shard, at))

    in_pieces(fill, len(whole), whole.nbytes)
    return whole


def _as_records(values: Array) -> Array:
    """A view with one item for each row, which NumPy scatters faster than rows of numbers."""
    if values.ndim == 1 or not values.size:
        return values
    return values.reshape(len(values), -1).view(f"V{values[0].nbytes}")[:, 0]
