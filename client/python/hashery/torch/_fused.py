"""Modules with an `lr` of their own, whose `backward()` applies SGD."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from hashery._embeddings.rules import SGD
from hashery._errors import FailedPreconditionError, InvalidArgumentError
from hashery.torch._bags import Terms, summed
from hashery.torch._calls import Update, update_all

if TYPE_CHECKING:
    from hashery.torch._lookup import Lookup
    from hashery.torch._module import TableModule


class RateCheck:
    """Made by a lookup. Under float16 autocast a GradScaler is likely, which `lr` must undo."""

    def __init__(self, module: TableModule, device: torch.device) -> None:
        # Activation checkpointing repeats a lookup inside backward(), after other lookups' updates.
        if torch._C._current_graph_task_id() < 0:
            module._assignments_at_lookup = module._assignments_at_update
        self._module = module
        self._assignments = module._assignments_at_lookup
        self._is_float16 = _autocasts_to_float16(device)

    def checked_rate(self) -> float:
        module = self._module
        assert module._lr is not None
        if self._is_float16 and module._lr > 0 and module._assignments == self._assignments:
            raise FailedPreconditionError(
                f"under float16 autocast, backward() would apply scaled gradients to table "
                f"{module.table.name!r}; leave lr= out and use hashery.torch.optim, or set "
                "embedding.lr = lr / scaler.get_scale() before each backward()"
            )
        module._assignments_at_update = module._assignments
        return module._lr


def update(arrived: Sequence[tuple[Lookup, torch.Tensor]]) -> None:
    updates = []
    for lookup, gradients in arrived:
        assert lookup.rate is not None
        if (lr := lookup.rate.checked_rate()) > 0:
            module = lookup.module
            updates.append(
                Update(module.table, module.column, Terms(lookup.bags, gradients), SGD(lr))
            )
    try:
        update_all([x for x in updates if x.terms.gradients.dtype is not torch.float64])
        for each in updates:
            if each.terms.gradients.dtype is torch.float64:
                _update_float64(each)
    except InvalidArgumentError as error:
        if "finite" not in str(error):
            raise
        # A GradScaler overflows on purpose now and then, and its step must go on.
        message = f"left out an update that is not finite: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def find_float64(module: TableModule, keys: torch.Tensor, *, insert: bool) -> torch.Tensor:
    """The server pools and updates in float32, so a float64 column is read and added to."""
    if insert:
        return module.table.insert(keys, return_columns=module.column)[module.column]
    return module.table.find(keys, columns=module.column)[module.column]


def _update_float64(update: Update) -> None:
    bags, gradients = summed(update.terms)
    change = gradients * -update.rule.lr
    if not change.isfinite().all():
        raise InvalidArgumentError(f"table {update.table.name!r}: expected finite gradients")
    # A key that was evicted or erased meanwhile must not get its gradient as its vector.
    update.table.insert(bags.keys, {update.column: change}, on_conflict="add", on_missing="skip")


def _autocasts_to_float16(device: torch.device) -> bool:
    # Ids may stay on the host while the model runs on a GPU. An empty autocast reads the settings.
    return any(
        _is_enabled(kind) and torch.autocast(kind, enabled=False).fast_dtype is torch.float16
        for kind in {device.type, "cuda"}
    )


def _is_enabled(kind: str) -> bool:
    try:
        return bool(torch.is_autocast_enabled(kind))
    except TypeError:  # PyTorch 2.3 has a function for each kind of device.
        return bool(
            torch.is_autocast_cpu_enabled() if kind == "cpu" else torch.is_autocast_enabled()
        )
