"""What makes an optimizer of `torch.optim` step tables too."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, TypeAlias

import torch

from hashery._embeddings.rules import UpdateRule
from hashery._errors import FailedPreconditionError, InvalidArgumentError
from hashery.torch._calls import Update, update_all
from hashery.torch._eager import call_eagerly
from hashery.torch._ranks import Ranks
from hashery.torch._weight import TableWeight, place_of

# A weight that has a gradient, its rule, and the factor for that gradient.
_Step: TypeAlias = tuple[Any, tuple[UpdateRule, float]]


class StepsTables(torch.optim.Optimizer):
    """Comes before the optimizer for dense parameters, among the bases of a class."""

    # The options that a group with a table must leave off, and what to write instead.
    _REFUSED: ClassVar[Mapping[str, str]] = {}
    param_groups: list[dict[str, Any]]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """The tables go first, so that an update which is refused changes no dense parameter."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        call_eagerly(self._step_all)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        # PyTorch would do it too, but first make a tensor of each gradient.
        if set_to_none:
            call_eagerly(self._drop_gradients)
        else:
            super().zero_grad(set_to_none)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        try:
            self._adopt_tables()
        except InvalidArgumentError:
            self.param_groups.pop()
            raise

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._adopt_tables()

    def _rule(self, group: dict[str, Any], lr: float) -> UpdateRule:
        raise NotImplementedError

    def _rates(self, group: dict[str, Any], weights: list[TableWeight]) -> list[float]:
        return [float(group["lr"])] * len(weights)

    def _count_steps(self, weights: list[TableWeight]) -> None:
        pass

    def _drop_gradients(self) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    def _adopt_tables(self) -> None:
        """Modules that were made on one column become tied, so that their gradients are summed."""
        firsts: dict[object, tuple[TableWeight, object]] = {}
        for group in self.param_groups:
            for weight in _tables_in(group):
                self._require_supported(group)
                column = place_of(weight.table), weight.column
                first, its_group = firsts.setdefault(column, (weight, group))
                if its_group is not group:
                    raise InvalidArgumentError(
                        f"table {weight.table.name!r} is in two parameter groups; put all its "
                        "modules in one"
                    )
                weight.adopt(first)

    def _require_supported(self, group: dict[str, Any]) -> None:
        for option, instead in {"differentiable": "leave it off", **self._REFUSED}.items():
            if group.get(option):
                raise InvalidArgumentError(
                    f"{option}: got {group[option]!r} in a parameter group with a table, which "
                    f"has none; {instead}"
                )

    def _step_all(self) -> None:
        self._step_tables()
        self._step_dense()

    def _step_tables(self) -> None:
        # A GradScaler leaves the skipping and the unscaling to an optimizer with `fused=True`.
        if getattr(self, "found_inf", False):
            return
        loss_scale = getattr(self, "grad_scale", None)
        scale = 1.0 if loss_scale is None else 1 / float(loss_scale)
        steps: list[_Step] = []
        for group in self.param_groups:
            if weights := [x for x in _tables_in(group) if x.gradient is not None]:
                self._require_supported(group)
                rates, sign = self._rates(group, weights), -1 if group["maximize"] else 1
                rules = {lr: (self._rule(group, lr), sign * scale) for lr in set(rates)}
                steps += zip(weights, map(rules.__getitem__, rates), strict=True)
        if steps and not _apply_held(steps):
            _apply(steps)
        self._count_steps([weight for weight, _ in steps])

    def _step_dense(self) -> None:
        groups = self.param_groups
        dense = [
            {**group, "params": [x for x in group["params"] if type(x) is not TableWeight]}
            for group in groups
        ]
        if not any(group["params"] for group in dense):
            return
        step = super().step.__func__
        self.param_groups = dense
        try:
            # PyTorch wraps each class's `step` to run the hooks, which have run for this one.
            (step.__wrapped__ if getattr(step, "hooked", False) else step)(self)
        finally:
            self.param_groups = groups


def _tables_in(group: dict[str, Any]) -> list[TableWeight]:
    return [each for each in group["params"] if type(each) is TableWeight]


def _apply_held(steps: Sequence[_Step]) -> bool:
    """False unless the gradients are those of one replayed lookup, whole and under one rule."""
    first, rule = steps[0]
    held = first.gradient.held
    if held is None or held.tables != len(steps):
        return False
    for weight, its_rule in steps:
        if weight.gradient.held is not held or (its_rule is not rule and its_rule != rule):
            return False
    held.writes.wait()
    held.is_applied = True
    return bool(held.apply(*rule))


def _apply(steps: Sequence[_Step]) -> None:
    updates: dict[Ranks | None, list[Update]] = {}
    for weight, (rule, scale) in steps:
        ranks = weight.current_ranks()
        if ranks is not None and not weight.gradient.is_averaged():
            raise FailedPreconditionError(
                f"the ranks have not averaged the gradient of table {weight.table.name!r}; "
                "call the DistributedDataParallel itself, the last time outside no_sync()"
            )
        update = Update(weight.table, weight.column, weight.gradient.terms_to_apply(), rule, scale)
        updates.setdefault(ranks, []).append(update)
    for ranks, its_updates in updates.items():
        if ranks is None:
            update_all(its_updates)
        else:
            ranks.apply_once(partial(update_all, its_updates))
