"""hashery grid, on each device."""

import resource
import subprocess
import time

import numpy as np
import pytest
from cli_process import Cli, read_ply
from server_process import PATIENCE_SECONDS, ServerProcess

IDENTITY = "1 0 0 0 0 1 0 0 0 0 1 0\n"


@pytest.fixture
def cli(bin_dir, server, tmp_path):
    return Cli(bin_dir, server.address, tmp_path)


@pytest.fixture
def grid(cli, name):
    """Runs a verb on a grid of size 1 that keeps the highest heat, and returns its JSON."""
    cli.run("grid", "create", name, "--voxel-size", 1, "--feature", "heat:max")
    return lambda verb, *words, **options: cli.json("grid", verb, name, *words, **options)


@pytest.fixture
def exported(grid, tmp_path):
    def run(*flags):
        grid("export", "-o", "out.npz", *flags)
        with np.load(tmp_path / "out.npz") as arrays:
            return {name: array.tolist() for name, array in arrays.items()}

    return run


def along_x(*xs):
    return "".join(f"{x} 0.5 0.5 1\n" for x in xs)


def test_a_grid_is_described_and_listed_as_it_was_created(cli, name):
    flags = "--voxel-size .1,.1,.2 --origin=-636000.25,849000,0 --feature a --feature b:latest"
    words = ["grid", "create", name, *flags.split(), "--max-voxels=9", "--durability=async"]
    created = cli.json(*words, "--index=slab")
    expected = {
        "kind": "grid",
        "voxel_size": [0.1, 0.1, 0.2],
        "origin": [-636000.25, 849000, 0],
        "features": [{"name": "a", "rule": "mean"}, {"name": "b", "rule": "latest"}],
        "index": "slab",
        "max_voxels": 9,
        "durability": "async",
    }
    assert {key: created[key] for key in expected} == expected
    assert "-636000.25,849000,0" in cli.run("describe", name).stdout
    (line,) = (line for line in cli.run("ls").stdout.splitlines() if line.split()[0] == name)
    assert line.endswith("a:mean, b:latest")
    assert "--exist-ok" in cli.error(*words)
    assert "with 0 voxels" in cli.run(*words, "--exist-ok").stdout


def test_a_command_for_the_other_kind_says_so(cli, grid, name):
    assert grid("insert", "-", stdin=along_x(0))["size"] == 1
    for words in (["stats", name], ["import", name, "-"], ["export", name, "-o", "a.csv"]):
        assert "is a grid, not a table\n`hashery grid --help`" in cli.error("table", *words)
    cli.run("table", "create", f"{name}-t")
    assert "is a table, not a grid" in cli.error("grid", "insert", f"{name}-t", "-")
    assert "hashery grid create" in cli.error("grid", "insert", f"{name}-missing", "-")


def test_voxels_are_found_by_point_by_cell_and_by_nearness(cli, grid, name):
    grid("insert", "-", "--time", 7, stdin=along_x(-0.5, 0.5, -1.0))
    hit, miss = grid("find", "-", stdin="-0.1 0 0\n9 9 9\n")["records"]
    assert hit == {
        "row": 0,
        "found": True,
        "coords": [-1, 0, 0],
        "count": 2,
        "centroid": pytest.approx([-0.75, 0.5, 0.5]),
        "time": 7,
        "heat": 1,
    }
    assert (miss["found"], miss["row"], miss["centroid"]) == (False, -1, [None] * 3)
    assert grid("find", "--cells", "-", stdin="x,y,z\n-1,0,0\n")["records"] == [hit]

    near = grid("nearest", "-", "--radius", 2, stdin="2 .5 .5\n9 9 9\n")
    assert (near["queries"], near["found"]) == (2, 1)
    assert near["records"][0]["distance"] == pytest.approx(1.5)
    header, line = cli.run("grid", "find", name, "-", stdin="0 0 0\n").stdout.splitlines()
    assert line[header.index("coords") :].startswith("[0, 0, 0]")


@pytest.mark.parametrize("file", ["found.npz", "found.csv"])
def test_the_cells_that_a_find_wrote_can_be_erased(grid, exported, file):
    grid("insert", "-", stdin=along_x(1, 2, 3))
    assert grid("nearest", "-", "--radius=inf", "-o", file, stdin=along_x(-9, 9))["found"] == 2
    assert grid("erase", "--cells", file)["erased"] == 2
    assert exported()["coords"] == [[2, 0, 0]]


def test_features_go_by_name_where_a_file_has_names_and_otherwise_in_order(
    grid, exported, tmp_path
):
    (tmp_path / "named.csv").write_text("ring,HEAT,x,y,z\n9,2,0,0,0\n")
    np.float32([1, 0, 0, 3, 9]).tofile(tmp_path / "raw.bin")
    grid("insert", "named.csv")
    assert grid("insert", "raw.bin", "--fields", 5)["files"][0]["fields"] == 5
    assert exported()["heat"] == [2, 3]


