"""Occupancy maps through the server. tests/engine/occupancy_test.cc holds them to OctoMap."""

import signal

import numpy as np
import pytest

import hashery

HIT, MISS = np.float32(np.log(0.7 / 0.3)), np.float32(np.log(0.4 / 0.6))
SENSOR = (0.5, 0.5, 0.5)
# A wall at x = 5, three cells wide.
WALL = np.array([[5.5, y + 0.5, 0.5] for y in (-1, 0, 1)], np.float32)


def scattered(seed, count=300):
    return np.random.default_rng(seed).uniform(-12, 12, (count, 3))


def at(x, y=0.0, z=0.0):
    pose = np.eye(4)
    pose[:3, 3] = x, y, z
    return pose


def cells_in(pages):
    return [
        (tuple(cell), value)
        for page in pages
        for cell, value in zip(page.coords.tolist(), page.log_odds.tolist(), strict=True)
    ]


def known(space, **conditions):
    return dict(cells_in(space.scan(**conditions)))


@pytest.fixture
def space(client, name):
    space = client.create_occupancy(name, voxel_size=1)
    space.insert(WALL, origin=SENSOR)
    return space


def test_find_tells_occupied_from_free_and_unknown(space):
    found = space.find([[5.1, 0.2, 0.9], [2, 0, 0], [-3, 0, 0], [np.nan, 0, 0]])
    np.testing.assert_array_equal(found.log_odds, np.float32([HIT, MISS, np.nan, np.nan]))
    assert found.log_odds.dtype == np.float32
    assert found.occupied.tolist() == [True, False, False, False]
    assert found.free.tolist() == [False, True, False, False]
    assert found.coords.tolist() == [[5, 0, 0], [2, 0, 0], [-3, 0, 0], [0, 0, 0]]
    assert space.find(cells=[[5, 1, 0]]).occupied.tolist() == [True]
    assert space.find(np.ones((4, 2, 3))).free.shape == (4, 2)


def test_an_obstacle_that_has_left_becomes_free(space):
    for _ in range(3):
        done = space.insert([[8, 0, 0]], pose=at(*SENSOR))
    assert (done.rays, done.hit_cells, done.missed_cells) == (1, 1, 8)
    assert space.find(cells=[[5, 0, 0]]).free.all()


def test_rays_stop_at_the_first_occupied_cell(space):
    directions = [[2, 0, 0], [0, 1, 0], [0, 0, 0]]
    hits = space.raycast(SENSOR, directions, max_range=50)
    assert hits.found.tolist() == [True, False, False]
    assert hits.coords[0].tolist() == [5, 0, 0]
    np.testing.assert_array_equal(hits.distances, [4.5, np.nan, np.nan])
    # From behind through unknown cells, from inside, and from too far.
    origins = [[30, 1.5, 0.5], [5.5, 0.5, 0.5], [60, 0.5, 0.5]]
    hits = space.raycast(origins, np.float32([[-1, 0, 0]] * 3), max_range=50)
    np.testing.assert_array_equal(hits.distances, [24, 0, np.nan])


def test_requests_in_a_pipeline_get_their_own_answers(client, space):
    with client.pipeline() as pipeline:
        casts = [
            pipeline.submit(space.raycast, (x, 0.5, 0.5), [[1, 0, 0]], 9) for x in (0, 0, 1, 2)
        ]
        finds = [pipeline.submit(space.find, cells=[[x, 0, 0]]) for x in (4, 5)]
    assert [cast.result().distances[0] for cast in casts] == [5, 5, 4, 3]
    assert [find.result().log_odds[0] for find in finds] == [MISS, HIT]


