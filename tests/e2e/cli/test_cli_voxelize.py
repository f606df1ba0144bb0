"""hashery voxelize, on each device."""

import hashlib
import json

import numpy as np
import pytest
from cli_process import Cli, read_ply


@pytest.fixture
def cli(bin_dir, server, tmp_path):
    return Cli(bin_dir, server.address, tmp_path)


@pytest.fixture
def voxelize(cli, tmp_path):
    """Saves each cloud as a float32 file, and returns the output's arrays as lists."""

    def run(clouds, flags):
        paths = [tmp_path / f"{number}.npy" for number in range(len(clouds))]
        for path, cloud in zip(paths, clouds, strict=True):
            np.save(path, np.float32(cloud).reshape(-1, 3))
        cli.run("voxelize", *paths, *flags.split(), "-o", "out.npz")
        with np.load(tmp_path / "out.npz") as arrays:
            return {name: array.tolist() for name, array in arrays.items()}

    return run


def test_a_point_on_the_upper_bound_is_in_the_last_cell(voxelize):
    out = voxelize([[(2, 0.5, 0.5), (0.5, 1.5, 0.5)]], "--voxel-size 1 --range 0,0,0,2,2,2")
    assert out["voxel_coords"] == [[1, 0, 0], [0, 1, 0]]
    assert out["point_indices"] == [0, 1]


def test_a_range_that_is_no_multiple_of_the_size_gets_one_more_cell(voxelize):
    out = voxelize([[(2.25, 0, 0)]], "--voxel-size 1 --range -0,0,0,2.5,1,1")
    assert (out["grid_shape"], out["voxel_coords"]) == ([3, 1, 1], [[2, 0, 0]])


@pytest.mark.parametrize("cloud", [[], [(9, 9, 9)]])
def test_with_nothing_to_do_there_are_no_voxels(voxelize, cloud):
    out = voxelize([cloud], "--voxel-size 1 --range=0,0,0,2,2,2")
    assert (out["voxel_coords"], out["point_row_splits"]) == ([], [0])


def test_an_empty_file_is_an_empty_batch_item(voxelize):
    assert voxelize([[0, 0, 0], [], [1, 1, 1]], "--voxel-size 1")["batch_splits"] == [0, 1, 1, 2]


def test_a_hot_voxel_keeps_its_first_points(voxelize):
    out = voxelize([np.full((100_000, 3), 0.5)], "--voxel-size 1 --max-points 5")
    assert out["point_indices"] == [0, 1, 2, 3, 4]


def test_float32_points_round_as_in_open3d(voxelize):
    out = voxelize([[(x, 0, 0) for x in (0.65, 0.45, 1.3)]], "--voxel-size .05 --range 0,0,0,2,2,2")
    assert [cell[0] for cell in out["voxel_coords"]] == [9, 13, 26]


def test_float32_points_round_as_in_mmcv_and_come_in_order_with_x_last(voxelize):
    flags = "--voxel-size .05 --range 0,0,0,2,2,2 --convention mmcv"
    out = voxelize([[(x, 0, 0) for x in (0.65, 0.45, 1.3)]], flags)
    assert out["voxel_coords"] == [[0, 0, 12], [0, 0, 9], [0, 0, 25]]


def test_further_arrays_are_written_on_request(voxelize):
    clouds = [[(0.25, 0, 0), (0.75, 0, 0), (0.5, 0, 0), (9, 9, 9)], [(1.5, 0, 0)]]
    flags = "--voxel-size 1 --range 0,0,0,2,2,2 --max-points 2"
    assert not {"voxels", "counts", "means", "point_voxels"} & voxelize(clouds, flags).keys()
    out = voxelize(clouds, flags + " --dense --means --point-voxels --batch-index")
    assert out["voxel_coords"] == [[0, 0, 0, 0], [1, 1, 0, 0]]
    assert out["voxels"] == [[[0.25, 0, 0], [0.75, 0, 0]], [[1.5, 0, 0], [0, 0, 0]]]
    assert (out["counts"], out["means"]) == ([2, 1], [[0.5, 0, 0], [1.5, 0, 0]])
    assert out["point_voxels"] == [0, 0, 0, -1, 1]


