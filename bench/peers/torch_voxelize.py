"""Times voxelizing in PyTorch on CUDA: the peer that hashery-bench is compared with.

The job is Hashery's, under the open3d convention with the SECOND detector's settings. The scans
are on the device beforehand and are taken in rotation. Prints one JSON object.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np

try:
    import torch
except ImportError:
    sys.exit("this benchmark needs PyTorch with CUDA: pip install torch")

VOXEL_SIZE = (0.05, 0.05, 0.1)
RANGE_MIN = (0.0, -40.0, -3.0)
RANGE_MAX = (70.4, 40.0, 1.0)
MAX_POINTS_PER_VOXEL = 5
MAX_VOXELS = 40_000

WARM_UP_CALLS = 30
TIMED_CALLS = 300


class Voxelizer:
    """Holds what depends only on the settings, so that a timed call copies nothing in."""

    def __init__(self, device: str) -> None:
        low, high = np.array(RANGE_MIN, np.float32), np.array(RANGE_MAX, np.float32)
        inverse_size = np.float32(1) / np.array(VOXEL_SIZE, np.float32)
        nx, ny, nz = (int(cells) for cells in np.ceil((high - low) * inverse_size))
        self.low = torch.tensor(low, device=device)
        self.high = torch.tensor(high, device=device)
        self.inverse_size = torch.tensor(inverse_size, device=device)
        # This grid's linear index fits int32, which sorts faster than int64.
        self.cells = torch.tensor([nx, ny, nz], dtype=torch.int32, device=device)
        self.last_cell = self.cells - 1
        self.strides = torch.tensor([1, nx, nx * ny], dtype=torch.int32, device=device)
        self.ranks = torch.arange(MAX_POINTS_PER_VOXEL, device=device)

    def __call__(self, points: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Returns voxel_coords, point_indices and point_row_splits."""
        positions = points[:, :3]
        inside = ((positions >= self.low) & (positions <= self.high)).all(dim=1).nonzero()[:, 0]
        cells = ((positions[inside] - self.low) * self.inverse_size).to(torch.int32)
        keys = (torch.minimum(cells, self.last_cell) * self.strides).sum(dim=1, dtype=torch.int32)

        sorted_keys, order = torch.sort(keys, stable=True)
        voxel_keys, counts = torch.unique_consecutive(sorted_keys, return_counts=True)
        voxel_keys, counts = voxel_keys[:MAX_VOXELS], counts[:MAX_VOXELS]

        starts = counts.cumsum(dim=0) - counts
        kept = (starts[:, None] + self.ranks)[self.ranks < counts[:, None]]
        point_indices = inside[order[kept]]
        ends = counts.clamp(max=MAX_POINTS_PER_VOXEL).cumsum(dim=0)
        point_row_splits = torch.nn.functional.pad(ends, (1, 0))
        voxel_coords = (voxel_keys[:, None] // self.strides) % self.cells
        return voxel_coords, point_indices, point_row_splits


def read_scan(path: Path) -> torch.Tensor:
    if not path.is_file():
        sys.exit(f"{path}: no such file")
    size = path.stat().st_size
    if size % 16 != 0:
        sys.exit(f"{path}: got {size} bytes, expected a multiple of 16 (four float32 a point)")
    return torch.from_numpy(np.fromfile(path, np.float32).reshape(-1, 4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", nargs="+", type=Path, metavar="SCAN", help="float32 x, y, z, r")
    paths = parser.parse_args().scans
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device")

    scans = [read_scan(path).to("cuda") for path in paths]
    voxelize = Voxelizer("cuda")
    seconds = []
    with torch.inference_mode():
        results = [voxelize(scan) for scan in scans]
        for call in range(WARM_UP_CALLS + TIMED_CALLS):
            scan = scans[call % len(scans)]
            torch.cuda.synchronize()
            start = time.perf_counter()
            voxelize(scan)
            torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)

    report = {
        "torch": str(torch.__version__),
        "milliseconds": 1000 * statistics.median(seconds[WARM_UP_CALLS:]),
        "voxels": [len(coords) for coords, _, _ in results],
        "points_kept": [len(indices) for _, indices, _ in results],
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
