"""Making and opening grids, and what a wrong call on one is told."""

import numpy as np
import pytest
import wire
from refusals import assert_refused, cases
from wire import tensor

import hashery
from hashery import Box, Sphere

POINT = [[0, 0, 0, 1]]
MOVED = np.eye(4) + np.eye(4, k=3)
SHEARED = np.eye(4) + np.eye(4, k=1) / 4

BAD_GRIDS = {
    "zero size": ({"voxel_size": 0}, "voxel_size: got 0"),
    "NaN size": ({"voxel_size": (1, np.nan, 1)}, "voxel_size: got nan"),
    "two sizes": ({"voxel_size": (1, 1)}, "voxel_size: got 2 numbers, expected 3"),
    "no size": ({"voxel_size": None}, "expected a voxel_size"),
    "endless origin": ({"origin": np.inf}, "origin: got inf"),
    "feature list": ({"features": ["a"]}, "features: .* feature names"),
    "feature rule": ({"features": {"a": "sum"}}, '"a": .* one of mean, min, max, latest'),
    "feature name": ({"features": {"a b": "min"}}, 'feature name.*"a b"'),
    "many features": ({"features": {f"f{n}": "min" for n in range(33)}}, "features: got 33"),
    "no voxels": ({"max_voxels": 0}, "max_voxels: got 0"),
    "durability": ({"durability": "always"}, "durability: .* one of sync, async, snapshot, none"),
}

BAD_CALLS = {
    "feature missing": (lambda g: g.insert([[0, 0, 0]]), r"points: .*\b3\b.*\b4\b"),
    "flat points": (lambda g: g.insert([0, 0, 0, 1]), r"points: got float64\[4\]"),
    "text points": (lambda g: g.insert([["0"] * 4]), "points: .*expected numbers"),
    "rotation only": (lambda g: g.insert(POINT, pose=np.eye(3)), r"pose: got shape \[3, 3\]"),
    "transposed pose": (lambda g: g.insert(POINT, pose=MOVED.T), "pose: last row: .*last column"),
    "NaN pose": (lambda g: g.insert(POINT, pose=np.full((3, 4), np.nan)), "pose: got nan"),
    "zero pose": (lambda g: g.insert(POINT, pose=np.zeros((3, 4))), "pose: .* flattens"),
    "flat pose": (lambda g: g.insert(POINT, pose=np.diag([1, 1, 0, 1])), "pose: .* flattens"),
    "stretching pose": (lambda g: g.insert(POINT, pose=np.diag([1, 2, 1, 1])), "pose: .* stretch"),
    "shearing pose": (lambda g: g.insert(POINT, pose=SHEARED), "pose: .* shears"),
    "NaN time": (lambda g: g.insert(POINT, time=np.nan), "time: got nan"),
    "negative range": (lambda g: g.insert(POINT, min_range=-1), "min_range: got -1"),
    "crossed ranges": (lambda g: g.insert(POINT, min_range=2, max_range=1), "max_range: got 1"),
    "find nothing": (lambda g: g.find(), "either points or cells"),
    "find both": (lambda g: g.find(POINT, cells=[[0, 0, 0]]), "either points or cells"),
    "find narrow": (lambda g: g.find([[0, 0]]), r"points: .*\b2\b.*\b3\b"),
    "half cells": (lambda g: g.find(cells=[[0.5, 0, 0]]), "cells: got 0.5"),
    "narrow cells": (lambda g: g.erase(cells=[[0, 0]]), r"cells: got int32\[1, 2\]"),
    "negative radius": (lambda g: g.nearest(POINT, -1), "radius: got -1"),
    "NaN radius": (lambda g: g.nearest(POINT, np.nan), "radius: got nan"),
    "erase nothing": (lambda g: g.erase(), r"clear\(\) erases every voxel"),
    "erase both": (lambda g: g.erase(cells=[], older_than=1), "either cells, or"),
    "tuple region": (lambda g: g.erase(inside=(0, 1)), "inside: .*hashery.Box or a hashery.Sphere"),
    "crossed box": (lambda g: g.erase(outside=Box(1, 0)), "outside: min: got 1"),
    "flat box": (lambda g: g.erase(outside=Box((0, 0), (1, 1))), "outside: min: got 2 numbers"),
    "NaN centre": (lambda g: g.erase(outside=Sphere(np.nan, 1)), "outside: center: got nan"),
    "negative sphere": (lambda g: g.erase(outside=Sphere(0, -1)), "outside: radius: got -1"),
    "NaN age": (lambda g: g.erase(older_than=np.nan), "older_than: got nan"),
    "negative count": (lambda g: list(g.scan(min_count=-1)), "min_count: got -1"),
}

