"""Every output of voxelize against a model, alone and among concurrent calls."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from clouds import random_job, with_non_finite
from models.voxelize_model import assert_as_modelled, voxelize_fully
from numpy.testing import assert_array_equal

import hashery

each_convention = pytest.mark.parametrize("convention", ["open3d", "mmcv"])
OPTIONAL = {"point_indices", "point_row_splits", "voxels", "counts", "means", "point_voxels"}


@each_convention
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_output_is_as_modelled_in_1_to_8_dimensions(client, convention, dtype):
    for seed, dims in enumerate([*range(1, 9), *[3] * 8]):
        points, job = random_job(seed, dims, dtype)
        points, job = with_non_finite(points, dims, seed), job | {"convention": convention}
        assert_as_modelled(voxelize_fully(client, points, job), points, job)


@each_convention
@pytest.mark.parametrize(
    ("options", "present"),
    [
        ({}, {"point_indices", "point_row_splits"}),
        ({"ragged": False}, set()),
        ({"ragged": False, "dense": True}, {"voxels", "counts"}),
        ({"ragged": False, "means": True}, {"means", "counts"}),
        ({"ragged": False, "point_voxels": True}, {"point_voxels"}),
    ],
    ids=["default", "cells only", "dense", "means", "point_voxels"],
)
def test_only_the_outputs_asked_for_come_back(cpu_client, client, convention, options, present):
    points, job = random_job(1, 3, "float32")
    job |= {"convention": convention, "max_points_per_voxel": 3, "max_voxels": 100}
    for cloud, splits in ((points, job["row_splits"]), (points[:0], None)):
        result = client.voxelize(cloud, **job | {"row_splits": splits}, **options)
        full = voxelize_fully(cpu_client, cloud, job | {"row_splits": splits})
        assert {field for field in OPTIONAL if getattr(result, field) is not None} == present
        assert_array_equal(result.voxel_coords, full.voxel_coords[:, 1:])
        assert result.dropped == full.dropped
        for field in present:
            assert_array_equal(getattr(result, field), getattr(full, field), strict=True)


@each_convention
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_without_a_range_every_finite_point_gets_a_voxel(client, convention, dtype):
    for seed in range(20):
        points, job = random_job(seed, 3, dtype)
        points = with_non_finite(points, 3, seed)
        result = client.voxelize(
            points, job["voxel_size"], convention=convention, point_voxels=True
        )
        assert_array_equal(result.point_voxels >= 0, np.isfinite(points).all(axis=1))
        assert (result.voxel_coords.max(axis=0) + 1).tolist() == list(result.grid_shape)


@each_convention
@pytest.mark.parametrize("has_range", [True, False], ids=["with a range", "without"])
def test_concurrent_calls_with_the_same_settings_each_get_their_own_result(
    client, convention, has_range
):
    callers, calls = 8, 6
    settings = {"voxel_size": [1, 1, 1], "max_points_per_voxel": 3, "max_voxels": 200}
    settings |= {"convention": convention} | (
        {"range_min": -6, "range_max": 6} if has_range else {}
    )
    random = np.random.default_rng(0)
    jobs = []
    for number in range(callers * calls):
        count = random.integers(1, 2000) if number % 7 else 0
        points = random.normal(number / 10, 3, (count, 4 + number % 2)).astype(np.float32)
        splits = [0, count // 3, count] if number % 3 else None
        jobs.append((with_non_finite(points, 3, number), settings | {"row_splits": splits}))
    together = threading.Barrier(callers, timeout=60)

    def call(job):
        together.wait()
        return voxelize_fully(client, *job)

    with ThreadPoolExecutor(callers) as pool:
        results = list(pool.map(call, jobs))
    for result, job in zip(results, jobs, strict=True):
        for field, alone in vars(voxelize_fully(client, *job)).items():
            assert_array_equal(getattr(result, field), alone, err_msg=field, strict=True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dense": True}, "dense: .*max_points_per_voxel"),
        ({"means": "yes"}, "means: got 'yes', expected True or False"),
        ({"convention": "spconv"}, "convention: got 'spconv', expected one of open3d, mmcv"),
        ({"convention": "mmcv", "range_min": 0, "range_max": 1e30}, "cells"),
    ],
    ids=str,
)
def test_a_wrong_option_is_named(cpu_client, options, cause):
    with pytest.raises(hashery.InvalidArgumentError, match=cause):
        cpu_client.voxelize([[0, 0, 0]], 1, **options)


@pytest.mark.parametrize("length", [2**30, 2**62, 2**63 - 1])
def test_a_dense_output_too_large_to_send_is_refused_and_the_next_call_works(client, length):
    points = [[0, 0, 0, 1], [5, 0, 0, 1]]
    with pytest.raises((hashery.ResourceExhaustedError, hashery.InvalidArgumentError)):
        client.voxelize(points, 1, max_points_per_voxel=length, dense=True)
    assert client.voxelize(points, 1, max_points_per_voxel=2, dense=True).voxels.shape == (2, 2, 4)