def test_each_file_gets_its_pose_and_time_and_ranges_count_from_the_sensor(
    grid, exported, tmp_path
):
    (tmp_path / "scan.txt").write_text(along_x(0, 5.5, 50, "nan"))
    (tmp_path / "tum.txt").write_text("10.5 100 0 0 0 0 0 1\n11.5 0 0 0 0 0 1 0\n")
    flags = ["--poses", "tum.txt", "--min-range", 2, "--max-range", 10]
    done = grid("insert", "scan.txt", "-", *flags, stdin=along_x(5.5))
    assert (done["points"], done["points_kept"], done["new_voxels"]) == (5, 2, 2)
    assert done["dropped"] == {"non_finite_points": 1, "out_of_range_points": 2}
    out = exported()
    assert (out["coords"], out["times"]) == ([[105, 0, 0], [-6, -1, 0]], [10.5, 11.5])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("short.bin", "short.bin: got 17 bytes"),
        ("missing.bin", "missing.bin: cannot open it"),
        ("late.csv", "late.csv: line 201"),
        ("cold.csv", "heat"),
        ("flat.npy", "flat.npy: got the columns"),
        ("far.csv", "far.csv: point 2: x = 3e+09 is past the limit of 2,147,483,647"),
        ("coarse.npy", "coarse.npy: point 1: points: y reaches 16777216"),
        ("good.csv --poses one.txt", "one.txt: got 1 pose, expected 2"),
        ("good.csv --poses far.txt", "--origin"),
    ],
)
def test_a_fault_in_any_file_inserts_nothing(cli, grid, name, tmp_path, words, message):
    texts = {
        "good.csv": along_x(0),
        "short.bin": "x" * 17,
        "late.csv": along_x(*range(200), "oops"),
        "cold.csv": "x,y,z,ring\n0,0,0,1\n",
        "far.csv": along_x(0, 3e9),
        "one.txt": IDENTITY,
        "far.txt": IDENTITY + "1 0 0 0 0 1 0 0 0 0 1 -3e9\n",
    }
    for file, text in texts.items():
        (tmp_path / file).write_text(text)
    np.save(tmp_path / "flat.npy", np.zeros((4, 2)))
    np.save(tmp_path / "coarse.npy", np.float32([[0, 2e7, 0, 1]]))
    error = cli.error("grid", "insert", name, "good.csv", *words.split())
    assert message in error
    assert "nothing was inserted" in error
    assert grid("insert", "far.csv", "--max-range", 100)["new_voxels"] == 1


def test_a_value_that_is_not_finite_is_left_out_and_counted(cli, grid, exported, name):
    points = "0 0 0 nan\n0 0 0 4\n"
    assert grid("insert", "-", stdin=points)["non_finite_values"] == 1
    assert "1 feature value not finite" in cli.run("grid", "insert", name, "-", stdin=points).stdout
    assert (exported()["counts"], exported()["heat"]) == ([4], [4])


@pytest.mark.parametrize(("time_given", "side"), [(100, "below"), (1.4e18, "above")])
def test_an_age_is_refused_on_times_that_are_not_the_clocks(cli, grid, name, time_given, side):
    grid("insert", "-", "--time", time_given, stdin=along_x(0))
    grid("insert", "-", stdin=along_x(1))
    for words in (["erase", name], ["export", name, "-o", "old.npz"]):
        error = cli.error("grid", *words, "--older-than", "7d")
        assert f"1 of the grid's 2 voxels have a time far {side} the clock's" in error
    assert cli.json("describe", name)["size"] == 2


def test_a_refusal_midway_says_how_much_went_in(cli, name, tmp_path):
    cli.run("grid", "create", name, "--voxel-size", 1, "--max-voxels", 2)
    (tmp_path / "a.txt").write_text(along_x(0))
    (tmp_path / "b.txt").write_text(along_x(1, 2))
    assert "1 of 2 files went in whole" in cli.error("grid", "insert", name, "a.txt", "b.txt")
    assert cli.json("describe", name)["size"] == 1


def test_more_files_go_in_than_may_be_open_at_once(cli, name, tmp_path):
    cli.run("grid", "create", name, "--voxel-size", 1, "--durability", "none", "--feature", "v")
    np.zeros(4, "f4").tofile(tmp_path / "a.bin")

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    words = ["grid", "insert", name, *["a.bin"] * 100]
    process = cli.start(*words, preexec_fn=limit, stderr=subprocess.PIPE)
    assert process.communicate(timeout=PATIENCE_SECONDS)[1].count(b"note: ") == 1
    assert process.returncode == 0
    assert cli.json("grid", "find", name, "a.bin")["records"][0]["count"] == 100