@pytest.mark.parametrize("convention", ["open3d", "mmcv"])
def test_a_point_file_has_each_voxels_centre_or_mean(cli, tmp_path, convention):
    text = "x y z heat\n-1.75 2.25 6.5 1\n-1.25 2.25 7.5 4\n"
    flags = f"--voxel-size 1,1,2 --range=-3,0,0,3,4,8 --convention {convention} --batch-index"
    command = ["voxelize", "-", *flags.split(), "-o", "out.ply"]
    cli.run(*command, "--png", "top.png", stdin=text)
    centre = {"x": [-1.5], "y": [2.5], "z": [7], "count": [2], "batch_index": [0]}
    assert read_ply(tmp_path / "out.ply") == centre
    assert (tmp_path / "top.png").read_bytes().startswith(b"\x89PNG")
    cli.run(*command, "--means", stdin=text)
    assert read_ply(tmp_path / "out.ply") == centre | {"y": [2.25], "heat": [2.5]}


def test_a_batch_needs_the_same_features_only_where_they_are_used(cli, tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z,heat\n0,0,0,1\n")
    (tmp_path / "b.csv").write_text("x,y,z,ring\n0,0,0,1\n")
    command = ["voxelize", "a.csv", "b.csv", "--voxel-size", 1]
    assert cli.json(*command)["voxels"] == 2
    assert "b.csv: got the columns x, y, z, ring" in cli.error(*command, "--means")


def test_a_column_beside_x_and_y_is_no_third_axis_unless_it_is_a_height(cli):
    command, text = ["voxelize", "-", "--voxel-size"], "id,x,y\n1,0,0\n5,0,0\n"
    assert "--xyz" in cli.error(*command, 1, stdin=text)
    assert cli.json(*command, "1,1", stdin=text)["voxels"] == 1
    assert cli.json(*command, 1, "--xyz", "x,y,id", stdin=text)["voxels"] == 2
    assert cli.json(*command, 1, stdin="x,y,height\n0,0,1\n0,0,5\n")["voxels"] == 2


def test_with_no_range_every_finite_point_is_kept(cli, server):
    text = "X;Y;Z\r\n-0,5;0;0\r\n7,25;0;0\r\nnan;0;0\r\n"
    got = cli.json("voxelize", "-", "--voxel-size", 1, stdin=text)
    assert (got["points"], got["points_kept"], got["voxels"]) == (3, 2, 2)
    assert (got["range_min"], got["device"]) == ([-1, 0, 0], server.device)


def test_max_voxels_warns_only_when_it_cuts(cli):
    command = ["voxelize", "-", "--voxel-size", 1, "--max-voxels"]
    assert "top of the scene" in cli.run(*command, 1, stdin="0 0 0\n0 0 5\n").stderr
    assert cli.run(*command, 2, stdin="0 0 0\n0 0 5\n").stderr == ""


def test_files_that_hold_no_usable_points_are_refused(cli, tmp_path):
    (tmp_path / "short.bin").write_bytes(bytes(17))
    (tmp_path / "scan.e57").touch()
    np.save(tmp_path / "flat.npy", np.zeros((4, 2)))
    np.save(tmp_path / "single.npy", np.zeros((4, 3), np.float32))
    np.save(tmp_path / "double.npy", np.zeros((4, 3)))
    for files, message in {
        "short.bin": "short.bin: got 17 bytes, expected a multiple of 16",
        "scan.e57": "scan.e57: got the extension",
        "flat.npy": "flat.npy: got 2 values a point, expected at least 3",
        "single.npy double.npy": "double.npy: got float64 points, expected float32",
    }.items():
        assert message in cli.error("voxelize", *files.split(), "--voxel-size", 1)


def test_the_field_count_of_a_raw_file_is_printed(cli, samples):
    command = ["voxelize", samples / "nuscenes/nuscenes_lidar_top.pcd.bin", "--voxel-size", 1]
    assert "34,688 points of 5 fields" in cli.run(*command).stdout
    assert "43,360 points of 4 fields" in cli.run(*command, "--fields", 4).stdout


@pytest.mark.parametrize("convention", ["open3d", "mmcv"])
def test_real_scans_give_each_librarys_arrays(cli, samples, tmp_path, convention):
    cases = json.loads((samples / "voxelize.json").read_text())
    cases = [case for case in cases if case["dtype"] == "float32" and convention in case]
    assert cases
    for case in cases:
        digests = case[convention]["sha256"]
        flags = [
            f"--{key.replace('_', '-')}={','.join(map(str, np.atleast_1d(case[key])))}"
            for key in ("voxel_size", "range", "max_points", "max_voxels")
            if case[key] is not None
        ]
        flags += ["--convention", convention, *(["--dense"] if "voxels" in digests else [])]
        files = [samples / file for file in case["files"]]
        assert cli.json("voxelize", *files, *flags, "-o", "out.npz")["points"] == case["points"]
        with np.load(tmp_path / "out.npz") as arrays:
            for array, digest in digests.items():
                assert hashlib.sha256(arrays[array].tobytes()).hexdigest() == digest, case["name"]
