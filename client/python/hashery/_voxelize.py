"""The parts of a voxelize call, to and from messages."""

from hashery._convert import as_numbers, convert
from hashery._errors import wrong_argument
from hashery._protocol import Message
from hashery._results import Dropped, VoxelizeResult
from hashery._tensor import TensorType, read_tensor, write_list


def per_axis(field: str, given: object, axes: int) -> list[float]:
    """One number for each axis. A single number stands for all of `axes`."""
    if given is None:
        return []
    numbers = convert(field, given, "float64")
    if numbers.ndim > 1:
        raise wrong_argument(field, given, "a number, or one for each axis")
    return [float(numbers)] * axes if numbers.ndim == 0 else [float(x) for x in numbers]


def write_points(message: Message, given: object, axes: int) -> None:
    """Keeps the points' precision, since it decides which cell a point on a border is in."""
    points = as_numbers("points", given)
    is_single = points.dtype.kind == "f" and points.dtype.itemsize <= 4
    row = TensorType("float32" if is_single else "float64", (axes,))
    write_list(message, "points", points, row)


def read_result(reply: Message) -> VoxelizeResult:
    return VoxelizeResult(
        voxel_coords=read_tensor(reply.voxel_coords),
        point_indices=read_tensor(reply.point_indices),
        point_row_splits=read_tensor(reply.point_row_splits),
        batch_splits=read_tensor(reply.batch_splits),
        grid_shape=tuple(reply.grid_shape),
        range_min=tuple(reply.range_min),
        dropped=Dropped(
            non_finite_points=reply.dropped.non_finite_points,
            out_of_range_points=reply.dropped.out_of_range_points,
            max_voxels_points=reply.dropped.max_voxels_points,
            max_points_per_voxel_points=reply.dropped.max_points_per_voxel_points,
            voxels=reply.dropped.voxels,
        ),
        device=reply.device,
    )
