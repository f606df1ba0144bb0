"""What a column holds for a key that was given no value."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias, cast

import numpy as np

from hashery import _arguments
from hashery._errors import wrong_argument
from hashery._protocol import DTYPES, Message
from hashery._tensors.convert import STORAGE, from_storage, to_storage
from hashery._tensors.tensor import read_type


@dataclass(frozen=True)
class Uniform:
    """A default of numbers spread evenly from `low` to `high`, for a float column.

    A key's numbers depend only on the key, the column's name and `seed`.
    """

    low: float = 0.0
    high: float = 1.0
    _: KW_ONLY
    seed: int = 0


@dataclass(frozen=True)
class Normal:
    """A default of normally distributed numbers, for a float column.

    A key's numbers depend only on the key, the column's name and `seed`.
    """

    mean: float = 0.0
    stddev: float = 1.0
    _: KW_ONLY
    seed: int = 0


Default: TypeAlias = float | np.number[Any] | np.bool_ | Uniform | Normal


def write_default(message: Message, field: str, given: Default, dtype: str) -> None:
    if isinstance(given, Uniform):
        message.uniform.low = _arguments.real(f"{field}: low", given.low)
        message.uniform.high = _arguments.real(f"{field}: high", given.high)
        message.uniform.seed = _arguments.integer(f"{field}: seed", given.seed, "uint64")
    elif isinstance(given, Normal):
        message.normal.mean = _arguments.real(f"{field}: mean", given.mean)
        message.normal.stddev = _arguments.real(f"{field}: stddev", given.stddev)
        message.normal.seed = _arguments.integer(f"{field}: seed", given.seed, "uint64")
    elif isinstance(given, int | float) or getattr(given, "shape", None) == ():
        message.constant.dtype = DTYPES[dtype]
        message.constant.data = to_storage(field, given, dtype).tobytes()
    else:
        raise wrong_argument(field, given, "one number, a hashery.Uniform or a hashery.Normal")


def read_default(message: Message) -> Default:
    if message.HasField("uniform"):
        return Uniform(message.uniform.low, message.uniform.high, seed=message.uniform.seed)
    if message.HasField("normal"):
        return Normal(message.normal.mean, message.normal.stddev, seed=message.normal.seed)
    if not message.HasField("constant"):
        return 0
    dtype = read_type(message.constant).dtype
    stored = np.frombuffer(message.constant.data, STORAGE[dtype])
    return cast(float, from_storage(stored, dtype).item())