def test_scans_and_erases_choose_cells_by_region_and_state(space):
    space.insert(scattered(1))
    everything = known(space)
    assert cells_in(space.scan(page_rows=777)) == list(everything.items())
    assert max(map(len, space.scan(page_rows=777))) == 777
    assert known(space, state="occupied") == {c: v for c, v in everything.items() if v >= 0}
    box = hashery.Box((0, -np.inf, -3), (20, np.inf, 2))
    inside = {c: v for c, v in everything.items() if c[0] >= 0 and -3 <= c[2] <= 1}
    assert known(space, inside=box) == inside
    assert space.erase(outside=box).count == len(everything) - len(inside)
    assert known(space) == inside
    assert len(space) == len({tuple(x // 8 for x in cell) for cell in inside})


def test_a_scan_fails_if_its_map_is_replaced(client, space, name):
    pages = space.scan(page_rows=1)
    next(pages)
    client.create_occupancy(f"{name}.new", 1).rename(name, replace=True)
    with pytest.raises(hashery.AbortedError, match="replaced"):
        next(pages)


def test_a_costmap_is_laid_out_as_ros_has_it(space):
    space.insert([[2.5, 0.5, 3.5]], origin=(2.5, 0.5, 2.5))
    costmap = space.costmap(z=(0.2, 2.0))
    assert (costmap.origin, costmap.resolution, costmap.cells.dtype) == ((0, -1), 1, np.int8)
    assert costmap.cells[1].tolist() == [0, 0, 0, 0, 0, 100]
    assert costmap.cells[:, 0].tolist() == [-1, 0, -1]
    assert space.costmap(z=(0, 4), x=(1, 3), y=(0, 2)).cells.tolist() == [[0, 100], [-1, -1]]
    assert space.costmap(z=(9, 10)).cells.shape == (0, 0)


def test_changes_keep_a_copy_equal(client, name):
    space, copy, version = client.create_occupancy(name, 1, track_changes=True), {}, None
    for write in (
        lambda: space.insert(scattered(2)),
        lambda: space.erase(inside=hashery.Sphere((9, 9, 0), 14)),
        lambda: space.insert(scattered(3, 9), pose=at(5)),
    ):
        write()
        delta = space.changes(version, page_rows=7)
        for page in delta:
            for cell in page.erased.tolist():
                copy.pop(tuple(cell), None)
            copy.update(cells_in([page]))
        version = delta.version
        assert copy == known(space)


def test_a_scan_that_changes_no_cell_is_no_change(client, name):
    space = client.create_occupancy(name, 1, clamp=(0.45, 0.6), track_changes=True)
    space.insert(WALL)
    version = space.changes().version
    space.insert(WALL)
    assert list(space.changes(version)) == []


def test_a_map_survives_a_kill_and_a_backup_and_is_the_same_on_the_cpu(deployment, tmp_path):
    with deployment.connect() as client:
        space = client.create_occupancy("space", 0.5, hit=0.8, miss=0.3, clamp=(0.2, 0.9))
        for seed in range(4):
            space.insert(scattered(seed), pose=at(seed), max_range=11)
            space.erase(inside=hashery.Sphere((seed, 8, 0), 6))
            if seed == 1:
                space.snapshot()
        before = cells_in(space.scan())
        space.backup(tmp_path / "backup")
    deployment.restart(signal.SIGKILL, device="cpu")
    with deployment.connect() as client:
        info = client.restore("copy", tmp_path / "backup")
        assert (info.kind, info.hit, info.miss, info.clamp) == ("occupancy", 0.8, 0.3, (0.2, 0.9))
        for name in ("space", "copy"):
            assert cells_in(client.occupancy(name).scan()) == before


def test_a_scan_whose_reply_is_lost_counts_once(relay, relayed, name):
    space = relayed.create_occupancy(name, 1)
    relay.losses.update(InsertScan=1, EraseCells=1)
    assert space.insert(WALL, origin=SENSOR).hit_cells == 3
    assert space.find(WALL).log_odds.tolist() == [HIT] * 3
    assert space.erase(state="occupied").count == 3


def test_the_six_kitti_scans_give_octomaps_counts_in_little_log_and_memory(client, name, samples):
    space = client.create_occupancy(name, 0.2, durability="async")
    counts, logged = [], [0]
    for number, pose in enumerate(np.loadtxt(samples / "kitti/poses_velodyne.txt")):
        points = np.fromfile(samples / f"kitti/kitti00_{number:06}.bin", np.float32).reshape(-1, 4)
        done = space.insert(points, pose=pose.reshape(3, 4), max_range=50)
        counts.append((done.hit_cells, done.missed_cells))
        logged.append(space.describe().disk_bytes)
    assert max(np.diff(logged)) <= 4e6
    assert space.describe().memory_bytes <= 8 * 512 * len(space)
    assert counts[0] == (29_811, 764_244)
    totals = [sum(map(len, space.scan(state=state))) for state in ("occupied", "free")]
    assert totals == [66_116, 942_795]


def test_tensors_come_back_where_they_came_from(space, torch_device):
    torch = pytest.importorskip("torch")
    points = torch.from_numpy(WALL).to(torch_device)
    assert space.insert(points, origin=SENSOR).hit_cells == 3
    assert space.find(points).occupied.device == points.device
    assert space.raycast(points[0] * 0 + 0.5, points - 0.5, 9).found.all()
    assert space.raycast(points, points, 9).distances.tolist() == [0, 0, 0]


def test_float32_too_coarse_for_the_map_is_refused(cpu_client, name):
    space, far = cpu_client.create_occupancy(name, 0.1), np.array([[0.05, 5.4e6, 0.05]])
    assert np.isnan(space.find(far.astype(np.float32)).log_odds).all()
    space.insert(np.float32([[1, 0, 0]]), pose=at(*far[0]))
    assert space.find(far).free.all()
    far = far.astype(np.float32)
    grid, pose = cpu_client.create_grid(f"{name}.grid", 0.1), np.float32(at(*far[0]))
    for call in (
        lambda: space.insert(WALL, pose=pose),
        lambda: grid.insert(WALL, pose=pose),
        lambda: grid.merge(grid, pose=pose),
        lambda: space.find(far),
        lambda: space.raycast(np.tile(far, (2, 1)), np.ones((2, 3)), 5),
        lambda: space.raycast(far[0], np.ones((2, 3)), 5),
        lambda: space.insert(far, origin=far[0]),
        lambda: space.insert(far.astype(np.float64), origin=far[0]),
    ):
        with pytest.raises(hashery.InvalidArgumentError, match="float64"):
            call()


REFUSALS = {
    "point 1 would cross more than 65536 cells.*max_range": lambda x: x.insert(
        [[1] * 3, [1e7] * 3]
    ),
    "max_range: got -1.*leave it out": lambda x: x.insert(WALL, max_range=-1),
    "pose: got a matrix that flattens": lambda x: x.insert(WALL, pose=np.zeros((3, 4))),
    "origin: got 2 numbers": lambda x: x.insert(WALL, origin=(1, 2)),
    "transposed": lambda x: x.insert(scattered(0).T),
    "max_range: got inf.*at most 32768": lambda x: x.raycast(SENSOR, WALL, np.inf),
    "origins: got 2, expected one for each": lambda x: x.raycast(WALL[:2], WALL, 5),
    "cast fewer at a time": lambda x: x.raycast(SENSOR, np.ones((40_000, 3)), 30_000),
    "clear the map": lambda x: x.erase(),
    "state": lambda x: x.scan(state="full"),
    "z: .*two numbers": lambda x: x.costmap(z=1),
    "x: got 1e.12.*where the map ends": lambda x: x.costmap(z=(0, 1), x=(1e12, 2e12)),
    "z: got 2 and 1": lambda x: x.costmap(z=(2, 1)),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_bad_call_names_its_cause_and_changes_nothing(cpu_client, name, cause):
    space = cpu_client.create_occupancy(name, 1)
    with pytest.raises(hashery.InvalidArgumentError, match=cause):
        REFUSALS[cause](space)
    assert len(space) == 0


def test_definitions_are_checked_and_kinds_kept_apart(cpu_client, name):
    for bad in ({"voxel_size": 0}, {"hit": 0.5}, {"miss": 0}, {"clamp": (0.9, 0.1)}, {"clamp": 1}):
        with pytest.raises(hashery.InvalidArgumentError, match=next(iter(bad))):
            cpu_client.create_occupancy(name, **{"voxel_size": 1} | bad)
    space = cpu_client.create_occupancy(name, 0.5, hit=0.8)
    assert cpu_client.create_occupancy(name, like=space, exist_ok=True).voxel_size == 0.5
    with pytest.raises(hashery.AlreadyExistsError, match=r"hit 0\.8"):
        cpu_client.create_occupancy(name, 0.5, exist_ok=True)
    with pytest.raises(hashery.FailedPreconditionError, match="is an occupancy map, not a grid"):
        cpu_client.grid(name)
