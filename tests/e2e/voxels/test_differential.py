"""Voxelize beside the CPU code of the real Open3D and spconv. `make differential` installs them.

The random clouds leave out the inputs on which Hashery departs from a library on purpose, and each
departure has a test of its own.
"""

import importlib
import itertools
import os

import numpy as np
import pytest
from clouds import random_job, with_non_finite
from numpy.testing import assert_array_equal

import hashery

SEEDS = range(100)
NO_LIMIT = 2**63 - 1


def require(module):
    is_required = os.environ.get("HASHERY_REQUIRE_PEERS") == "1"
    return importlib.import_module(module) if is_required else pytest.importorskip(module)


@pytest.fixture(scope="module")
def open3d_voxelize():
    operators, torch = require("open3d.ml.torch").ops, require("torch")

    def voxelize(points, voxel_size, range_min, range_max, **options):
        positions = torch.from_numpy(points[:, : len(voxel_size)].copy())
        result = operators.voxelize(
            positions,
            torch.tensor(options.get("row_splits", [0, len(points)])),
            *(torch.tensor(x, dtype=positions.dtype) for x in (voxel_size, range_min, range_max)),
            options.get("max_points_per_voxel") or NO_LIMIT,
            options.get("max_voxels") or NO_LIMIT,
        )
        fields = ("voxel_coords", "point_indices", "point_row_splits", "batch_splits")
        return {field: array.numpy() for field, array in zip(fields, result, strict=True)}

    return voxelize


@pytest.fixture(scope="module")
def spconv_voxelize():
    point_to_voxel, torch = require("spconv.pytorch.utils").PointToVoxel, require("torch")

    def voxelize(points, voxel_size, range_min, range_max, max_points_per_voxel, max_voxels):
        limits = (max_voxels or len(points) + 1, max_points_per_voxel)
        generator = point_to_voxel(voxel_size, [*range_min, *range_max], points.shape[1], *limits)
        result = generator.generate_voxel_with_id(torch.from_numpy(points))
        fields = ("voxels", "voxel_coords", "counts", "point_voxels")
        arrays = {field: array.numpy() for field, array in zip(fields, result, strict=True)}
        return arrays | {"grid_shape": generator.grid_size}

    return voxelize


def past_open3ds_last_cell(points, voxel_size, range_min, range_max, **_):
    size, low, high = (np.asarray(x, points.dtype) for x in (voxel_size, range_min, range_max))
    cells = np.trunc((points[:, : len(size)] - low) * (1 / size))
    is_past = (cells >= np.ceil((high - low) * (1 / size))) & (points[:, : len(size)] <= high)
    return is_past.any(axis=1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("dims", range(1, 9))
def test_random_clouds_agree_with_open3d(client, open3d_voxelize, dims, dtype):
    for seed in SEEDS:
        points, job = random_job(seed, dims, dtype)
        points[past_open3ds_last_cell(points, **job), 0] = job["range_max"][0] + 1
        points = with_non_finite(points, dims, seed)
        result = client.voxelize(points, **job)
        for field, expected in open3d_voxelize(points, **job).items():
            assert_array_equal(getattr(result, field), expected, f"{field}, {seed=}", strict=True)


@pytest.mark.parametrize("dims", range(1, 5))
def test_random_clouds_agree_with_spconv(client, spconv_voxelize, dims):
    for seed in SEEDS:
        points, job = random_job(seed, dims, "float32")
        points = with_non_finite(points, dims, seed)
        job["max_points_per_voxel"] = job["max_points_per_voxel"] or 100
        row_splits = job.pop("row_splits")
        result = client.voxelize(
            points, **job, row_splits=row_splits, convention="mmcv", dense=True, point_voxels=True
        )
        # spconv takes one cloud at a time.
        for item, (start, end) in enumerate(itertools.pairwise(row_splits)):
            first, last = result.batch_splits[item : item + 2]
            if start == end:
                assert first == last
                continue
            expected = spconv_voxelize(points[start:end], **job)
            assert list(result.grid_shape) == expected["grid_shape"]
            for field in ("voxels", "voxel_coords", "counts"):
                got = getattr(result, field)[first:last]
                assert_array_equal(got, expected[field], f"{field}, {seed=}", strict=True)
            voxels = result.point_voxels[start:end]
            assert_array_equal(np.where(voxels < 0, -1, voxels - first), expected["point_voxels"])


def test_a_point_on_the_upper_bound_departs_from_open3d(client, open3d_voxelize):
    points = np.array([[2, 0.5, 0.5], [0.5, 1.5, 0.5]], np.float32)
    job = {"voxel_size": [1] * 3, "range_min": [0] * 3, "range_max": [2] * 3}
    assert open3d_voxelize(points, **job)["point_row_splits"].tolist() == [0, 2]
    assert client.voxelize(points, **job).voxel_coords.tolist() == [[1, 0, 0], [0, 1, 0]]


def test_a_point_on_the_upper_corner_stays_in_its_batch_item_unlike_in_open3d(
    client, open3d_voxelize
):
    points = np.array([[2, 2, 2], [0, 0, 0]], np.float32)
    job = {
        "voxel_size": [1] * 3,
        "range_min": [0] * 3,
        "range_max": [2] * 3,
        "row_splits": [0, 1, 2],
    }
    assert open3d_voxelize(points, **job)["batch_splits"].tolist() == [0, 0, 2]
    assert client.voxelize(points, **job).batch_splits.tolist() == [0, 1, 2]


def test_a_range_whose_cells_overflow_is_refused_where_open3d_loses_points(client, open3d_voxelize):
    points = np.array([[1], [3e9]])
    job = {"voxel_size": [1], "range_min": [0], "range_max": [4e9]}
    assert open3d_voxelize(points, **job)["point_indices"].tolist() == [0]
    with pytest.raises(hashery.InvalidArgumentError, match="cells"):
        client.voxelize(points, **job)


def test_float64_points_keep_the_precision_that_spconv_rounds_away(client, spconv_voxelize):
    points = np.array([[0.1]])
    job = {"range_min": [0], "range_max": [2], "max_points_per_voxel": 1, "max_voxels": None}
    theirs = spconv_voxelize(points, [0.05], **job)
    ours = client.voxelize(points, [0.05], **job, convention="mmcv", dense=True)
    assert (theirs["voxel_coords"].item(), theirs["voxels"].dtype) == (1, np.float32)
    assert (ours.voxel_coords.item(), ours.voxels.dtype) == (2, np.float64)
    rounded = client.voxelize(points, np.float32([0.05]), **job, convention="mmcv")
    assert rounded.voxel_coords.item() == 1