POINTS = tensor(POINT, "float32")
TRANSPOSED = tensor(np.ones((4, 40)), "float32")
BAD_MESSAGES = {
    "no points": (("InsertPoints", {}), "points"),
    "integer points": (("InsertPoints", {"points": tensor(POINT)}), "points: got int64"),
    "byte count": (("InsertPoints", {"points": POINTS | {"data": b"abc"}}), "points: got 3 bytes"),
    "short pose": (("InsertPoints", {"points": POINTS, "pose": [1]}), "pose: got 1 numbers"),
    "transposed insert": (("InsertPoints", {"points": TRANSPOSED}), r"\[4, 40\].* transposed"),
    "transposed find": (("FindVoxels", {"points": TRANSPOSED}), r"\[4, 40\].* transposed"),
    "transposed nearest": (("FindNearest", {"points": TRANSPOSED}), r"\[4, 40\].* transposed"),
    "nowhere": (("FindVoxels", {}), "points|cells"),
    "wide cells": (("FindVoxels", {"cells": tensor([[0, 0, 0]])}), "cells: got int64"),
    "nothing": (("EraseVoxels", {}), "cells|filter"),
    "no condition": (("EraseVoxels", {"filter": {}}), "filter|condition"),
    "no shape": (("EraseVoxels", {"filter": {"inside": {}}}), "inside: .*box or a sphere"),
    "negative page": (("ScanVoxels", {"page_rows": -1}), "page_rows: got -1"),
}


@pytest.fixture
def grid(cpu_client, name):
    made = cpu_client.create_grid(name, 1, features={"intensity": "mean"})
    made.insert(POINT)
    return made


def assert_unchanged(grid):
    assert (len(grid), grid.find(POINT).counts.tolist()) == (1, [1])


def test_a_grid_describes_itself(client, name):
    features = {"b": "latest", "a": "min"}
    client.create_grid(
        name, (1, 2, 3), origin=-1, features=features, index="slab", capacity=100, max_voxels=500
    ).insert([[0, 0, 0, 1, 2]])
    grid = client.grid(name)
    assert (grid.name, grid.voxel_size, grid.origin) == (name, (1, 2, 3), (-1, -1, -1))
    assert list(grid.features.items()) == list(features.items())
    info = grid.describe()
    assert (info.kind, info.index, info.durability, info.size) == ("grid", "slab", "sync", 1)
    assert (info.max_voxels, info.key, info.columns) == (500, None, {})
    assert info.capacity >= 100
    grid.rename(f"{name}.new")
    grid.clear()
    assert len(client.grid(f"{name}.new")) == 0


def test_exist_ok_opens_only_the_same_grid(cpu_client, name, grid):
    same = {"voxel_size": 1, "features": {"intensity": "mean"}, "exist_ok": True}
    assert len(cpu_client.create_grid(name, **same, capacity=99)) == 1
    for other in ({"exist_ok": False}, {"voxel_size": 2}, {"origin": 1}, {"features": {}}):
        with pytest.raises(hashery.AlreadyExistsError, match=name):
            cpu_client.create_grid(name, **same | other)
    with pytest.raises(hashery.AlreadyExistsError, match=name):
        cpu_client.create_table(name, key=("int32", 3), exist_ok=True)


