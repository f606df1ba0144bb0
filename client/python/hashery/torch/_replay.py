"""Repeats a collection's lookup, and its update, with almost no Python for each table.

The kernels of a step take less time than Python needs to look at dozens of tensors one by one. So
once a kind of input has been checked and looked up, later ones of that kind only have their lists
laid end to end. Anything unusual afterwards, such as clipping, falls back to the usual objects.
"""

from __future__ import annotations

import copy
import itertools
import math
import operator
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch

from hashery._embeddings import entries
from hashery._embeddings.lending import shared_empty
from hashery._embeddings.plans import plan_for
from hashery._embeddings.rules import UpdateRule
from hashery.torch import _lookup
from hashery.torch._bags import Bags
from hashery.torch._calls import MOST_TABLES_IN_A_CALL
from hashery.torch._embedding import EmbeddingBag, even_splits
from hashery.torch._held import HeldGradients
from hashery.torch._lookup import Lookup
from hashery.torch._module import TableModule
from hashery.torch._weight import place_of

_SETTINGS = operator.attrgetter(
    "__class__", "forward", "table", "column", "padding_idx", "mode", "include_last_offset", "_lr"
)
_HOOKS = operator.attrgetter(
    "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
)
_TYPE = operator.attrgetter("dtype", "ndim", "device", "requires_grad")


def has_hooks(module: TableModule) -> bool:
    return any(_HOOKS(module))


def kind_of_call(modules: Sequence[Any], arguments: Sequence[Sequence[Any]]) -> object:
    """All that a replay depends on, but the lengths. It raises AttributeError for a wrong input."""
    weights = [module._parameters["weight"] for module in modules]
    with torch._C.DisableTorchFunctionSubclass():
        weight_types = [(id(x), x.dtype, x.requires_grad) for x in weights]
    return (
        torch.is_grad_enabled(),
        modules,
        weight_types,
        [*map(_SETTINGS, modules)],
        any(map(any, map(_HOOKS, modules))),
        [*map(len, arguments)],
        [None if x is None else _TYPE(x) for given in arguments for x in given],
    )


class _Entry(NamedTuple):
    """A lookup, without its tensors, and the places of its inputs among those of the whole call."""

    lookup: Lookup
    place: int
    ids: int
    offsets: int | None
    weights: int | None


class _Layout(NamedTuple):
    """What follows from the shapes of a call's inputs."""

    shapes: list[Any]
    # Of the keys and of the bags, for each entry.
    counts: tuple[tuple[int, ...], tuple[int, ...]]
    result_shapes: list[tuple[int, ...] | None]
    # The keys and the row splits are these parts of the inputs and the constants after them.
    parts: list[int]
    constants: list[torch.Tensor]
    keys: int
    row_splits: int
    # Whether every input has one axis.
    are_flat: bool


