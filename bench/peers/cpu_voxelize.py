"""Times the CPU voxelizers of Open3D and spconv: the peers of hashery-bench on the CPU device.

The job is one scan with the SECOND detector's settings, with the scans in rotation. Open3D gives
the ragged form and spconv the dense one. They may use every core that this process may, so choose
the cores with taskset. Prints one JSON object.
"""

import json
import os
import sys
from importlib import metadata
from typing import Any

from voxelize_jobs import SECOND, Scan, median_milliseconds, scans_from_command_line

try:
    import open3d
    import torch
    from cumm import tensorview
    from open3d.ml.torch import ops
    from spconv.utils import Point2VoxelCPU3d
except ImportError as error:
    sys.exit(f"{error}: `make differential` installs the peers in build/differential")

CALLS = 300


def measure_open3d(scans: list[Scan]) -> dict[str, object]:
    vectors = (SECOND.voxel_size, SECOND.range_min, SECOND.range_max)
    settings = [torch.tensor(vector, dtype=torch.float32) for vector in vectors]
    # Open3D takes positions alone. Cutting them out is not timed.
    clouds = [(torch.tensor(scan[:, :3]), torch.tensor([0, len(scan)])) for scan in scans]

    def call(cloud: tuple[torch.Tensor, torch.Tensor]) -> Any:
        return ops.voxelize(*cloud, *settings, SECOND.max_points_per_voxel, SECOND.max_voxels)

    return {
        "version": open3d.__version__,
        "milliseconds": median_milliseconds(call, clouds, CALLS),
        "voxels": [len(call(cloud).voxel_coords) for cloud in clouds],
        "points_kept": [len(call(cloud).voxel_point_indices) for cloud in clouds],
    }


def measure_spconv(scans: list[Scan]) -> dict[str, object]:
    # Making its outputs and its table, which has an entry for every cell in range, is not timed.
    generator = Point2VoxelCPU3d(
        vsize_xyz=SECOND.voxel_size,
        coors_range_xyz=SECOND.range_min + SECOND.range_max,
        num_point_features=4,
        max_num_voxels=SECOND.max_voxels,
        max_num_points_per_voxel=SECOND.max_points_per_voxel,
    )
    clouds = [tensorview.from_numpy(scan) for scan in scans]
    counts = [generator.point_to_voxel(cloud)[2].numpy() for cloud in clouds]
    return {
        "version": metadata.version("spconv"),
        "milliseconds": median_milliseconds(generator.point_to_voxel, clouds, CALLS),
        "voxels": [len(each) for each in counts],
        "points_kept": [int(each.sum()) for each in counts],
    }


def main() -> None:
    scans = scans_from_command_line(__doc__)
    report = {
        "cores": len(os.sched_getaffinity(0)),
        "open3d": measure_open3d(scans),
        "spconv": measure_spconv(scans),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
