"""Tables under DistributedDataParallel.

At the end of `backward()` every rank gets all ranks' terms, in rank order and divided by their
number. So clipping and a GradScaler decide alike everywhere. In `step()` the first rank sends the
update while the others wait, so that no lookup races with it.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as distributed
from torch.nn.parallel.distributed import DistributedDataParallel, _find_tensors

from hashery._errors import AbortedError, FailedPreconditionError
from hashery.torch._bags import Bags, Terms, joined, widened
from hashery.torch._eager import call_eagerly
from hashery.torch._gradient import Gradient
from hashery.torch._weight import TableWeight

# Each tensor starts at a multiple of this in the bytes that ranks exchange.
_ALIGNMENT = 8

_RANKS: weakref.WeakKeyDictionary[DistributedDataParallel, Ranks] = weakref.WeakKeyDictionary()


class Ranks:
    """The tables of one DistributedDataParallel, and its process group."""

    def __init__(self, group: Any, weights: Sequence[TableWeight]) -> None:
        self._group, self._weights = group, weights
        self._device = torch.device("cpu")
        # Whether the ranks have yet to see that they all have the same tables.
        self.must_meet = True
        self._averages = self._is_queued = False

    def begin_forward(self, model: DistributedDataParallel) -> None:
        if not torch.is_grad_enabled():
            return
        if model._join_config.enable:
            raise FailedPreconditionError(
                "tables cannot train under join(); give every rank the same number of batches"
            )
        self._device = model.device
        self._averages, self._is_queued = model.require_backward_grad_sync, False
        if self.must_meet:
            self._meet()

    def average_after_backward(self, *_: object) -> None:
        """To be called during `backward()`."""
        if self._averages and not self._is_queued:
            self._is_queued = True
            torch.autograd.Variable._execution_engine.queue_callback(
                lambda: call_eagerly(self._average)
            )

    def apply_once(self, apply: Callable[[], None]) -> None:
        """Runs `apply` on the first rank, while the others wait. All raise if it fails."""
        self._sum(0)
        failure: Exception | None = None
        if distributed.get_rank(self._group) == 0:
            try:
                apply()
            except Exception as error:
                failure = error
        if self._sum(failure is not None):
            cause = self._gather_objects(str(failure))[0]
            raise failure or AbortedError(f"the first rank could not update the tables: {cause}")

    def _meet(self) -> None:
        # A rank that loads late would replace the table, and the ids that others have inserted.
        self._sum(0)
        for ids in self._gather_objects(own := [x.table.describe().id for x in self._weights]):
            for weight, theirs, ours in zip(self._weights, ids, own, strict=True):
                if theirs != ours:
                    raise FailedPreconditionError(
                        f"another rank has another table in place of {weight.table.name!r}; "
                        "connect all ranks to the same server or list of shards, with one name"
                    )
        self.must_meet = False

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def _average(self) -> None:
        self._is_queued = False
        own = [None if x.gradient is None else x.gradient.take_unaveraged() for x in self._weights]
        by_rank = self._gather_terms(own)
        for weight, *of_ranks in zip(self._weights, *by_rank, strict=True):
            if parts := [terms for terms in of_ranks if terms is not None]:
                bags, gradients = joined(parts)
                if weight.gradient is None:
                    weight.gradient = Gradient(self._device)
                weight.gradient.device = self._device
                weight.gradient.add_averaged(Terms(bags, widened(gradients) / len(by_rank)))

    def _gather_terms(self, own: Sequence[Terms | None]) -> list[list[Terms | None]]:
        """Two exchanges, however many tables there are: of the shapes, and of all the bytes."""
        tensors = [x for terms in own if terms for x in _tensors_of(terms) if x is not None]
        chunks = [x.to(self._device).reshape(-1).view(torch.uint8) for x in tensors]
        chunks = [torch.nn.functional.pad(x, (0, -len(x) % _ALIGNMENT)) for x in chunks]
        size = sum(map(len, chunks))
        forms, sizes = zip(*self._gather_objects(([*map(_form_of, own)], size)), strict=True)
        filler = torch.empty(max(*sizes, _ALIGNMENT) - size, dtype=torch.uint8, device=self._device)
        sent = torch.cat([*chunks, filler])
        received = [torch.empty_like(sent) for _ in sizes]
        distributed.all_gather(received, sent, group=self._group)
        return [list(_read_terms(*pair)) for pair in zip(forms, received, strict=True)]

    def _gather_objects(self, own: object) -> list[Any]:
        gathered: list[Any] = [None] * distributed.get_world_size(self._group)
        # NCCL sends objects through the current device.
        with torch.cuda.device(self._device) if self._device.type == "cuda" else nullcontext():
            distributed.all_gather_object(gathered, own, group=self._group)
        return gathered

    def _sum(self, own: int) -> int:
        """It returns only once every rank has called it."""
        total = torch.tensor([int(own)], device=self._device)
        distributed.all_reduce(total, group=self._group)
        return int(total)


def note_load(weight: torch.nn.Parameter) -> None:
    if isinstance(weight, TableWeight) and (ranks := weight.current_ranks()) is not None:
        ranks.must_meet = True


def attach(model: DistributedDataParallel, modules: dict[str, torch.nn.Module]) -> None:
    """Takes the modules with tables by their names, while `model` is being made."""
    weights = {}
    for name, module in modules.items():
        if isinstance(module.weight, TableWeight):
            weights[id(module.weight)] = module.weight
        else:
            # A module with `lr=` updates by itself, and in eval() gives its parameter no gradient.
            model.parameters_to_ignore.add(f"{name}.weight")
    if weights:
        ranks = _RANKS[model] = Ranks(model.process_group, list(weights.values()))
        for weight in weights.values():
            weight.ranks = weakref.ref(ranks)
        model.register_forward_pre_hook(_before_forward)
        model.register_forward_hook(_after_forward)


def _before_forward(model: DistributedDataParallel, inputs: object) -> None:
    call_eagerly(lambda: _ranks_of(model).begin_forward(model))


def _after_forward(model: DistributedDataParallel, inputs: object, outputs: object) -> None:
    call_eagerly(_watch, model, outputs)


def _watch(model: DistributedDataParallel, outputs: object) -> None:
    """A rank that has used no table must take part too."""
    for output in _find_tensors(outputs):
        if output.grad_fn is not None:
            output.register_hook(_ranks_of(model).average_after_backward)


def _ranks_of(model: DistributedDataParallel) -> Ranks:
    if model not in _RANKS:
        raise FailedPreconditionError(
            "a DistributedDataParallel with tables cannot be unpickled; wrap its module anew"
        )
    return _RANKS[model]


def _tensors_of(terms: Terms) -> tuple[torch.Tensor | None, ...]:
    return terms.bags.keys, terms.bags.row_splits, terms.bags.weights, terms.gradients


def _form_of(terms: Terms | None) -> Any:
    if terms is None:
        return None
    types = [None if x is None else (x.dtype, tuple(x.shape)) for x in _tensors_of(terms)]
    return types, terms.bags.mode, terms.bags.padding_key


def _read_terms(forms: Sequence[Any], data: torch.Tensor) -> Iterator[Terms | None]:
    start = 0

    def read(dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
        nonlocal start
        size = math.prod(shape) * dtype.itemsize
        tensor = data[start : start + size].view(dtype).view(shape)
        start += size + -size % _ALIGNMENT
        return tensor

    for form in forms:
        if form is None:
            yield None
        else:
            types, mode, padding_key = form
            keys, row_splits, weights, gradients = (kind and read(*kind) for kind in types)
            yield Terms(Bags(keys, row_splits, weights, mode, padding_key), gradients)
