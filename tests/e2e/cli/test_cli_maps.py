"""hashery grid: registering scans, merging grids, and importing an export."""

import numpy as np
import pytest
from cli_process import read_ply
from clouds import room_points

DEFINITION = (
    "--voxel-size .5,.5,.3 --origin=0.1,-7,1e-3 --covariance --index slab --feature heat "
    "--feature states:latest --feature label:vote:3"
)


@pytest.fixture
def scans(tmp_path):
    """A sensor that moves 0.4 along x for each scan."""
    for i in range(3):
        np.save(tmp_path / f"{i}.npy", room_points(i) - [0.4 * i, 0, 0])
    return [f"{i}.npy" for i in range(3)]


@pytest.fixture
def filled(cli, name, tmp_path):
    random = np.random.default_rng(0)
    points = np.c_[random.normal(0, 1, (900, 5)), random.integers(0, 3, 900)]
    points[::7, 3:] = np.nan
    np.save(tmp_path / "points.npy", points)
    cli.run("grid", "create", name, *DEFINITION.split())
    cli.run("grid", "insert", name, "points.npy")
    cli.run("grid", "export", name, "-o", "map.npz")
    return name


def arrays_of(cli, tmp_path, name):
    cli.run("grid", "export", name, "-o", "again.npz")
    with np.load(tmp_path / "again.npz") as arrays:
        return dict(arrays)


def test_scans_are_registered_as_they_go_in_and_their_poses_written(cli, name, scans, tmp_path):
    cli.run("grid", "create", name, "--voxel-size", 0.25)
    cli.run("grid", "insert", name, *scans, "--register", "--poses-out", "poses.txt")
    expected = [np.c_[np.eye(3), [0.4 * i, 0, 0]].ravel() for i in range(3)]
    np.testing.assert_allclose(np.loadtxt(tmp_path / "poses.txt"), expected, atol=0.01)

    cli.run("grid", "create", f"{name}.again", "--voxel-size", 0.25)
    cli.run("grid", "insert", f"{name}.again", *scans, "--poses", "poses.txt")
    first, again = (arrays_of(cli, tmp_path, x)["points"] for x in (name, f"{name}.again"))
    np.testing.assert_array_equal(first, again)
    found = cli.json("grid", "register", name, scans[2], "--method", "gaussian")
    np.testing.assert_allclose(found["pose"], expected[2], atol=0.01)


def test_given_poses_are_guesses_and_a_lost_scan_stops_the_insert(cli, name, scans, tmp_path):
    np.savetxt(
        tmp_path / "odometry.txt", [np.c_[np.eye(3), [x, 5, 0]].ravel() for x in (9, 9.7, 60)]
    )
    cli.run("grid", "create", name, "--voxel-size", 0.25)
    words = ["grid", "insert", name, *scans, "--poses", "odometry.txt", "--poses-out", "poses.txt"]
    assert "--poses-out needs --register" in cli.error(*words, status=2)
    message = cli.error(*words, "--register")
    assert "2.npy: found no pose to trust: no overlap" in message
    assert "2 of 3 files went in" in message
    np.testing.assert_allclose(np.loadtxt(tmp_path / "poses.txt")[:, 3], [9, 9.4], atol=0.01)
    assert arrays_of(cli, tmp_path, name)["counts"].sum() == 2 * 4500
    assert "no overlap" in cli.error("grid", "register", name, scans[0])


def test_an_import_gives_back_exactly_what_the_export_wrote(cli, cpu_client, filled, tmp_path):
    copy, by_python = f"{filled}.copy", f"{filled}.python"
    cli.run("grid", "import", copy, "map.npz")
    cpu_client.create_grid(by_python, like=cpu_client.grid(filled)).merge(tmp_path / "map.npz")
    first, second = (cpu_client.grid(x).describe() for x in (filled, copy))
    for option in ("voxel_size", "origin", "features", "covariance", "index", "durability"):
        assert getattr(first, option) == getattr(second, option)
    for _ in range(2):
        expected = arrays_of(cli, tmp_path, filled)
        for each in (copy, by_python):
            np.testing.assert_equal(arrays_of(cli, tmp_path, each), expected)
        # The copies also go on as the original does.
        for each in (filled, copy, by_python):
            cli.run("grid", "insert", each, "points.npy", "--time", 5)


def test_only_a_merge_adds_to_a_grid_that_has_voxels(cli, filled, tmp_path):
    counts = arrays_of(cli, tmp_path, filled)["counts"]
    assert "pass --merge" in cli.error("grid", "import", filled, "map.npz")
    cli.run("grid", "import", f"{filled}.other", "map.npz")
    assert cli.json("grid", "import", filled, "map.npz", "--merge")["new_voxels"] == 0
    assert cli.json("grid", "merge", filled, f"{filled}.other")["voxels"] == len(counts)
    np.testing.assert_array_equal(arrays_of(cli, tmp_path, filled)["counts"], 3 * counts)
    (tmp_path / "far.txt").write_text("1 0 0 100 0 1 0 0 0 0 1 0\n")
    moved = cli.json("grid", "merge", filled, f"{filled}.other", "--pose", "far.txt")
    assert moved["new_voxels"] == len(counts)


def test_a_file_that_is_no_whole_export_imports_nothing(cli, filled, tmp_path):
    np.savez(tmp_path / "other.npz", **arrays_of(cli, tmp_path, filled))
    damaged = bytearray((tmp_path / "map.npz").read_bytes())
    damaged[-5000] ^= 1
    (tmp_path / "damaged.npz").write_bytes(damaged)
    for file in ("other.npz", "points.npy", "damaged.npz"):
        assert file in cli.error("grid", "import", f"{filled}.new", file)
    assert f"{filled}.new" not in cli.run("ls").stdout


def test_normals_labels_and_several_nearest_voxels_are_written(cli, filled, tmp_path):
    cli.run("grid", "export", filled, "-o", "map.ply")
    normals = arrays_of(cli, tmp_path, filled)["normals"]
    np.testing.assert_array_equal(read_ply(tmp_path / "map.ply")["nz"], normals[:, 2])
    # A long row of voxels makes a small picture.
    cli.run("grid", "insert", filled, "-", stdin="900 0 0 1 1 2\n")
    for field in ("label", "count"):
        cli.run("grid", "export", filled, "--png", f"{field}.png", "--color-by", field)
    assert (tmp_path / "label.png").read_bytes() != (tmp_path / "count.png").read_bytes()
    assert "heat, states" in cli.error("grid", "export", filled, "--png=a.png", "--color-by=cold")

    words = ["grid", "nearest", filled, "-", "--radius=inf", "--count=3"]
    records = cli.json(*words, stdin="0 0 0\n9 9 9\n")["records"]
    cli.run(*words, "-o", "near.npz", stdin="0 0 0\n9 9 9\n")
    with np.load(tmp_path / "near.npz") as near:
        assert near["rows"].tolist() == np.reshape([x["row"] for x in records], (2, 3)).tolist()
        assert (near["found"].shape, near["covariances"].shape) == ((2, 3), (2, 3, 3, 3))

    np.save(tmp_path / "bad.npy", [[0, 0, 0, 1, 1, 3.0]])
    message = cli.error("grid", "insert", filled, "points.npy", "bad.npy")
    assert 'bad.npy: point 1: its "label" is not' in message
    assert "nothing was inserted" in message
