"""Callers of a grid of their own and of voxelize, with the steps and checks of table_users.py."""

import collections

import numpy as np
from clouds import random_job, with_non_finite
from contents import arrays_of
from models.grid_model import GridModel
from models.voxelize_model import assert_as_modelled, voxelize_fully
from ways import Routed

# The model keeps every point.
MOST_POINTS = 30_000


class GridUser:
    def __init__(self, grid, way, seed):
        self.name, self.counts = grid.name, collections.Counter()
        self._grid, self._routed, self._model = grid, Routed(grid, way), GridModel(grid)
        self._random = np.random.default_rng(seed)
        self._points = 0

    def step(self, _client):
        if self._points > MOST_POINTS:
            self._grid.clear()
            self._model, self._points = GridModel(self._grid), 0
        cells = self._random.integers(-3, 3, (self._random.integers(1, 50), 3))
        erased = self._routed.erase(cells=cells).erased.tolist()
        assert erased == self._model.erase(cells), f"{self.name}: wrong flags"

        points = self._random.normal(0, 1, (self._random.integers(50, 1000), 7)).astype(np.float32)
        points = with_non_finite(points, 3, self._random.integers(2**32))
        options = {"time": self._random.normal(), "max_range": 3}
        done = self._routed.insert(points, **options)
        assert done == self._model.insert(points, **options), f"{self.name}: wrong counts"
        self._points += len(points)
        self.counts.update({"calls on grids": 2, "points": len(points)})

    def check(self):
        self._model.assert_matches(arrays_of(self._grid))


class Voxelizer:
    def __init__(self, way, seed):
        self.name, self.counts = "voxelize", collections.Counter()
        self._way, self._random = way, np.random.default_rng(seed)

    def step(self, client):
        seed, dims = int(self._random.integers(2**32)), int(self._random.choice([2, 3, 3, 3, 4]))
        points, job = random_job(seed, dims, str(self._random.choice(["float32", "float64"])))
        points = with_non_finite(points, dims, seed)
        job["convention"] = str(self._random.choice(["open3d", "mmcv"]))
        assert_as_modelled(voxelize_fully(Routed(client, self._way), points, job), points, job)
        self.counts.update({"calls of voxelize": 1, "points": len(points)})

    def check(self):
        """It keeps nothing between calls."""