class Replay:
    """For one thread at a time."""

    def __init__(self, listed: list[_Entry], plan: Any, device: torch.device) -> None:
        self.entries, self.device = listed, device
        self.table = listed[0].lookup.module.table
        self.weights = [entry.lookup.weight for entry in listed]
        self.widths = [entry.lookup.module.embedding_dim for entry in listed]
        # Made by the first update. False if the tables cannot share one.
        self.update_plan: Any = None
        self._plan, self._trains = plan, listed[0].lookup.trains
        self._order = sorted(range(len(listed)), key=lambda at: listed[at].place)
        self._weighted = [entry.weights for entry in listed if entry.weights is not None]
        self._layout: _Layout | None = None

    @classmethod
    def of(
        cls, lookups: Sequence[Lookup], arguments: Sequence[Sequence[Any]], values: Sequence[Any]
    ) -> Replay | None:
        """From lookups that have given `values`. None if they have too little in common."""
        tensors = [x for given in arguments for x in given if x is not None]
        if not (
            len({(x.trains, x.dtype, x.module.table._servers.address) for x in lookups}) == 1
            and len(lookups) <= MOST_TABLES_IN_A_CALL
            and lookups[0].dtype in _lookup.RESULT_DTYPES
            and all(x.module._lr is None and x.module._has_int64_keys for x in lookups)
            # Another table may have taken the name.
            and [x.shape[-1] for x in values] == [x.module.embedding_dim for x in lookups]
            and all(x.module._key_shape == () for x in lookups)
            and all(x.dtype in (torch.int64, torch.int32, torch.float32) for x in tensors)
            and len({(x.device, x.requires_grad) for x in tensors}) == 1
        ):
            return None
        listed, start = [], 0
        for place, (lookup, given) in enumerate(zip(lookups, arguments, strict=True)):
            at = [None if x is None else start + i for i, x in enumerate((*given, None, None))]
            listed.append(_Entry(lookup, place, start, at[1], at[2]))
            start += len(given)
        # Gradients of one width are then neighbours, and one launch lays them end to end.
        listed.sort(key=lambda entry: entry.lookup.module.embedding_dim)
        calls = [_lookup.pool_arguments(entry.lookup) for entry in listed]
        plan = plan_for("PoolMany", [_in_int64(entries.lookup(*x[:3], **x[3])) for x in calls])
        listed = [entry._replace(lookup=_without_tensors(entry.lookup)) for entry in listed]
        return None if plan is None else cls(listed, plan, tensors[0].device)

    def run(self, arguments: Sequence[Sequence[Any]]) -> list[torch.Tensor] | None:
        """None if the call must go the usual way."""
        inputs = [x for given in arguments for x in given]
        shapes = [None if x is None else x.shape for x in inputs]
        layout = self._layout
        if layout is None or shapes != layout.shapes:
            if any(x.weights and shapes[x.weights] != shapes[x.ids] for x in self.entries):
                return None
            layout = self._layout_for(shapes)
            if min(layout.counts[1]) < 0:
                return None
            self._layout = layout
        for weight in self.weights if self._trains else ():
            weight.expect_more_gradients()
        inputs += layout.constants
        if not layout.are_flat:
            inputs = [x if x is None or x.ndim == 1 else x.reshape(-1) for x in inputs]
        keys = self._pack(inputs, layout.parts, layout.keys + layout.row_splits, torch.int64)
        row_splits = weights = None
        if layout.row_splits:
            keys, row_splits = keys.split_with_sizes((layout.keys, layout.row_splits))
        if self._weighted:
            count = sum([inputs[at].numel() for at in self._weighted])
            weights = self._pack(inputs, self._weighted, count, torch.float32)
        lists = keys, row_splits, weights
        if (values := self._plan.run((*lists, None), layout.counts)) is None:
            return None
        if any(layout.result_shapes):
            values = [*map(_lookup.shaped, values, layout.result_shapes)]
        if self._trains:
            values = _lookup.Recorded.apply(Batch(self, layout, lists), values, *self.weights)
        return [values[at] for at in self._order]

    def _pack(self, inputs: Sequence[Any], parts: list[int], count: int, dtype: Any) -> Any:
        lists = [*map(inputs.__getitem__, parts)]
        return torch.cat(lists, out=shared_empty(self.table, (count,), dtype, self.device))

    def _layout_for(self, shapes: list[Any]) -> _Layout:
        key_counts = [math.prod(shapes[entry.ids]) for entry in self.entries]
        on_host = torch.tensor(key_counts, device="cpu")
        constants = [*on_host.to(self.device, non_blocking=True).split(1)]
        parts = [entry.ids for entry in self.entries]
        bag_counts, row_splits = [], 0
        result_shapes: list[tuple[int, ...] | None] = [None] * len(self.entries)
        for at, (lookup, _, ids, offsets, _) in enumerate(self.entries):
            shape = shapes[ids]
            if not isinstance(lookup.module, EmbeddingBag):
                bag_counts.append(key_counts[at])
                result_shapes[at] = None if len(shape) == 1 else (*shape, self.widths[at])
                continue
            if offsets is None:
                bag_counts.append(shape[0])
                parts.append(len(shapes) + len(constants))
                constants.append(even_splits(shape[0], shape[1], self.device))
            else:
                bag_counts.append(shapes[offsets][0] - (not lookup.lacks_end))
                parts += [offsets, len(shapes) + at] if lookup.lacks_end else [offsets]
            row_splits += bag_counts[-1] + 1
        counts = tuple(key_counts), tuple(bag_counts)
        are_flat = all(shape is None or len(shape) == 1 for shape in shapes)
        return _Layout(
            shapes, counts, result_shapes, parts, constants, sum(key_counts), row_splits, are_flat
        )


