"""Lists with several leading axes. They travel flat, and their results get the axes back."""

import dataclasses
import math
from collections.abc import Container
from typing import Any, TypeVar

from hashery._errors import InvalidArgumentError
from hashery._tensors.cuda import Elements, GpuArray, on_host
from hashery._tensors.kind import Kind
from hashery._tensors.tensor import TensorType

_Result = TypeVar("_Result")


def flattened(
    field: str, elements: Elements, element: TensorType, leading: tuple[int, ...]
) -> Elements:
    """`elements` as [n, ...], if they are an `element` at each place of the shape `leading`."""
    expected = (*leading, *element.shape)
    if elements.shape != expected:
        given, wanted = (TensorType(element.dtype, shape) for shape in (elements.shape, expected))
        raise InvalidArgumentError(f"{field}: got {given}, expected {wanted}")
    flat = (math.prod(leading), *element.shape)
    if isinstance(elements, GpuArray):
        return dataclasses.replace(elements, shape=flat)
    return on_host(elements).reshape(flat)


def reshaped(
    result: _Result, kind: Kind, leading: tuple[int, ...], flat: Container[str]
) -> _Result:
    """Gives the shape `leading` to the result's lists, except those named in `flat`."""
    if result is None:
        return result

    def reshape(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: reshape(column) for name, column in value.items()}
        return kind.reshape(value, leading) if hasattr(value, "shape") else value

    changes = {name: reshape(value) for name, value in vars(result).items() if name not in flat}
    return dataclasses.replace(result, **changes)  # type: ignore[type-var]
