"""Divides lookups and updates of embeddings among the shards.

An update gives one server's bits, since each key's sum has only that key's terms. A bag is summed
in parts, one on each shard, which are added here in the order of the shards.
tests/golden/client-rules.txt has the cases that the C++ client shares.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from hashery._calls.bags import checked_splits
from hashery._calls.joining import OwnedReply
from hashery._calls.request import Request
from hashery._embeddings.entries import WEIGHT
from hashery._errors import FailedPreconditionError, InvalidArgumentError
from hashery._protocol import DTYPES, POOL_MODES
from hashery._shards import routing
from hashery._shards.gather import gather
from hashery._shards.scatter import (
    Division,
    at_positions,
    by_element,
    checked_lists,
    on_gpu,
    part_for,
    stays_on_gpu,
)
from hashery._tensors.convert import Array, from_storage, rounded_storage
from hashery._tensors.cuda import GpuArray, on_host
from hashery._tensors.kind import LibraryKind
from hashery._tensors.libraries import kind_of
from hashery._tensors.tensor import TensorType, size_of

_NO_KEYS = np.empty(0, np.int64)


def divide_pool(request: Request[Any], shards: int) -> Division:
    if not request.has_bags:
        return by_element(request, shards)
    assert request.result_type is not None
    bags, (dtype, shape) = _Bags(request, shards), request.result_type
    parts, bags_of = {}, {}
    for shard, chosen in bags.positions.items():
        parts[shard], bags_of[shard] = bags.part(shard, chosen)
        parts[shard].message.result_dtype = DTYPES["float32"]
        parts[shard].reply_bytes = len(bags_of[shard]) * size_of(TensorType("float32", shape))

    def join(replies: Mapping[int, OwnedReply]) -> object:
        first = next(iter(replies.values()))
        sums = [(bags_of[shard], on_host(replies[shard].lists[0])) for shard in sorted(replies)]
        values = added_up(sums, bags.counts, is_mean=bags.is_mean)
        first.message.values.dtype = DTYPES[dtype]
        whole = [rounded_storage(values, dtype)]
        with request.kind.current():
            return request.read(OwnedReply(first.message, request.kind, first.slots, whole))

    return Division(parts, join)


def divide_update(request: Request[Any], shards: int) -> Division:
    """Every shard gets a part, with or without keys, so that all count the same steps."""
    no_keys = dict.fromkeys(range(shards), _NO_KEYS)
    if not request.has_bags:
        if stays_on_gpu(request, shards) and _is_surely_finite(request):
            return on_gpu(request, shards, asks_all=True)
        lists = checked_lists(request)
        counted = _counted(request, lists[0])
        _require_finite(request, lists, {"weights": counted, "gradients": counted})
        positions = routing.positions_by_shard(routing.shard_of_keys(lists[0], shards))
        return at_positions(request, shards, lists, no_keys | positions)
    bags = _Bags(request, shards)
    used = {"weights": bags.counted, "gradients": np.flatnonzero(bags.counts)}
    _require_finite(request, bags.lists.values(), used)
    parts = {}
    for shard, chosen in (no_keys | bags.positions).items():
        part = parts[shard] = bags.part(shard, chosen)[0]
        if bags.is_mean:
            weights = np.float32(1) / bags.counts[bags.bag_of_key[chosen]].astype(np.float32)
            part.add_list(part.message.weights, "weights", weights, WEIGHT)
    return Division(parts, lambda replies: gather(request, replies, None, shards))


def added_up(sums: list[tuple[Array, Array]], counts: Array, *, is_mean: bool) -> Array:
    """`sums` has each shard's bags and its sums of them. `counts` has the keys in each bag."""
    shape = sums[0][1].shape[1:]
    if any(values.shape[1:] != shape for _, values in sums):
        raise FailedPreconditionError(
            "the shards answered with different shapes for a column, which has changed on only "
            "some of them"
        )
    total = np.zeros((len(counts), *shape), np.float32)
    with np.errstate(all="ignore"):
        for bags, values in sums:
            total[slice(None) if len(bags) == len(total) else bags] += values
        if is_mean:
            total /= counts.clip(1).astype(np.float32).reshape(-1, *[1] * len(shape))
    return total


class _Bags:
    """A request's lists on the host, and where each key that is not padding belongs."""

    def __init__(self, request: Request[Any], shards: int) -> None:
        self._request, self._shards = request, shards
        splits = checked_splits(request)
        self.is_mean = request.message.mode == POOL_MODES["mean"]
        self.lists = {name: on_host(elements) for name, elements in request.lists().items()}
        self.bag_of_key = np.repeat(np.arange(len(splits) - 1), np.diff(splits))
        keys = self.lists["keys"]
        kept = self.counted = _counted(request, keys)
        self.counts = np.bincount(self.bag_of_key[kept], minlength=len(splits) - 1)
        by_shard = routing.positions_by_shard(routing.shard_of_keys(keys[kept], shards))
        self.positions = {shard: kept[chosen] for shard, chosen in by_shard.items()}

    def part(self, shard: int, chosen: Array) -> tuple[Request[Any], Array]:
        """A request for sums over the keys at these positions, and the bags that they are in."""
        bag_of_key = self.bag_of_key[chosen]
        starts = np.flatnonzero(np.diff(bag_of_key, prepend=-1))
        bags = bag_of_key[starts]
        lists = [
            np.append(starts, len(chosen)).astype(whole.dtype)
            if name == "row_splits"
            else whole.take(bags if name == "gradients" else chosen, axis=0)
            for name, whole in self.lists.items()
        ]
        part = part_for(self._request, shard, self._shards, lists)
        part.message.mode = POOL_MODES["sum"]
        return part, bags


def _counted(request: Request[Any], keys: Array) -> Array:
    """The positions of the keys that are not padding."""
    if not request.message.HasField("padding_key"):
        return np.arange(len(keys))
    padding = np.frombuffer(request.message.padding_key.data, keys.dtype)
    return np.flatnonzero((keys.reshape(len(keys), len(padding)) != padding).any(axis=1))


def _is_surely_finite(request: Request[Any]) -> bool:
    """Asks the tensors' libraries, on the GPU. In doubt the host decides, and names the fault."""
    for name, elements in request.lists().items():
        if name in ("weights", "gradients"):
            assert isinstance(elements, GpuArray)
            kind = kind_of(elements.owner)
            if not (isinstance(kind, LibraryKind) and kind.is_finite(elements.owner)):
                return False
    return True


def _require_finite(
    request: Request[Any], lists: Iterable[Array], used: Mapping[str, Array]
) -> None:
    """As on a server, only the weights and the gradients at the positions in `used` count."""
    for (field, element), array in zip(request.fields, lists, strict=True):
        if field in used:
            is_finite = np.isfinite(from_storage(array, element.dtype))
            if not (is_finite.all() or is_finite[used[field]].all()):
                raise InvalidArgumentError(
                    f'table "{request.message.name}": {field}: got NaN or infinity, expected '
                    "finite numbers"
                )