def test_a_grid_is_no_table_and_a_table_no_grid(cpu_client, name, grid):
    table = cpu_client.create_table(f"{name}.table", key=("int32", 3))
    with pytest.raises(hashery.FailedPreconditionError, match="is a grid, not a table"):
        cpu_client.table(grid.name)
    with pytest.raises(hashery.FailedPreconditionError, match="is a table, not a grid"):
        cpu_client.grid(table.name)
    cells = tensor([[0, 0, 0]], "int32")
    calls = [(method, grid.name, {"keys": cells}) for method in ("Insert", "Find", "Erase")]
    calls += [("Scan", grid.name, {}), ("ReadRows", grid.name, {"rows": tensor([0])})]
    calls += [(m, table.name, {"points": POINTS}) for m in ("InsertPoints", "FindNearest")]
    calls += [("EraseVoxels", table.name, {"cells": cells}), ("ScanVoxels", table.name, {})]
    for method, session, fields in calls:
        refusal = wire.refusal(cpu_client.address, method, name=session, **fields)
        assert_refused(refusal, "FAILED_PRECONDITION", "grid")
    assert_unchanged(grid)


@cases(BAD_GRIDS)
def test_a_bad_definition_is_refused(cpu_client, name, given, cause):
    with pytest.raises(hashery.InvalidArgumentError, match=cause):
        cpu_client.create_grid(name, **{"voxel_size": 1} | given)
    with pytest.raises(hashery.NotFoundError):
        cpu_client.grid(name)


@cases(BAD_CALLS)
def test_a_bad_call_names_its_cause_and_changes_nothing(grid, given, cause):
    with pytest.raises(hashery.InvalidArgumentError, match=cause):
        given(grid)
    assert_unchanged(grid)


@cases(BAD_MESSAGES)
def test_a_bad_message_names_its_cause_and_changes_nothing(cpu_server, grid, given, cause):
    method, fields = given
    refusal = wire.refusal(cpu_server.address, method, name=grid.name, **fields)
    assert_refused(refusal, "INVALID_ARGUMENT", cause)
    assert_unchanged(grid)


@pytest.mark.parametrize("shape", [(3, 4), (4, 4), (3, 16), (1, 100), (17, 100)])
def test_a_small_or_wide_array_is_still_points(grid, shape):
    assert grid.insert(np.ones(shape)).points_kept == shape[0]


def test_a_pose_may_be_rounded_mirrored_or_scaled_alike_on_all_axes(grid):
    random = np.random.default_rng(0)
    for _ in range(20):
        pose = np.c_[np.linalg.qr(random.normal(size=(3, 3)))[0], random.normal(size=3)]
        for variant in (pose.round(3), pose.round(6), np.float32(pose), -pose, pose / 1000):
            assert grid.insert(POINT, pose=variant).points_kept == 1


def test_points_whose_features_are_not_the_grids_are_refused(cpu_client, name):
    grid = cpu_client.create_grid(name, 1, features={"intensity": "max", "ring": "latest"})
    insert = {"name": name, "points": tensor([[0, 0, 0, 1, 2]], "float32")}
    for names in (["ring", "intensity"], ["intensity"], ["intensity", "ring", "label"]):
        refusal = wire.refusal(cpu_client.address, "InsertPoints", features=names, **insert)
        assert_refused(refusal, "FAILED_PRECONDITION", 'the grid has "intensity", "ring"')
    assert len(grid) == 0
    wire.call(cpu_client.address, "InsertPoints", features=["intensity", "ring"], **insert)
    assert len(grid) == 1


def test_results_sum_up_and_name_their_features(grid):
    assert repr(grid).endswith("voxel_size (1.0, 1.0, 1.0), features intensity mean>")
    got = grid.find([[0, 0, 0], [1, 1, 1]])
    assert "1 of 2 voxels found, features ['intensity']" in repr(got)
    assert ("intensity" in got, "colour" in got) == (True, False)
    with pytest.raises(KeyError, match="colour"):
        got["colour"]
    assert "1 voxels erased" in repr(grid.erase(older_than=np.inf))
