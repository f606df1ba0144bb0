"""The optimizers' rules that `Table.update` applies to a vector w with the summed gradient g."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from hashery import _arguments
from hashery._errors import wrong_argument
from hashery._protocol import Message, message


@dataclass(frozen=True)
class UpdateRule:
    """What all rules have. `weight_decay * w` is added to g, for the keys of an update only."""

    lr: float
    _: KW_ONLY
    weight_decay: float = 0.0

    _kind: ClassVar[str] = ""

    def __post_init__(self) -> None:
        fields = vars(self)
        for name, given in fields.items():
            fields[name] = _checked(name, given)


@dataclass(frozen=True)
class SGD(UpdateRule):
    """`w -= lr * g`."""

    _kind = "SGD"


@dataclass(frozen=True)
class Adagrad(UpdateRule):
    """`s += g * g`, then `w -= lr * g / (sqrt(s) + eps)`."""

    eps: float = 1e-10
    _: KW_ONLY
    initial_accumulator_value: float = 0.0

    _kind = "ADAGRAD"


@dataclass(frozen=True)
class RowWiseAdagrad(UpdateRule):
    """Adagrad with one number of state for each vector: `s += mean(g * g)`."""

    eps: float = 1e-10
    _: KW_ONLY
    initial_accumulator_value: float = 0.0

    _kind = "ROW_WISE_ADAGRAD"


@dataclass(frozen=True)
class Adam(UpdateRule):
    """The rule of PyTorch's SparseAdam, whose step counts the column's updates."""

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    _kind = "ADAM"


def rule_message(rule: object) -> Message:
    if not (isinstance(rule, UpdateRule) and rule._kind):
        raise wrong_argument("rule", rule, "a hashery.SGD, Adagrad, RowWiseAdagrad or Adam")
    fields = dict(vars(rule))
    if isinstance(rule, Adam):
        fields["beta1"], fields["beta2"] = fields.pop("betas")
    return message("UpdateRule", kind=rule._kind, **fields)


def _checked(field: str, given: Any) -> object:
    if field == "betas":
        is_pair = isinstance(given, tuple | list) and len(given) == 2
        if not (is_pair and all(0 <= _arguments.real(field, beta) < 1 for beta in given)):
            raise wrong_argument(field, given, "two numbers, each at least 0 and below 1")
        return float(given[0]), float(given[1])
    value = _arguments.real(field, given)
    if field == "eps" and not 0 < value < math.inf:
        raise wrong_argument(field, given, "a finite number above 0")
    if not 0 <= value < math.inf:
        raise wrong_argument(field, given, "a finite number, 0 or more")
    return value
