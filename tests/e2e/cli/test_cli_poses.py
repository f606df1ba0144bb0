"""How hashery grid insert gives each scan its pose."""

import numpy as np
import pytest

# From a lidar's frame (x ahead, z up) to its camera's (z ahead, y down).
LIDAR_TO_CAMERA = np.array([[0, -1, 0, 0], [0, 0, -1, -0.08], [1, 0, 0, -0.27], [0, 0, 0, 1]])


def ahead(distance):
    pose = np.eye(4)
    pose[0, 3] = distance
    return pose


def kitti_line(pose):
    return " ".join(map(str, pose[:3].ravel())) + "\n"


@pytest.fixture
def grid(cli, name):
    cli.run("grid", "create", name, "--voxel-size", 1)
    return name


@pytest.fixture
def drive(tmp_path):
    """Twelve scans of one landmark in a shell's order, so right poses give one voxel."""
    (tmp_path / "velodyne").mkdir()
    for number in range(12):
        np.float32([0.5 - number, 0.5, 0.5, 0]).tofile(tmp_path / f"velodyne/{number}.bin")
    (tmp_path / "poses.txt").write_text("".join(kitti_line(ahead(x)) for x in range(12)))
    return sorted(f"velodyne/{number}.bin" for number in range(12))


def test_files_in_a_shells_order_need_to_be_told_their_order(cli, grid, drive):
    insert = ["grid", "insert", grid, *drive, "--poses", "poses.txt"]
    assert "11.bin comes before velodyne/2.bin" in cli.error(*insert)
    assert cli.json(*insert, "--order", "numeric")["size"] == 1
    assert cli.json(*insert, "--order", "given")["size"] > 1


@pytest.mark.parametrize(
    ("numbers", "selection"),
    [([0, 1], ":2"), ([9, 10, 11], "9:"), ([1, 5, 9], "1::4"), ([10, 3, 7], "names")],
)
def test_some_of_the_poses_can_be_used(cli, grid, drive, numbers, selection):
    files = [f"velodyne/{number}.bin" for number in numbers]
    insert = ["grid", "insert", grid, *files, "--poses", "poses.txt"]
    assert "--use-poses" in cli.error(*insert, "--order", "given")
    assert "got 4 poses by --use-poses" in cli.error(*insert, "--order=given", "--use-poses=:4")
    cli.run(*insert, "--use-poses", selection)
    found = cli.json("grid", "find", grid, "-", stdin="0.5 0.5 0.5\n")
    assert found["records"][0]["count"] == len(numbers)


def test_a_name_without_the_number_of_a_pose_is_refused(cli, grid, drive):
    for file in ("12.bin", "scan.bin"):
        error = cli.error("grid", "insert", grid, file, "--poses=poses.txt", "--use-poses=names")
        assert "from 0 to 11" in error


@pytest.mark.parametrize("calibration", ["calib.txt", "elsewhere.txt"])
def test_a_cameras_poses_need_the_calibration(cli, grid, drive, tmp_path, calibration):
    (tmp_path / calibration).write_text("P0: 1 2 3\nTr: " + kitti_line(LIDAR_TO_CAMERA))
    poses = [LIDAR_TO_CAMERA @ ahead(x) @ np.linalg.inv(LIDAR_TO_CAMERA) for x in range(12)]
    (tmp_path / "camera.txt").write_text("".join(map(kitti_line, poses)))
    insert = ["grid", "insert", grid, *drive, "--order", "numeric", "--poses"]
    assert "pass --calib calib.txt" in cli.error(*insert, "camera.txt")
    assert cli.json(*insert, "camera.txt", "--calib", calibration)["size"] == 1
    assert cli.json(*insert, "poses.txt")["size"] == 1
    assert cli.json(*insert, "camera.txt", "--calib", "none")["size"] == 12


def test_times_in_an_unknown_unit_need_to_be_told_it(cli, grid, drive, tmp_path):
    (tmp_path / "tum.txt").write_text("50500000000 0 0 0 0 0 0 1\n")
    insert = ["grid", "insert", grid, drive[0], "--poses", "tum.txt"]
    assert "--time-unit" in cli.error(*insert)
    cli.run(*insert, "--time-unit", "ns")
    assert cli.json("grid", "find", grid, drive[0])["records"][0]["time"] == 50.5
