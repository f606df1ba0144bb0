"""One call to the server, and one node of autograd, for any number of lookups."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from hashery._errors import FailedPreconditionError
from hashery.torch import _fused
from hashery.torch._bags import Bags, Terms, packed, with_ends
from hashery.torch._calls import pool_all
from hashery.torch._eager import call_eagerly
from hashery.torch._held import LookupGradients
from hashery.torch._weight import TableWeight

if TYPE_CHECKING:
    from hashery.torch._module import TableModule

RESULT_DTYPES = {torch.float32: "float32", torch.float16: "float16", torch.bfloat16: "bfloat16"}
# The gradient of per_sample_weights needs the keys' vectors, which are read this many at a time.
_PAGE_KEYS = 2**16


class Lookup:
    """A module's checked input. `shape` is the result's, if that is not [bags, width].

    With `lacks_end`, the row splits are offsets, which leave out the number of keys.
    """

    __slots__ = ("bags", "dtype", "lacks_end", "module", "rate", "shape", "trains", "weight")

    def __init__(
        self,
        module: TableModule,
        bags: Bags,
        shape: tuple[int, ...] | None = None,
        *,
        lacks_end: bool = False,
    ) -> None:
        self.module, self.bags, self.shape, self.lacks_end = module, bags, shape, lacks_end
        self.weight = module._parameters["weight"]
        self.trains = False
        self.dtype = module._column_dtype
        # Set where `backward()` itself updates.
        self.rate: _fused.RateCheck | None = None


def refuse_tracing() -> None:
    if torch.jit.is_tracing():
        raise FailedPreconditionError(
            "a trace would keep these ids' vectors as constants; trace the rest of the model, and "
            "give it the looked-up vectors as inputs"
        )


def look_up(lookups: Sequence[Lookup]) -> list[torch.Tensor]:
    refuse_tracing()
    wants_gradients = torch.is_grad_enabled()
    # Otherwise each of a weight's attributes would be read through Python.
    with torch._C.DisableTorchFunctionSubclass():
        for lookup in lookups:
            lookup.trains = wants_gradients and lookup.weight.requires_grad
            if lookup.module._lr is None:
                if type(lookup.weight) is not TableWeight:
                    raise FailedPreconditionError(
                        "a tensor cannot stand in for a table's weight; leave that out of the "
                        "parameters of functional_call, or pass the vectors as an input"
                    )
                lookup.dtype = lookup.weight.dtype
                if lookup.trains:
                    lookup.weight.expect_more_gradients()
            elif lookup.trains and lookup.module.training:
                lookup.rate = _fused.RateCheck(lookup.module, lookup.bags.keys.device)
            else:
                lookup.trains = False
    learned = {
        place: weights
        for place, lookup in enumerate(lookups)
        if wants_gradients and (weights := lookup.bags.weights) is not None
        if weights.requires_grad
    }
    recorded = [place for place, lookup in enumerate(lookups) if lookup.trains or place in learned]
    chosen = [lookups[place] for place in recorded]
    open_ended = [lookup for lookup in lookups if lookup.lacks_end]
    for lookup, bags in zip(open_ended, with_ends([x.bags for x in open_ended]), strict=True):
        lookup.bags = bags
    if chosen:
        with torch.no_grad():
            _copy_inputs(chosen)
    values = _fetch(lookups)
    if chosen:
        outputs = Recorded.apply(
            Lookups(chosen, [at for at, place in enumerate(recorded) if place in learned]),
            [values[place] for place in recorded],
            *[lookup.weight for lookup in chosen],
            *learned.values(),
        )
        for place, output in zip(recorded, outputs, strict=True):
            values[place] = output
    return [
        value if value.dtype is lookup.dtype else value.to(lookup.dtype)
        for lookup, value in zip(lookups, values, strict=True)
    ]


def _copy_inputs(lookups: Sequence[Lookup]) -> None:
    """Callers may fill their tensors with the next batch before the step."""
    given = [tensor for lookup in lookups for tensor in lookup.bags[:3] if tensor is not None]
    copies = iter(packed(lookups[0].module.table, given))
    for lookup in lookups:
        _, row_splits, weights, mode, padding_key = lookup.bags
        lookup.bags = Bags(
            next(copies),
            None if row_splits is None else next(copies),
            None if weights is None else next(copies),
            mode,
            padding_key,
        )


def pool_arguments(lookup: Lookup) -> tuple[Any, ...]:
    module, bags = lookup.module, lookup.bags
    options = bags.options(module.column)
    options["insert"], options["allow_split"] = lookup.trains, True
    options["dtype"] = RESULT_DTYPES.get(lookup.dtype, "float32")
    return module.table, bags.keys, bags.row_splits, options


def shaped(value: torch.Tensor, shape: tuple[int, ...] | None) -> torch.Tensor:
    # Autograd refuses changes in place to a view that a Function returns, and `data` is none.
    return value if shape is None else value.view(shape).data


def _fetch(lookups: Sequence[Lookup]) -> list[torch.Tensor]:
    are_pooled = [lookup.module._column_dtype is not torch.float64 for lookup in lookups]
    pooled = iter(pool_all([*map(pool_arguments, itertools.compress(lookups, are_pooled))]))
    values = [
        next(pooled) if is_pooled else _fused.find_float64(x.module, x.bags.keys, insert=x.trains)
        for x, is_pooled in zip(lookups, are_pooled, strict=True)
    ]
    return [shaped(value, lookup.shape) for lookup, value in zip(lookups, values, strict=True)]


class Recorded(torch.autograd.Function):
    """Its inputs are each lookup's weight, and then the per_sample_weights that are learned."""

    @staticmethod
    def forward(context: Any, source: Any, values: Any, *inputs: Any) -> tuple[torch.Tensor, ...]:
        context.source = source
        context.set_materialize_grads(False)
        return tuple(values)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor | None) -> tuple[Any, ...]:
        return tuple(call_eagerly(context.source.backward, context, gradients))


