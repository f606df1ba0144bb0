"""Finding a scan's pose in a grid, on real scans and on made-up ones."""

import numpy as np
import pytest
from clouds import read_scan, room_points

import hashery

METHODS = ["plane", "gaussian"]


def pose_of(yaw_degrees, shift):
    c, s = np.cos(np.radians(yaw_degrees)), np.sin(np.radians(yaw_degrees))
    return np.array([[c, -s, 0, shift[0]], [s, c, 0, shift[1]], [0, 0, 1, shift[2]], [0, 0, 0, 1]])


def seen_from(pose, points):
    return (points[:, :3] - pose[:3, 3]) @ pose[:3, :3]


def assert_near(found, truth, metres, degrees):
    assert found.converged, found.problem
    error = np.linalg.inv(truth) @ found.pose
    assert np.linalg.norm(error[:3, 3]) < metres
    assert np.degrees(np.linalg.norm(error[:3, :3] - error[:3, :3].T) / 8**0.5) < degrees


@pytest.fixture
def grid(client, name):
    return client.create_grid(name, 0.25, durability="none")


@pytest.fixture(scope="module")
def kitti(samples):
    return [read_scan(path, 4) for path in sorted(samples.glob("kitti/kitti00_*.bin"))]


@pytest.mark.parametrize("method", METHODS)
def test_a_real_pair_is_placed_within_2_cm(client, name, samples, method):
    folder = samples / "small_gicp"
    grid = client.create_grid(name, 0.25, covariance=method == "gaussian", durability="none")
    grid.insert(read_scan(folder / "target.ply", 4))
    found = grid.register(read_scan(folder / "source.ply", 4), method=method)
    assert_near(found, np.loadtxt(folder / "T_target_source.txt"), 0.02, 0.4)


def test_half_a_scan_is_placed_on_the_other_within_3_mm(grid, kitti):
    truth = pose_of(2, (0.5, 0.2, 0.05))
    grid.insert(kitti[0][::2])
    for method in METHODS:
        assert_near(
            grid.register(seen_from(truth, kitti[0][1::2]), method=method), truth, 0.003, 0.01
        )


def test_a_drive_is_followed_within_3_cm_and_a_lost_scan_is_not_trusted(grid, kitti, samples):
    pose = np.eye(4)
    grid.insert(kitti[0])
    for scan, truth in zip(
        kitti[1:], np.loadtxt(samples / "kitti/poses_gicp.txt")[1:], strict=True
    ):
        found = grid.register(scan, pose)
        assert_near(found, np.vstack([truth.reshape(3, 4), [0, 0, 0, 1]]), 0.03, 0.2)
        pose = found.pose
        grid.insert(scan, pose=pose)
    for guess in (pose_of(0, (9, 0, 0)), pose_of(180, (0, 0, 0))):
        assert "too little overlap" in grid.register(kitti[0][::8], guess).problem


def test_a_bare_road_or_a_rough_plane_fixes_no_pose(grid, kitti):
    first, second = (
        x[(x[:, 2] < -1.55) & (abs(x[:, 0]) < 15) & (abs(x[:, 1]) < 4)] for x in kitti[:2]
    )
    random = np.random.default_rng(0)
    planes = np.dstack([random.uniform(-5, 5, (2, 6000, 2)), random.normal(0, 0.06, (2, 6000))])
    for surface, scan in [(first, second), planes]:
        grid.clear()
        grid.insert(surface)
        for method in METHODS:
            assert "not fixed" in grid.register(scan, method=method).problem


@pytest.mark.parametrize(
    ("pitches", "half_width"),
    [(np.linspace(-15, 15, 16), 4.1), (np.linspace(-24, 2, 64), 1.3)],
    ids=["16 beams", "64 beams"],
)
def test_the_rings_of_a_lidar_in_a_bare_corridor_fix_no_pose(grid, pitches, half_width):
    """They bend from the floor up the walls, and look the same wherever the sensor is."""
    pitch, yaw = np.meshgrid(np.radians(pitches), (np.arange(1200) + 0.5) * np.pi / 600)
    flat = np.cos(pitch)
    rays = np.dstack([flat * np.cos(yaw), flat * np.sin(yaw), np.sin(pitch)]).reshape(-1, 3)
    ranges = 1 / np.max([abs(rays[:, 1]) / half_width, rays[:, 2] / 1.6, rays[:, 2] / -1.1], axis=0)
    noise = np.random.default_rng(0).normal(0, 0.02, (2, len(rays)))
    here, further_on = rays * (ranges + noise)[..., None]
    grid.insert(here, max_range=60)
    for method in METHODS:
        assert (
            "not fixed"
            in grid.register(further_on[ranges < 60], method=method, min_overlap=0).problem
        )


def test_every_device_gives_the_same_bits(client, cpu_client, name):
    truth = pose_of(4, (0.5, -0.3, 0.1))
    results = []
    for number, each in enumerate([client, cpu_client]):
        grid = each.create_grid(f"{name}.{number}", 0.25, covariance=True, features={"a": "max"})
        grid.insert(np.c_[room_points(1), room_points(1)])
        results.append(grid.register(seen_from(truth, room_points(2)).astype(np.float32)))
    assert_near(results[0], truth, 0.01, 0.2)
    assert np.linalg.eigvalsh(results[0].information).min() > 0
    np.testing.assert_equal(vars(results[0]), vars(results[1]))


def test_a_scan_without_overlap_keeps_its_guess_and_says_why(grid):
    grid.insert(room_points(1))
    guess = pose_of(0, (50, 0, 0))
    found = grid.register(room_points(2).reshape(90, 50, 3), guess)
    assert (found.converged, found.inliers, found.overlap) == (False, 0, 0)
    assert np.isnan(found.rmse)
    assert "no overlap" in repr(found)
    np.testing.assert_array_equal(found.pose, guess)
    assert "no overlap" in grid.register(room_points(2), max_range=0.5).problem


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"guess": np.eye(3)}, r"guess: got shape \[3, 3\]"),
        ({"guess": np.diag([2, 2, 2, 1])}, "guess: got a pose that scales"),
        ({"guess": np.diag([1, 1, -1, 1])}, "guess: got a pose that mirrors"),
        ({"guess": np.zeros((3, 4))}, "guess: .* flattens"),
        ({"method": "icp"}, "method: .* plane, gaussian"),
        ({"max_distance": 9}, "max_distance: got 9, .* at most 8"),
        ({"max_distance": np.nan}, "max_distance: got nan"),
        ({"min_overlap": 2}, "min_overlap: got 2"),
        ({"min_range": 3, "max_range": 2}, "max_range: got 2"),
    ],
)
def test_bad_options_are_refused(cpu_client, name, options, message):
    with pytest.raises(hashery.InvalidArgumentError, match=message):
        cpu_client.create_grid(name, 0.25, durability="none").register([[0, 0, 0]], **options)
