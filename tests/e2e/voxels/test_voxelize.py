"""Voxelize, through the Python client, on both devices."""

import functools
import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
from clouds import read_scan
from numpy.testing import assert_array_equal

import hashery

CONVENTIONS = ["open3d", "mmcv"]


def recorded_cases():
    """Without samples there is still one case, which the `samples` fixture skips."""
    folder = os.environ.get("HASHERY_SAMPLE_DIR")
    if not folder:
        return [(None, None)]
    cases = json.loads((Path(folder) / "voxelize.json").read_text())
    return [
        pytest.param(case, convention, id=f"{case['name']}-{convention}")
        for case in cases
        for convention in CONVENTIONS
        if convention in case
    ]


@pytest.fixture(params=CONVENTIONS)
def voxelize(client, request):
    """For behaviour that the conventions share."""
    return functools.partial(client.voxelize, convention=request.param)


def points_by_cell(result):
    groups = np.split(result.point_indices, result.point_row_splits[1:])
    cells = result.voxel_coords.tolist()
    return {tuple(cell): groups[voxel].tolist() for voxel, cell in enumerate(cells)}


@pytest.mark.parametrize(("case", "convention"), recorded_cases())
def test_real_scans_give_the_same_bytes_as_the_library(server, client, samples, case, convention):
    expected = case[convention]
    scans = [read_scan(samples / file, case["features"]) for file in case["files"]]
    points = np.concatenate(scans).astype(case["dtype"])
    assert len(points) == case["points"]
    result = client.voxelize(
        points,
        voxel_size=case["voxel_size"],
        range_min=case["range"][:3],
        range_max=case["range"][3:],
        max_points_per_voxel=case["max_points"],
        max_voxels=case["max_voxels"],
        row_splits=np.cumsum([0, *map(len, scans)]),
        convention=convention,
        dense="voxels" in expected["sha256"],
    )
    assert result.device == server.device
    assert len(result.voxel_coords) == expected["voxels"]
    assert len(result.point_indices) == expected["kept_points"]
    arrays = expected["sha256"]
    hashes = {name: hashlib.sha256(getattr(result, name).tobytes()).hexdigest() for name in arrays}
    assert hashes == expected["sha256"]


def test_a_point_on_the_upper_bound_is_in_the_last_cell(client):
    result = client.voxelize([[2, 0.5, 0.5], [0.5, 1.5, 0.5]], 1, range_min=0, range_max=2)
    assert points_by_cell(result) == {(1, 0, 0): [0], (0, 1, 0): [1]}


def test_a_point_on_the_upper_bound_stays_in_its_batch_item(client):
    points = [[2, 2, 2], [0, 0, 0]]
    result = client.voxelize(points, 1, range_min=0, range_max=2, row_splits=[0, 1, 2])
    assert result.voxel_coords.tolist() == [[1, 1, 1], [0, 0, 0]]
    assert result.batch_splits.tolist() == [0, 1, 2]


def test_mmcv_drops_a_point_on_the_upper_bound_and_returns_x_last(client):
    points = [[2, 0.5, 0.5], [0.5, 1.5, 0.5], [1.5, 0.5, 0.5]]
    result = client.voxelize(
        points, 1, range_min=0, range_max=(2, 2, 5), convention="mmcv", row_splits=[0, 1, 3]
    )
    assert result.voxel_coords.tolist() == [[0, 1, 0], [0, 0, 1]]
    assert (result.point_indices.tolist(), result.batch_splits.tolist()) == ([1, 2], [0, 0, 2])
    assert result.grid_shape == (5, 2, 2)


def test_a_range_that_is_no_multiple_of_the_size_gets_a_last_cell(voxelize):
    result = voxelize([[2.25, 2.25, 2.25]], 1, range_min=0, range_max=2.5)
    assert result.grid_shape == (3, 3, 3)
    assert result.voxel_coords.tolist() == [[2, 2, 2]]


