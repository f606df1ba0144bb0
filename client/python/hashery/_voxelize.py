"""The result of a voxelize call, from its message."""

from hashery._protocol import Message
from hashery._results import Dropped, VoxelizeResult
from hashery._tensor import read_optional_tensor, read_tensor


def read_result(reply: Message) -> VoxelizeResult:
    return VoxelizeResult(
        voxel_coords=read_tensor(reply.voxel_coords),
        point_indices=read_optional_tensor(reply, "point_indices"),
        point_row_splits=read_optional_tensor(reply, "point_row_splits"),
        batch_splits=read_tensor(reply.batch_splits),
        voxels=read_optional_tensor(reply, "voxels"),
        counts=read_optional_tensor(reply, "counts"),
        means=read_optional_tensor(reply, "means"),
        point_voxels=read_optional_tensor(reply, "point_voxels"),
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
