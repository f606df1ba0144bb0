"""Optimizers for models with tables.

Each takes the arguments of its namesake in `torch.optim`, which steps the dense parameters. The
tables of a server are updated in one call, at the ids that have a gradient. Their optimizer state
is kept in the tables, and so is in the model's `state_dict`.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch

from hashery._embeddings import rules
from hashery.torch._optimizer import StepsTables
from hashery.torch._weight import TableWeight

__all__ = ["SGD", "Adagrad", "Adam", "RowWiseAdagrad"]

_OWN_GROUP = "give the tables a parameter group of their own without it"


class SGD(StepsTables, torch.optim.SGD):
    """For tables, `torch.optim.SGD` on sparse gradients, without momentum."""

    _REFUSED: ClassVar[Mapping[str, str]] = {
        "momentum": f"{_OWN_GROUP}, and a cyclic scheduler cycle_momentum=False"
    }

    def _rule(self, group: dict[str, Any], lr: float) -> rules.UpdateRule:
        return rules.SGD(lr, weight_decay=float(group["weight_decay"]))


class Adagrad(StepsTables, torch.optim.Adagrad):
    """For tables, `torch.optim.Adagrad` on sparse gradients."""

    _RULE: ClassVar[Any] = rules.Adagrad

    def _rule(self, group: dict[str, Any], lr: float) -> rules.UpdateRule:
        rule: rules.UpdateRule = self._RULE(
            lr,
            group["eps"],
            weight_decay=group["weight_decay"],
            # As in PyTorch, a group cannot have a value of its own.
            initial_accumulator_value=self.defaults["initial_accumulator_value"],
        )
        return rule

    def _rates(self, group: dict[str, Any], weights: list[TableWeight]) -> list[float]:
        if not (decay := group["lr_decay"]):
            return super()._rates(group, weights)
        return [float(group["lr"] / (1 + float(self._steps(x)) * decay)) for x in weights]

    def _count_steps(self, weights: list[TableWeight]) -> None:
        if weights:
            torch._foreach_add_([*map(self._steps, weights)], 1)

    def _steps(self, weight: TableWeight) -> torch.Tensor:
        if not (state := self.state[weight]):
            state["step"] = torch.tensor(0.0)
        return state["step"]


class RowWiseAdagrad(Adagrad):
    """For tables, `s += mean(g * g); w -= lr * g / (sqrt(s) + eps)`, with one `s` for each id.

    Dense parameters follow `torch.optim.Adagrad`.
    """

    _RULE = rules.RowWiseAdagrad


class Adam(StepsTables, torch.optim.Adam):
    """For tables, `torch.optim.SparseAdam`."""

    _REFUSED: ClassVar[Mapping[str, str]] = {
        "amsgrad": _OWN_GROUP,
        "decoupled_weight_decay": _OWN_GROUP,
    }

    def _rule(self, group: dict[str, Any], lr: float) -> rules.UpdateRule:
        first, second = map(float, group["betas"])
        return rules.Adam(lr, (first, second), group["eps"], weight_decay=group["weight_decay"])