class Batch:
    """The lists of one replayed lookup, for as long as autograd may need them."""

    def __init__(self, replay: Replay, layout: _Layout, lists: tuple[Any, Any, Any]) -> None:
        self.replay, self.layout, self.lists = replay, layout, lists

    @cached_property
    def lookups(self) -> list[Lookup]:
        """As the usual way would have made them."""
        lookups, starts = [], [0, 0, 0]
        for entry, keys, bags in zip(self.replay.entries, *self.layout.counts, strict=True):
            lookup = copy.copy(entry.lookup)
            is_bag, own = isinstance(lookup.module, EmbeddingBag), []
            lengths = keys, bags + 1 if is_bag else None, None if entry.weights is None else keys
            for at, length in enumerate(lengths):
                own.append(None if length is None else self.lists[at].narrow(0, starts[at], length))
                starts[at] += length or 0
            lookup.bags = Bags(own[0], own[1], own[2], *lookup.bags[3:])
            lookups.append(lookup)
        return lookups

    def backward(self, context: Any, gradients: Sequence[Any]) -> tuple[Any, ...]:
        replay = self.replay
        if (
            any(x is None for x in gradients)
            or any(weight.ranks for weight in replay.weights)
            or not _lookup.all_accumulate(context)
        ):
            return _lookup.Lookups(self.lookups).backward(context, gradients)
        if any(self.layout.result_shapes):
            gradients = [x.reshape(-1, x.shape[-1]) for x in gradients]
        held = PackedGradients(self, gradients)
        for place, weight in enumerate(replay.weights):
            weight.record(held, place)
        return (None,) * (2 + len(gradients))


class PackedGradients(HeldGradients):
    """Those of all of a batch's tables, whose copies lie end to end."""

    def __init__(self, batch: Batch, gradients: Sequence[torch.Tensor]) -> None:
        self.batch = batch
        super().__init__(batch.replay.table, gradients, batch.lists)

    def apply(self, rule: UpdateRule, gradient_scale: float) -> bool:
        replay = self.batch.replay
        if replay.update_plan is None:
            replay.update_plan = self._plan(rule) or False
        if not replay.update_plan:
            return False
        packs, counts = (
            (*self.batch.lists, self._unchanged() or self._pack),
            self.batch.layout.counts,
        )
        if replay.update_plan.run(packs, counts, (rule, gradient_scale)) is None:
            replay.update_plan = None
            return False
        return True

    def _bags(self, place: int) -> Bags:
        return self.batch.lookups[place].bags

    def _copy(self, gradients: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        replay, counts = self.batch.replay, self.batch.layout.counts[1]
        size = sum(map(operator.mul, counts, replay.widths))
        self._pack = shared_empty(replay.table, (size,), gradients[0].dtype, replay.device)
        first, start = 0, self._pack.storage_offset()
        for width, alike in itertools.groupby(replay.widths):
            end = first + len([*alike])
            bags = sum(counts[first:end])
            target = self._pack.as_strided((bags, width), (width, 1), start)
            torch.cat(gradients[first:end], out=target)
            first, start = end, start + bags * width
        return [self._pack]

    def _copies(self) -> Sequence[torch.Tensor]:
        counts, widths = self.batch.layout.counts[1], self.batch.replay.widths
        each = self._pack.split_with_sizes([*map(operator.mul, counts, widths)])
        return [
            x.view(shape) for x, shape in zip(each, zip(counts, widths, strict=True), strict=True)
        ]

    def _plan(self, rule: UpdateRule) -> Any:
        modules = [lookup.module for lookup in self.batch.lookups]
        if len({place_of(module.table) for module in modules}) < len(modules):
            return None
        terms = map(self.terms_to_read, range(self.tables))
        updates = [
            entries.update(
                x.table,
                bags.keys,
                values,
                rule,
                row_splits=bags.row_splits,
                **bags.options(x.column),
            )
            for x, (bags, values) in zip(modules, terms, strict=True)
        ]
        return plan_for("UpdateMany", updates)


def _in_int64(entry: entries.Entry) -> entries.Entry:
    keys, splits, weights, _ = entry.lists
    return entry._replace(lists=(keys, None if splits is None else splits.long(), weights, None))


def _without_tensors(lookup: Lookup) -> Lookup:
    bare = copy.copy(lookup)
    bare.bags = Bags(None, None, None, *lookup.bags[3:])
    return bare
