"""The ids of a lookup, the gradients that belong to them, and the arithmetic on both."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from hashery._embeddings.lending import shared_empty
from hashery._table import Table

# A key's terms are summed in groups of this many, so that a hot key is not one long loop.
_GROUP_TERMS = 128

_Label = TypeVar("_Label")


class Bags(NamedTuple):
    """The arguments that `Table.pool` and `Table.update` share."""

    keys: torch.Tensor
    row_splits: torch.Tensor | None = None
    weights: torch.Tensor | None = None
    mode: str = "sum"
    padding_key: int | None = None

    def options(self, column: str) -> dict[str, Any]:
        return {
            "column": column,
            "weights": self.weights,
            "mode": self.mode,
            "padding_key": self.padding_key,
        }

    def splits(self) -> torch.Tensor:
        if self.row_splits is None:
            return torch.arange(len(self.keys) + 1, device=self.keys.device)
        return self.row_splits.long()

    def bag_of_each_key(self) -> torch.Tensor:
        return torch.repeat_interleave(self.splits().diff(), output_size=len(self.keys))

    def is_not_padding(self) -> torch.Tensor:
        if self.padding_key is None:
            return torch.ones(len(self.keys), dtype=torch.bool, device=self.keys.device)
        return _as_int64(self.keys) != (self.padding_key + 2**63) % 2**64 - 2**63

    def is_empty(self) -> torch.Tensor:
        """For each bag, whether it has no key but padding."""
        if self.row_splits is None:
            return ~self.is_not_padding()
        if self.padding_key is None:
            return self.row_splits.diff() == 0
        keys_before = torch.nn.functional.pad(self.is_not_padding().cumsum(0), (1, 0))
        return keys_before[self.row_splits].diff() == 0


class Terms(NamedTuple):
    """A gradient for each bag. A key's gradient is the sum of the terms in which it appears."""

    bags: Bags
    gradients: torch.Tensor


def joined(parts: Sequence[Terms]) -> Terms:
    """The terms of all the parts, in order."""
    if len(parts) == 1:
        return parts[0]
    if len({(part.bags.mode, part.bags.padding_key) for part in parts}) > 1:
        parts = [summed(part) for part in parts]
    each = [part.bags for part in parts]
    row_splits = weights = None
    if any(bags.row_splits is not None for bags in each):
        starts = itertools.accumulate((len(bags.keys) for bags in each), initial=0)
        ends = [bags.splits()[1:] + start for bags, start in zip(each, starts, strict=False)]
        row_splits = torch.cat([ends[0].new_zeros(1), *ends])
    if any(bags.weights is not None for bags in each):
        weights = torch.cat([_weights_of(bags) for bags in each])
    keys = torch.cat([bags.keys for bags in each])
    bags = each[0]._replace(keys=keys, row_splits=row_splits, weights=weights)
    return Terms(bags, torch.cat([part.gradients for part in parts]))


def summed(terms: Terms) -> Terms:
    """Each distinct key once, in rising order, with its gradient in at least float32.

    It never holds a vector for each key of each bag.
    """
    bags, gradients = terms.bags, widened(terms.gradients)
    kept = bags.is_not_padding().nonzero().flatten()
    if len(kept) == 0:
        return Terms(Bags(bags.keys[:0]), gradients[:0])
    bag_of_each = bags.bag_of_each_key()[kept]
    weights = _weights_of(bags)[kept].to(gradients.dtype)
    if bags.mode == "mean":
        weights /= bag_of_each.bincount()[bag_of_each]
    keys, places, counts = torch.unique(
        _as_int64(bags.keys)[kept],
        return_inverse=True,
        return_counts=True,
        dim=0 if bags.keys.ndim > 1 else None,
    )
    places, order = places.sort(stable=True)
    rank_in_key = torch.arange(len(kept), device=kept.device) - _starts(counts)[places]
    groups = torch.nn.functional.embedding_bag(
        bag_of_each[order],
        gradients,
        (rank_in_key % _GROUP_TERMS == 0).nonzero().flatten(),
        mode="sum",
        per_sample_weights=weights[order],
    )
    sums = torch.nn.functional.embedding_bag(
        torch.arange(len(groups), device=kept.device),
        groups,
        _starts((counts + _GROUP_TERMS - 1) // _GROUP_TERMS),
        mode="sum",
    )
    dtype = bags.keys.dtype
    return Terms(Bags(keys.view(dtype) if dtype == torch.uint64 else keys.to(dtype)), sums)


def widened(gradients: torch.Tensor) -> torch.Tensor:
    return gradients.to(torch.promote_types(gradients.dtype, torch.float32))


def packed(table: Table, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Copies in memory that the table's server reads in place. Gradients must be disabled.

    Tensors of one type share one launch.
    """
    shapes = [tensor.shape for tensor in tensors]
    types = [
        (x.dtype, x.device, tuple(shape)[1:]) for x, shape in zip(tensors, shapes, strict=True)
    ]
    copies: list[Any] = [None] * len(tensors)
    for (dtype, device, row_shape), places in places_by_label(types).items():
        lengths = [shapes[place][0] for place in places]
        whole = shared_empty(table, (sum(lengths), *row_shape), dtype, device)
        torch.cat([tensors[place] for place in places], out=whole)
        for place, copy in zip(places, whole.split_with_sizes(lengths), strict=True):
            copies[place] = copy
    return copies


def with_ends(lists: Sequence[Bags]) -> list[Bags]:
    """Makes row splits of offsets, which lack the number of keys. Equal batches share launches."""
    ended = list(lists)
    offsets: list[Any] = [bags.row_splits for bags in lists]
    for places in places_by_label([(x.shape[0], x.device) for x in offsets]).values():
        device = lists[places[0]].keys.device
        starts = torch.stack([offsets[place] for place in places]).to(device)
        ends = torch.tensor([lists[place].keys.shape[0] for place in places], device="cpu")
        rows = torch.cat([starts, ends.to(device, non_blocking=True)[:, None]], 1).unbind()
        for place, row_splits in zip(places, rows, strict=True):
            keys, _, weights, mode, padding_key = lists[place]
            ended[place] = Bags(keys, row_splits, weights, mode, padding_key)
    return ended


def places_by_label(labels: Sequence[_Label]) -> dict[_Label, Sequence[int]]:
    if labels and labels.count(labels[0]) == len(labels):
        return {labels[0]: range(len(labels))}
    places: dict[_Label, Any] = {}
    for place, label in enumerate(labels):
        places.setdefault(label, []).append(place)
    return places


def _as_int64(keys: torch.Tensor) -> torch.Tensor:
    # PyTorch has few operations on wide unsigned integers, and equality needs only the bits.
    return keys.view(torch.int64) if keys.dtype == torch.uint64 else keys.long()


def _weights_of(bags: Bags) -> torch.Tensor:
    if bags.weights is None:
        return torch.ones(len(bags.keys), dtype=torch.float32, device=bags.keys.device)
    return bags.weights


def _starts(counts: torch.Tensor) -> torch.Tensor:
    return counts.cumsum(0) - counts