def test_a_file_larger_than_a_message_goes_in_parts_that_share_one_time(bin_dir, server, tmp_path):
    points = np.random.default_rng(1).uniform(-20, 20, (100_000, 3))
    np.save(tmp_path / "big.npy", points)
    with ServerProcess(bin_dir, "--max-message-size", "1MiB", device=server.device) as small:
        cli = Cli(bin_dir, small.address, tmp_path)
        cli.run("grid", "create", "map", "--voxel-size", 1)
        start = time.time()
        assert "inserting 0 of 100,000" in cli.terminal_text("grid", "insert", "map", "big.npy")
        cli.run("grid", "export", "map", "-o", "map.npz")
    cells, counts = np.unique(np.floor(points), axis=0, return_counts=True)
    with np.load(tmp_path / "map.npz") as out:
        order = np.lexsort(out["coords"].T[::-1])
        np.testing.assert_array_equal(out["coords"][order], cells)
        np.testing.assert_array_equal(out["counts"][order], counts)
        (moment,) = set(out["times"])
    assert start <= moment <= time.time()


def test_exports_and_erases_take_the_voxels_that_meet_every_condition(grid, exported):
    def xs(*flags):
        return [cell[0] for cell in exported(*flags)["coords"]]

    earlier = int(time.time()) - 7200
    grid("insert", "-", "--time", earlier, stdin=along_x(0.5, 1.5, 1.5, 2.5))
    grid("insert", "-", stdin=along_x(3.5, 9.5))
    assert xs("--min-count", 2) == [1]
    assert xs("--inside", "box:1,-inf,-inf,4,inf,inf", "--outside", "sphere:2.5,.5,.5,.1") == [1, 3]
    assert xs("--older-than", earlier) == []
    assert grid("erase", "--outside", "sphere:0,0,0,5")["erased"] == 1
    assert grid("erase", "--older-than", "1h")["size"] == 1
    assert xs() == [3]


def test_an_export_opens_as_a_point_cloud_and_a_picture(cli, grid, name, tmp_path):
    grid("insert", "-", "--time", 3, stdin="636000.125 849000.5 2.25 4\n")
    assert grid("export", "-o", "map.ply", "--png", "top.png")["voxels"] == 1
    ply = read_ply(tmp_path / "map.ply")
    assert ply["x"] == pytest.approx([636000.125], abs=1e-6)
    assert (ply["count"], ply["time"], ply["heat"]) == ([1], [3], [4])
    assert (tmp_path / "top.png").read_bytes().startswith(b"\x89PNG")
    grid("export", "-o", "map.pcd")
    assert cli.json("grid", "find", name, "map.pcd")["found"] == 1


def test_a_feature_named_like_another_field_is_kept_beside_it(cli, name, tmp_path):
    cli.run("grid", "create", name, "--voxel-size=1", "--feature=time", "--feature=z:max")
    cli.run("grid", "insert", name, "-", "--time=3", stdin="0 0 9 8\n")
    cli.run("grid", "export", name, "-o", "map.ply")
    ply = read_ply(tmp_path / "map.ply")
    assert (ply["time"], ply["_time"], ply["_z"]) == ([3], [8], [9])
    (record,) = cli.json("grid", "find", name, "map.ply")["records"]
    assert (record["time"], record["_time"]) == (3, 8)


def test_a_grid_is_backed_up_and_restored(cli, grid, exported, name):
    grid("insert", "-", stdin=along_x(0.25, 7))
    before = exported()
    cli.run("backup", name, "-o", "map.backup")
    cli.run("rm", name)
    assert cli.json("check", "map.backup")["sessions"][0]["kind"] == "grid"
    assert "with 2 voxels" in cli.run("restore", name, "map.backup").stdout
    assert exported() == before


def test_six_real_scans_give_the_reference_counts(cli, name, samples):
    scans = sorted(samples.glob("kitti/kitti00_*.bin"))
    cli.run("grid", "create", name, "--voxel-size", 0.2, "--feature", "intensity")
    assert cli.json("grid", "insert", name, *scans)["size"] == 127_092
    cli.run("clear", name)
    poses = samples / "kitti/poses_velodyne.txt"
    assert cli.json("grid", "insert", name, *scans, "--poses", poses)["size"] == 102_288


def test_a_real_pair_of_scans_gives_the_reference_counts(cli, name, samples):
    target, source = (samples / f"small_gicp/{scan}.ply" for scan in ("target", "source"))
    cli.run("grid", "create", name, "--voxel-size", 0.2)
    assert cli.json("grid", "insert", name, target, source)["size"] == 13_459
    cli.run("clear", name)
    cli.run("grid", "insert", name, target)
    pose = samples / "small_gicp/T_target_source.txt"
    assert cli.json("grid", "insert", name, source, "--poses", pose)["size"] == 11_783
