"""A grid as docs/grids.md states it, one point at a time."""

from dataclasses import dataclass, field

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import hashery

RULES = {
    "mean": lambda values, _: np.cumsum(values)[-1] / len(values),
    "min": lambda values, _: values.min(),
    "max": lambda values, _: values.max(),
    "latest": lambda values, times: values[times == times.max()][-1],
}


def combine(rule, values, times):
    finite = np.isfinite(values)
    return RULES[rule](values[finite], np.array(times)[finite]) if finite.any() else np.nan


@dataclass
class Voxel:
    row: int
    points: list = field(default_factory=list)
    times: list = field(default_factory=list)


class GridModel:
    def __init__(self, grid):
        self._size, self._origin = np.array(grid.voxel_size), np.array(grid.origin)
        self._features = grid.features
        self._voxels = {}
        self._free_rows = []

    def insert(self, points, *, time, pose=None, min_range=0, max_range=np.inf):
        points = points.astype(np.float64)
        finite = points[np.isfinite(points[:, :3]).all(axis=1)]
        ranges = np.linalg.norm(finite[:, :3], axis=1)
        kept = finite[(ranges >= min_range) & (ranges <= max_range)]
        if pose is not None:
            kept[:, :3] = kept[:, :3] @ pose[:3, :3].T + pose[:3, 3]
        size_before = len(self._voxels)
        cells = np.floor((kept[:, :3] - self._origin) / self._size).astype(int)
        for cell, point in zip(map(tuple, cells.tolist()), kept, strict=True):
            if cell not in self._voxels:
                row = self._free_rows.pop() if self._free_rows else len(self._voxels)
                self._voxels[cell] = Voxel(row)
            self._voxels[cell].times.append(time)
            self._voxels[cell].points.append(point)
        return hashery.InsertPointsResult(
            points_kept=len(kept),
            new_voxels=len(self._voxels) - size_before,
            non_finite_points=len(points) - len(finite),
            out_of_range_points=len(finite) - len(kept),
            non_finite_values=np.sum(~np.isfinite(kept[:, 3 : 3 + len(self._features)])),
        )

    def erase(self, cells):
        erased = []
        for cell in map(tuple, cells.tolist()):
            erased.append(cell in self._voxels)
            if erased[-1]:
                self._free_rows.append(self._voxels.pop(cell).row)
        return erased

    def assert_matches(self, arrays):
        """`arrays` is a whole scan."""
        cells = sorted(self._voxels, key=lambda cell: self._voxels[cell].row)
        voxels = [self._voxels[cell] for cell in cells]
        groups = [np.array(voxel.points) for voxel in voxels]
        assert_array_equal(arrays["coords"], cells)
        assert_array_equal(arrays["rows"], [voxel.row for voxel in voxels])
        assert_array_equal(arrays["counts"], [len(group) for group in groups])
        assert_array_equal(arrays["times"], [max(voxel.times) for voxel in voxels])
        centroids = [group[:, :3].mean(axis=0) for group in groups]
        assert_allclose(arrays["centroids"], centroids, 1e-14, self._size.max() * 2**-31)
        for column, (name, rule) in enumerate(self._features.items(), 3):
            pairs = zip(groups, voxels, strict=True)
            expected = [combine(rule, group[:, column], voxel.times) for group, voxel in pairs]
            assert_array_equal(arrays[name], expected, name)
