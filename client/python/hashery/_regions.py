"""Parts of space, which choose a grid's voxels by their centroids."""

from dataclasses import dataclass
from typing import TypeAlias

from numpy.typing import ArrayLike

from hashery import _arguments
from hashery._errors import wrong_argument
from hashery._protocol import Message


@dataclass(frozen=True)
class Box:
    """The positions from `min` to `max` on each axis, borders included. A bound may be infinite."""

    min: ArrayLike
    max: ArrayLike


@dataclass(frozen=True)
class Sphere:
    """The positions at most `radius` from `center`."""

    center: ArrayLike
    radius: float


Region: TypeAlias = Box | Sphere


def write_region(message: Message, field: str, given: object) -> None:
    if isinstance(given, Box):
        message.box.SetInParent()
        message.box.min.extend(_arguments.per_axis(f"{field}: min", given.min, 3))
        message.box.max.extend(_arguments.per_axis(f"{field}: max", given.max, 3))
    elif isinstance(given, Sphere):
        message.sphere.center.extend(_arguments.per_axis(f"{field}: center", given.center, 3))
        message.sphere.radius = _arguments.real(f"{field}: radius", given.radius)
    else:
        raise wrong_argument(field, given, "a hashery.Box or a hashery.Sphere")