@pytest.mark.parametrize("points", [[], [[9, 9, 9]]], ids=["no points", "out of range"])
def test_nothing_to_do_gives_no_voxels_and_the_next_call_works(voxelize, points):
    result = voxelize(points, 1, range_min=0, range_max=2)
    assert result.voxel_coords.shape == (0, 3)
    assert result.point_indices.tolist() == []
    assert result.point_row_splits.tolist() == [0]
    assert result.batch_splits.tolist() == [0, 0]
    following = voxelize([[1, 1, 1]], 1, range_min=0, range_max=2)
    assert points_by_cell(following) == {(1, 1, 1): [0]}


def test_an_empty_batch_item_has_no_voxels(voxelize):
    result = voxelize([[0, 0, 0], [1, 1, 1]], 1, row_splits=[0, 1, 1, 2])
    assert result.batch_splits.tolist() == [0, 1, 1, 2]


def test_a_hot_voxel_keeps_its_lowest_indices_every_time(voxelize):
    points = np.random.default_rng(1).random((100_000, 3), np.float32)
    for _ in range(3):
        result = voxelize(points, 1, range_min=0, range_max=2, max_points_per_voxel=5)
        assert points_by_cell(result) == {(0, 0, 0): [0, 1, 2, 3, 4]}


@pytest.mark.parametrize(("convention", "cells"), [("open3d", [13, 9, 26]), ("mmcv", [12, 9, 25])])
def test_float32_points_on_borders_round_as_in_the_library(client, convention, cells):
    points = np.array([[0.65], [0.45], [1.3]], np.float32)
    result = client.voxelize(points, [0.05], range_min=0, range_max=2, convention=convention)
    assert points_by_cell(result) == {(cell,): [point] for point, cell in enumerate(cells)}


def test_without_a_range_no_finite_point_is_lost(client):
    points = [[-0.75, 2.25, 0], [np.nan, 0, 0], [1, 3, 0], [0, -np.inf, 0]]
    result = client.voxelize(points, 0.5)
    assert result.range_min == (-1, 2, 0)
    assert points_by_cell(result) == {(0, 0, 0): [0], (4, 2, 0): [2]}
    assert result.grid_shape == (5, 3, 1)


def test_each_dropped_point_is_counted_under_its_reason(voxelize):
    xs = [np.nan] + [7] * 2 + [0.5] * 6 + [2.5] * 3
    result = voxelize(
        np.c_[xs], [1], range_min=0, range_max=4, max_points_per_voxel=2, max_voxels=1
    )
    assert points_by_cell(result) == {(0,): [3, 4]}
    assert result.dropped == hashery.Dropped(
        non_finite_points=1,
        out_of_range_points=2,
        max_voxels_points=3,
        max_points_per_voxel_points=4,
        voxels=1,
    )


@pytest.mark.parametrize("rows", [3, 4, 6])
def test_transposed_points_are_refused_unless_row_splits_say_how_many_there_are(cpu_client, rows):
    with pytest.raises(hashery.InvalidArgumentError, match=r"transposed.*row_splits"):
        cpu_client.voxelize(np.ones((rows, 40)), 1)
    wide = cpu_client.voxelize(np.ones((rows, 40)), 1, row_splits=[0, rows], means=True)
    assert wide.counts.tolist() == [rows]
    assert len(cpu_client.voxelize(np.ones((rows, rows)), 1).point_indices) == rows


def test_a_value_that_is_not_finite_is_left_out_of_its_mean(client):
    points = [[0, 0, 0, 1, np.nan], [0, 0, 0, np.nan, np.inf], [0, 0, 0, 3, np.nan]]
    got = client.voxelize(points, 1, means=True)
    assert_array_equal(got.means, [[0, 0, 0, 2, np.nan]])
    assert got.counts.tolist() == [3]


def test_ten_million_points_fit_in_one_call(client):
    # Point i is in the cell with linear index i % 1,000,000, on a grid of 100 cells an axis.
    cells = np.indices((100, 100, 100), np.int32).reshape(3, -1)[::-1].T
    points = np.tile(np.c_[cells + 0.5, np.zeros(len(cells))].astype(np.float32), (10, 1))
    result = client.voxelize(points, 1, range_min=0, range_max=100)
    assert_array_equal(result.voxel_coords, cells)
    assert_array_equal(result.point_row_splits, np.arange(0, 10**7 + 1, 10))
    assert np.array_equal(result.point_indices.reshape(-1, 10).T.ravel(), np.arange(10**7))
