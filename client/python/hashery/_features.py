"""The rules by which a grid's voxels keep their points' features."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from hashery import _arguments
from hashery._errors import wrong_argument
from hashery._protocol import FEATURE_RULES, Message, word_for

_WORDS = {word: number for word, number in FEATURE_RULES.items() if word != "vote"}


@dataclass(frozen=True)
class Vote:
    """The rule for labels: a voxel keeps the commonest, and of equally common ones the lowest.

    A label is a whole number below `classes`, or NaN for none. Each class takes 4 bytes a voxel.
    """

    classes: int


Rule: TypeAlias = str | Vote


def write_features(spec: Message, features: Mapping[str, Rule] | None) -> None:
    del spec.features[:]
    for name, rule in _arguments.by_name("features", features, "feature").items():
        field = f'feature "{name}"'
        if isinstance(rule, Vote):
            classes = _arguments.small_integer(f"{field}: classes", rule.classes)
            spec.features.add(name=name, rule=FEATURE_RULES["vote"], classes=classes)
        elif isinstance(rule, str) and rule in _WORDS:
            spec.features.add(name=name, rule=_WORDS[rule])
        else:
            raise wrong_argument(field, rule, f"one of {', '.join(_WORDS)}, or Vote(classes=N)")


def read_features(spec: Message) -> dict[str, Rule]:
    return {
        x.name: Vote(x.classes) if x.classes else word_for(FEATURE_RULES, x.rule)
        for x in spec.features
    }
