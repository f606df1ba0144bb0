"""Points whose fields have names, as one array with a column for each field that a call needs."""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from hashery._errors import InvalidArgumentError, wrong_argument
from hashery._frames.columns import column_values
from hashery._frames.sources import Frame, holds_frames, is_frame, listed, whole_frame
from hashery._tensors.convert import Array, as_numbers, convert
from hashery._tensors.gradients import needs_gradient, with_gradient
from hashery._tensors.kind import NUMPY
from hashery._tensors.libraries import kind_of
from hashery._tensors.tensor import TensorLike

Points: TypeAlias = TensorLike | Mapping[str, TensorLike]

_AXES = ("x", "y", "z")
# As in the server's check for transposed points.
_USUAL_WIDTH = 16
# Names that say whether a field has a mean. PCD and ROS often hold labels as floats.
_LABEL = re.compile(r"(class(ification)?|label|instance|semantic|(^|_)(id|ring|flag))s?$")
_MEASURE = re.compile(r"intensity|reflectivity|range|red|green|blue|[rgb]")


def point_array(given: Any, voxel_size: Sequence[float], features: Sequence[str] = ()) -> Any:
    """Points as [..., k]. Named ones have the position and then `features`."""
    if is_frame(given):
        return frame_points(whole_frame("points", given), voxel_size, features)
    if holds_frames(given):
        raise wrong_argument("points", type(given).__name__, "one array or one frame")
    return column_values("points", given)


def fine_enough(field: str, given: object, voxel_size: float) -> object:
    """A pose or one position, on the host. The server gets it as float64, so cannot check it."""
    if not hasattr(given, "dtype"):
        return given
    values = np.asarray(kind_of(given).values(field, given))
    if values.dtype != np.float32:
        return values
    # A rotation's entries are no positions.
    shifts = values[np.abs(values) > 1]
    if (np.spacing(np.abs(shifts[np.isfinite(shifts)])) > voxel_size).any():
        raise InvalidArgumentError(
            f"{field}: got float32 so far out that its values are further apart than a voxel of "
            f"{voxel_size:g}; keep it in float64 from its source on"
        )
    return values


def is_numbered(frame: Frame) -> bool:
    """As pandas.DataFrame(array) is, whose labels are 0, 1, 2 and so on."""
    return bool(frame.columns) and list(frame.columns) == list(range(len(frame.columns)))


def frame_points(
    frame: Frame,
    voxel_size: Sequence[float],
    features: Sequence[str] | None,
    *,
    for_means: bool = False,
) -> Any:
    """The position, then `features`, or for None every other field."""
    if is_numbered(frame):
        names = list(frame.columns)
    else:
        names = _chosen_names(frame, len(voxel_size), features)
        if for_means and features is None:
            _require_no_labels(frame, names[len(voxel_size) :])
    fields = [frame.fields[name] for name in names]
    arrays = [_numbers(name, field) for name, field in zip(names, fields, strict=True)]
    for name, array in zip(names, arrays, strict=True):
        if array.shape != arrays[0].shape or not array.ndim:
            raise InvalidArgumentError(
                f"{_label(name)}: got the shape {list(array.shape)}, expected a number for each "
                f"point, where {names[0]!r} has the shape {list(arrays[0].shape)}"
            )
    dtype = _precision(arrays, voxel_size)
    columns = [convert(_label(name), x, dtype) for name, x in zip(names, arrays, strict=True)]
    return _in_kind(np.stack(columns, axis=-1), fields)


def require_fields_last(shape: tuple[int, ...], columns: int) -> None:
    """The server refuses transposed points, but never sees the axes that are flattened."""
    widest = max(_USUAL_WIDTH, columns)
    if any(3 <= length <= widest and shape[-1] > max(widest, 4 * length) for length in shape[:-1]):
        raise InvalidArgumentError(
            f"points: got the shape {list(shape)}, which looks transposed, expected x, y and z on "
            f"the last axis; move that axis, or if each point has {shape[-1]} numbers, reshape "
            f"them to [n, {shape[-1]}]"
        )


def _label(name: object) -> str:
    return f"points: field {name!r}"


def _chosen_names(frame: Frame, axes: int, features: Sequence[str] | None) -> list[Any]:
    if not 1 <= axes <= len(_AXES):
        raise wrong_argument("voxel_size", axes, "1 to 3 axes for points with named fields")
    position = [_find(frame, axis) for axis in _AXES[:axes]]
    for axis, name in zip(_AXES, position, strict=False):
        if name != axis and _numbers(name, frame.fields[name]).dtype.kind != "f":
            raise InvalidArgumentError(
                f"{_label(name)}: got integers, which in a LAS record are not yet scaled; pass "
                "the scaled position, in fields named x, y and z"
            )
    if features is None:
        return position + [name for name in frame.columns if name not in position]
    return position + [_find(frame, feature) for feature in features]


def _require_no_labels(frame: Frame, names: list[Any]) -> None:
    for name in names:
        word = str(name).lower()
        is_integer = _numbers(name, frame.fields[name]).dtype.kind in "iu"
        if _LABEL.search(word) or (is_integer and not _MEASURE.fullmatch(word)):
            raise InvalidArgumentError(
                f"{_label(name)}: it may hold classes or ids, whose mean is another one; name the "
                "fields to average with features="
            )


def _find(frame: Frame, wanted: str) -> Any:
    """The field of that name, or else the only one that differs from it in case."""
    if wanted in frame.fields:
        return wanted
    alike = [name for name in frame.fields if str(name).lower() == wanted.lower()]
    if len(alike) != 1:
        raise InvalidArgumentError(
            f"points: got the fields {listed(frame.columns)}, expected one named {wanted!r}"
        )
    return alike[0]


def _numbers(name: object, field: object) -> Array:
    label = _label(name)
    return as_numbers(label, column_values(label, kind_of(field).values(label, field)))


def _precision(arrays: list[Array], voxel_size: Sequence[float]) -> str:
    """The position's own precision, unless a feature would lose digits in it."""
    position, features = arrays[: len(voxel_size)], arrays[len(voxel_size) :]
    if not all(map(_is_single, position)):
        return "float64"
    if all(_is_single(feature) or _are_small_integers(feature) for feature in features):
        return "float32"
    # The server refuses float32 that is too coarse for the voxels, but will see only float64.
    for name, values, size in zip(_AXES, position, voxel_size, strict=False):
        with np.errstate(all="ignore"):
            steps = np.spacing(np.abs(values, dtype=np.float32))
        if 2 * np.count_nonzero(steps > size) > values.size and size > 0:
            raise InvalidArgumentError(
                f"{_label(name)}: got float32 values that are further apart than a voxel of "
                f"{size:g}; read them as float64, or subtract an offset before they are rounded"
            )
    return "float64"


def _is_single(array: Array) -> bool:
    return array.dtype.kind == "f" and array.dtype.itemsize <= 4


def _are_small_integers(array: Array) -> bool:
    if array.dtype.kind not in "biu":
        return False
    return max(-int(array.min(initial=0)), int(array.max(initial=0))) <= 2**24


def _in_kind(points: Array, fields: list[Any]) -> Any:
    """In the library of the first field that is neither a list nor a NumPy array."""
    kind = next((kind for kind in map(kind_of, fields) if kind is not NUMPY), NUMPY)
    tensor = kind.from_host(points, points.dtype.name)
    if not any(map(needs_gradient, fields)):
        return tensor
    columns = [
        field.to(column) if needs_gradient(field) else column
        for field, column in zip(fields, tensor.unbind(-1), strict=True)
    ]
    return with_gradient(tensor, sys.modules["torch"].stack(columns, dim=-1))