class Lookups(NamedTuple):
    """Those of one node, and the places of the ones whose per_sample_weights are learned."""

    each: Sequence[Lookup]
    learned: Sequence[int] = ()

    def backward(self, context: Any, given: Sequence[torch.Tensor | None]) -> tuple[Any, ...]:
        lookups = self.each
        if torch.is_grad_enabled() and self.learned:
            raise FailedPreconditionError(
                "per_sample_weights have no second derivative; leave out create_graph"
            )
        with torch.no_grad():
            flat = [x if x is None or x.ndim == 2 else x.reshape(-1, x.shape[-1]) for x in given]
            # Before any update, which would change the vectors.
            of_samples = [_gradient_of_sample_weights(lookups[at], flat[at]) for at in self.learned]
            nodes = [node for node, _ in context.next_functions]
            arrived = [
                (lookup, gradient)
                for lookup, gradient, node in zip(lookups, flat, nodes, strict=False)
                if lookup.trains and gradient is not None
                if accumulates(node, is_fused=lookup.rate is not None)
            ]
            _record([pair for pair in arrived if pair[0].rate is None])
            _fused.update([pair for pair in arrived if pair[0].rate is not None])
            return None, None, *map(_stand_in_gradient, lookups), *of_samples


def accumulates(node: Any, *, is_fused: bool = False) -> bool:
    """False if `inputs=` leaves the weight out, and under `torch.autograd.grad`."""
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:
        # PyTorch's answer for a leaf whose gradient `torch.autograd.grad` is to return.
        if is_fused:
            return False
        raise FailedPreconditionError(
            "torch.autograd.grad cannot return a table's gradient; call backward(), or ask for "
            "that of the module's output"
        ) from None


def all_accumulate(context: Any) -> bool:
    """`accumulates` for each of a node's inputs, which a plain `backward()` need not ask."""
    return bool(torch.autograd._is_checkpoint_valid()) or all(
        accumulates(node) for node, _ in context.next_functions
    )


def _record(arrived: Sequence[tuple[Lookup, torch.Tensor]]) -> None:
    if not arrived:
        return
    terms = [Terms(lookup.bags, gradient) for lookup, gradient in arrived]
    held = LookupGradients(arrived[0][0].module.table, terms)
    for place, (lookup, _) in enumerate(arrived):
        lookup.weight.record(held, place)
        if (ranks := lookup.weight.current_ranks()) is not None:
            ranks.average_after_backward()


def _stand_in_gradient(lookup: Lookup) -> torch.Tensor | None:
    """Zeros where something expects every parameter to get a gradient, and else none, for speed."""
    weight = lookup.weight
    is_expected = type(weight) is not TableWeight or weight.ranks is not None
    return torch.zeros_like(weight) if lookup.trains and is_expected else None


def _gradient_of_sample_weights(lookup: Lookup, gradients: torch.Tensor | None) -> Any:
    if gradients is None:
        return None
    module, bags = lookup.module, lookup.bags
    options = {"column": module.column, "padding_key": bags.padding_key, "dtype": "float32"}
    pages = zip(bags.keys.split(_PAGE_KEYS), bags.bag_of_each_key().split(_PAGE_KEYS), strict=True)
    return torch.cat(
        [
            (pool_all([(module.table, keys, options)])[0] * gradients[bag_of_each]).sum(1)
            for keys, bag_of_each in pages
        ]
    )
