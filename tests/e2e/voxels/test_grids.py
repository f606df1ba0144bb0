"""Adding points to grids and finding voxels, on both devices."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from clouds import read_scan, with_non_finite
from contents import FEATURES, arrays_of, contents_of
from models.grid_model import GridModel
from numpy.testing import assert_allclose, assert_array_equal

import hashery


def random_pose(random):
    pose = np.eye(4)
    pose[:3, :3], _ = np.linalg.qr(random.normal(size=(3, 3)))
    pose[:3, 3] = random.normal(0, 1, 3)
    return pose


def test_negative_positions_round_down(client, name):
    grid = client.create_grid(name, voxel_size=1)
    grid.insert([[-0.5, 0, 0], [0.5, 0, 0], [-1.0, 0, 0]])
    (page,) = grid.scan()
    assert (page.coords[:, 0].tolist(), page.counts.tolist()) == ([-1, 0], [2, 1])
    assert_allclose(page.centroids[:, 0], [-0.75, 0.5], atol=2**-32)


def test_a_centroid_is_the_mean_of_its_points(client, name):
    grid = client.create_grid(name, 1)
    grid.insert([[0.1, 0.1, 0.1], [0.3, 0.3, 0.3]])
    assert_allclose(grid.find([[0.9, 0.9, 0.9]]).centroids, [[0.2, 0.2, 0.2]], atol=2**-32)


@pytest.mark.parametrize("x", [3e9, -3e9, 1e308])
def test_a_point_too_far_for_a_cell_is_refused_and_nothing_is_inserted(client, name, x):
    grid = client.create_grid(name, 0.1)
    with pytest.raises(hashery.InvalidArgumentError, match=r"(?=.*(int32|2147483|2\^31)).*origin"):
        grid.insert([[0, 0, 0], [x, 0, 0]])
    assert len(grid) == 0
    assert grid.insert([[1, 1, 1]]).new_voxels == 1
    assert grid.find([[1, 1, 1], [x, 0, 0]]).rows.tolist() == [0, -1]


def test_the_outermost_cells_work(client, name):
    grid = client.create_grid(name, 1)
    corners = np.array([[2**31 - 1] * 3, [-(2**31)] * 3, [-1] * 3])
    grid.insert(corners + 0.5)
    assert grid.find(cells=corners).centroids.tolist() == (corners + 0.5).tolist()
    assert grid.nearest(corners + 1.25, 2).rows.tolist() == [0, 1, 2]


def test_map_coordinates_in_the_millions_keep_their_millimetres(client, name):
    grid = client.create_grid(name, 0.1)
    grid.insert([[500_000.011, 5_400_000.022, 100.033], [500_000.013, 5_400_000.024, 100.035]])
    (page,) = grid.scan()
    assert_allclose(page.centroids, [[500_000.012, 5_400_000.023, 100.034]], rtol=0, atol=1e-8)


@pytest.mark.parametrize("index", ["linear", "cuckoo", "slab"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_inserts_and_erases_follow_the_model(client, name, index, dtype):
    random = np.random.default_rng(5)
    grid = client.create_grid(
        name, (0.5, 0.7, 1.1), origin=(0.2, -3, 100), features=FEATURES, index=index
    )
    model = GridModel(grid)
    for step in range(8):
        points = with_non_finite(random.normal(0, 2, (700, 8)).astype(dtype), 3, step)
        points[:, 3:][random.random((700, 5)) < 0.1] = (np.nan, np.inf, -np.inf)[step % 3]
        options = {"time": random.normal()}
        options |= {"pose": random_pose(random)} if step % 2 else {}
        options |= {"min_range": 1, "max_range": 4.5} if step % 4 > 1 else {}
        assert grid.insert(points, **options) == model.insert(points, **options)
        cells = random.integers((-5, 0, -94), (5, 8, -88), (100, 3))
        done = grid.erase(cells=cells)
        assert (done.erased.tolist(), done.count) == (model.erase(cells), done.erased.sum())
    model.assert_matches(arrays_of(grid))


def test_results_have_the_same_bits_however_points_are_split_and_on_the_cpu(
    client, cpu_client, name
):
    random = np.random.default_rng(6)
    points = random.normal(0, 1.5, (150_000, 7)).astype(np.float32)
    points[::3, :3] *= 0.01
    points[:, 3:] *= 10.0 ** random.integers(-8, 8, (len(points), 1))
    points[:, 3:][random.random((len(points), 4)) < 0.01] = np.nan
    pose = random_pose(random)

    def build(on, parts):
        grid = on.create_grid(f"{name}.{parts}", 0.3, features=FEATURES)
        for part in np.split(points, np.sort(random.integers(0, len(points), parts - 1))):
            grid.insert(part, pose=pose, time=1)
        return contents_of(grid)

    whole = build(cpu_client, 1)
    assert build(client, 2) == whole
    assert build(client, 60) == whole


def test_concurrent_writers_build_the_same_map_as_one(client, name):
    scans = np.random.default_rng(7).normal(0, 2, (64, 500, 4))
    shared, serial = (client.create_grid(f"{name}.{n}", 0.5, features={"top": "max"}) for n in "ab")
    with ThreadPoolExecutor(8) as pool:
        done = list(pool.map(lambda n: shared.insert(scans[n], time=n), range(len(scans))))
    for number, scan in enumerate(scans):
        serial.insert(scan, time=number)
    assert sum(each.new_voxels for each in done) == len(shared) == len(serial)
    expected = arrays_of(serial)
    got = shared.find(cells=expected["coords"])
    for field in ("counts", "centroids", "times"):
        assert_array_equal(getattr(got, field), expected[field])
    assert_array_equal(got["top"], expected["top"])


def test_features_order_signed_zeros_and_leave_out_a_nan(client, name):
    grid = client.create_grid(name, 1, features=FEATURES)
    for x, values in enumerate(([0.0, -0.0, 0.0], [1, np.nan, 2])):
        grid.insert([[x, 0, 0, *[value] * 4] for value in values])
    (page,) = grid.scan()
    assert np.signbit([page["low"][0], page["high"][0]]).tolist() == [True, False]
    assert_array_equal([page[feature][1] for feature in FEATURES], [1.5, 1, 2, 2])


def test_float32_points_further_apart_than_a_voxel_are_refused(client, name):
    grid = client.create_grid(name, 0.1)
    survey = np.c_[np.zeros(10), 5_400_000.05 + np.arange(10) / 10, np.zeros(10)]
    scan = np.float32([[1, 1, 1], survey[0]])
    refused = pytest.raises(hashery.InvalidArgumentError, match=r"y reaches 1048576.*float64")
    with refused:
        grid.insert(np.float32(survey))
    assert len(grid) == 0
    assert grid.insert(scan, max_range=100).points_kept == 1
    assert grid.find(scan).found.tolist() == grid.nearest(scan, 1).found.tolist() == [True, False]

    assert grid.insert(survey).new_voxels == 10
    with refused:
        grid.find(np.float32(survey))
    with refused:
        grid.nearest(np.float32(survey), 1)
    assert grid.find(survey).found.all()


def test_range_limits_include_their_borders_and_apply_before_the_pose(client, name):
    grid = client.create_grid(name, 1)
    pose = np.c_[np.eye(3), [100, 0, 0]]
    done = grid.insert([[x, 0, 0] for x in range(5)], pose=pose, min_range=1, max_range=3)
    assert (done.points_kept, done.out_of_range_points) == (3, 2)
    assert arrays_of(grid)["coords"][:, 0].tolist() == [101, 102, 103]


def test_the_time_defaults_to_the_servers_clock(client, name):
    grid = client.create_grid(name, 1)
    before = time.time()
    grid.insert([[0, 0, 0]])
    assert before - 1 <= grid.find([[0, 0, 0]]).times[0] <= time.time() + 1


def test_a_miss_has_no_row_no_count_and_no_numbers(client, name):
    grid = client.create_grid(name, 1, features={"intensity": "mean"})
    grid.insert([[0.5, 0.5, 0.5, 7]], time=3)
    by_point = grid.find([[0, 0, 0, 9], [5, 5, 5, 9], [np.nan, 0, 0, 9]])
    for got in (by_point, grid.find(cells=[[0, 0, 0], [5, 5, 5], [-1, 0, 0]])):
        assert (got.rows.tolist(), got.found.tolist()) == ([0, -1, -1], [True, False, False])
        assert (got.counts.tolist(), got.coords.any(), got.distances) == ([1, 0, 0], False, None)
        assert_array_equal(np.c_[got.times, got["intensity"]], [[3, 7], *[[np.nan] * 2] * 2])
        assert np.isnan(got.centroids[1:]).all()


def test_empty_requests_and_an_empty_grid_work(client, name):
    grid = client.create_grid(name, 1, features={"intensity": "mean"})
    assert grid.insert([]).points_kept == grid.insert([[np.inf, 0, 0, 1]]).points_kept == 0
    assert grid.find([]).centroids.shape == grid.find(cells=[]).coords.shape == (0, 3)
    assert grid.nearest([], 1).distances.shape == grid.erase(cells=[]).erased.shape == (0,)
    assert not grid.nearest([[0, 0, 0]], np.inf).found.any()
    assert (grid.erase(older_than=np.inf).count, list(grid.scan()), len(grid)) == (0, [], 0)


def test_a_full_grid_refuses_the_whole_insert(client, name):
    grid = client.create_grid(name, 1, max_voxels=2)
    grid.insert([[0, 0, 0]])
    with pytest.raises(hashery.ResourceExhaustedError, match="max_voxels"):
        grid.insert([[0, 0, 0], [1, 0, 0], [2, 0, 0]])
    assert grid.insert([[0, 0, 0], [1, 0, 0], [1, 0, 0]]).new_voxels == 1
    assert arrays_of(grid)["counts"].tolist() == [2, 2]


def test_upkeep_changes_no_voxel(client, name):
    grid = client.create_grid(name, 1, features={"intensity": "mean"})
    grid.insert([[x, 0, 0, x] for x in range(100)])
    grid.erase(outside=hashery.Sphere(0, 9.5))
    before = {field: array.tolist() for field, array in arrays_of(grid).items()}
    assert grid.reserve(10_000).capacity >= 10_000
    assert grid.set_index("cuckoo").index == grid.describe().index == "cuckoo"
    assert grid.shrink().end_row == sum(grid.stats().probe_lengths) == 10
    assert {field: array.tolist() for field, array in arrays_of(grid).items()} == before


def kitti(samples):
    poses = np.loadtxt(samples / "kitti" / "poses_velodyne.txt").reshape(-1, 3, 4)
    return [(samples / "kitti" / f"kitti00_{n:06}.bin", poses[n]) for n in range(6)]


def small_gicp(samples):
    folder = samples / "small_gicp"
    pose = np.loadtxt(folder / "T_target_source.txt")
    return [(folder / "target.ply", None), (folder / "source.ply", pose)]


@pytest.mark.parametrize(
    ("scans", "voxels"), [(kitti, [102_288, 127_092]), (small_gicp, [11_783, 13_459])]
)
def test_real_scans_give_the_known_voxel_counts(client, samples, name, scans, voxels):
    posed, unposed = (client.create_grid(f"{name}.{n}", 0.2) for n in "ab")
    for path, pose in scans(samples):
        posed.insert(read_scan(path, 4), pose=pose)
        unposed.insert(read_scan(path, 4))
    assert [len(posed), len(unposed)] == voxels
