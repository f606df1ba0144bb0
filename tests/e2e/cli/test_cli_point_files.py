"""Point files through hashery grid and voxelize. The formats' own tests are in tests/client."""

import json
import os
import struct

import numpy as np
import pytest
from cli_process import read_ply
from numpy.testing import assert_allclose, assert_array_equal

# x, y, z, intensity, red, green and blue, in the order of x and each in a voxel of its own.
CLOUD = np.array([[-2.5, 0.25, 1.5, 7, 255, 0, 10], [3.25, -1.5, 0.75, 9, 1, 2, 3]])
NAMES = ["x", "y", "z", "intensity", "red", "green", "blue"]
FEATURES = [f"--feature={name}:max" for name in NAMES[3:]]
MAP_ORIGIN = np.array([500_000.0, 4_320_000.0, 100.0])


def ply(cloud, promised=None):
    properties = "".join(f"property double {name}\n" for name in NAMES)
    header = f"ply\nformat binary_big_endian 1.0\nelement vertex {promised or len(cloud)}\n"
    return f"{header}{properties}end_header\n".encode() + cloud.astype(">f8").tobytes()


@pytest.fixture
def grid(cli, name):
    cli.run("grid", "create", name, "--voxel-size", 1, *FEATURES)
    return name


@pytest.fixture
def exported(cli, tmp_path):
    """A grid's voxels as NumPy reads them, laid out like CLOUD."""

    def export(grid):
        cli.run("grid", "export", grid, "-o", "out.npz")
        with np.load(tmp_path / "out.npz") as arrays:
            cloud = np.column_stack([arrays["points"], *(arrays[name] for name in NAMES[3:])])
        return cloud[np.argsort(cloud[:, 0])]

    return export


def test_a_spreadsheets_columns_are_found_by_name(cli, grid, exported, tmp_path):
    rows = [["Survey of the yard"], [name.upper() for name in NAMES], *CLOUD.tolist()]
    text = "".join(";".join(map(str, row[::-1])).replace(".", ",") + "\r\n" for row in rows)
    (tmp_path / "yard.csv").write_bytes(text.encode("utf-8-sig"))
    cli.run("grid", "insert", grid, "yard.csv")
    assert_array_equal(exported(grid), CLOUD)


def test_a_piped_cloud_is_placed_by_a_tum_pose(cli, grid, exported, tmp_path):
    (tmp_path / "poses.txt").write_text("# a half turn\n12.5 10 0 0 0 0 1 0\n")
    cli.run("grid", "insert", grid, "-", "--poses", "poses.txt", stdin=ply(CLOUD))
    assert exported(grid)[:, :3].tolist() == [[6.75, 1.5, 0.75], [12.5, -0.25, 1.5]]


@pytest.mark.parametrize("output", ["map.ply", "map.pcd"])
@pytest.mark.parametrize("origin", [np.zeros(3), MAP_ORIGIN], ids=["local", "map"])
class TestAnExportedCloud:
    @pytest.fixture
    def cloud(self, cli, grid, output, origin):
        cloud = CLOUD + np.pad(origin, (0, 4))
        cloud[:, :3] += 2**-10
        cli.run("grid", "insert", grid, "-", stdin=ply(cloud))
        cli.run("grid", "export", grid, "-o", output)
        return cloud

    def test_reads_back(self, cli, grid, exported, output, cloud):
        cli.run("clear", grid)
        cli.run("grid", "insert", grid, output)
        assert_array_equal(exported(grid), cloud)

    def test_opens_in_open3d(self, output, cloud, tmp_path):
        if os.environ.get("HASHERY_REQUIRE_PEERS") != "1":
            pytest.importorskip("open3d")
        import open3d

        opened = open3d.io.read_point_cloud(str(tmp_path / output))
        order = np.argsort(np.asarray(opened.points)[:, 0])
        assert_array_equal(np.asarray(opened.points)[order], cloud[:, :3])
        assert_allclose(np.asarray(opened.colors)[order] * 255, cloud[:, 4:])
        values = open3d.t.io.read_point_cloud(str(tmp_path / output)).point
        assert_array_equal(values["intensity"].numpy()[order, 0], cloud[:, 3])


@pytest.mark.parametrize(
    ("file", "contents", "cause"),
    [
        ("cut.ply", ply(CLOUD)[:-1], "2 points promised, 1 present"),
        ("huge.ply", ply(CLOUD, promised=10**15), "1,000,000,000,000,000 points promised"),
        ("late.xyz", b"1 2 3 4 5 6 7\n" * 400_000 + b"1 2 3", "line 400001: got 3 fields"),
        ("odd.bin", bytes(17), "got 17 bytes, expected a multiple of 16"),
    ],
    ids=["cut", "huge", "late", "odd"],
)
def test_one_bad_file_inserts_nothing(cli, grid, tmp_path, file, contents, cause):
    (tmp_path / "good.ply").write_bytes(ply(CLOUD))
    (tmp_path / file).write_bytes(contents)
    message = cli.error("grid", "insert", grid, "good.ply", file)
    assert f"{file}: " in message
    assert cause in message
    assert cli.json("describe", grid)["size"] == 0


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_large_npz_in_fortran_order_reads_like_one_in_c_order(cli, tmp_path, save):
    points = np.random.default_rng(1).integers(0, 20, (70_000, 3)).astype(float)
    indices = []
    for order in "CF":
        save(tmp_path / "in.npz", points=points.copy(order))
        cli.run("voxelize", "in.npz", "--voxel-size", 1, "-o", "out.npz")
        with np.load(tmp_path / "out.npz") as voxels:
            indices.append(voxels["point_indices"])
    assert_array_equal(*indices)


def structured(order="<", extra=()):
    fields = [(name, f"{order}f4") for name in NAMES[::-1]]
    array = np.zeros(len(CLOUD), np.dtype([*extra, *fields], align=True))
    for name, values in zip(NAMES, CLOUD.T, strict=True):
        array[name] = values
    return array


COLUMNS = dict(zip(NAMES, CLOUD.T, strict=True))
FEATURE_COLUMNS = {name: COLUMNS[name] for name in NAMES[3:]}
ARRAYS = {
    "structured": structured(),
    "padded": structured(">", [("shape", "U3"), ("seen", "?"), ("when", "M8[ns]"), ("v", "u1", 2)]),
    "structured image": structured().reshape(1, 2),
    "structured in npz": {"cloud": structured()},
    "image": CLOUD.reshape(2, 1, 7),
    "fields": {"pose": np.eye(4), "name": "yard", **dict(reversed(COLUMNS.items()))},
    "images": {name: values.reshape(1, 2) for name, values in COLUMNS.items()},
    "vector": {**FEATURE_COLUMNS, "xyz": CLOUD[:, :3]},
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_arrays_as_numpy_users_hold_them_are_read(cli, grid, exported, tmp_path, kind):
    with (tmp_path / "cloud").open("wb") as file:
        arrays = ARRAYS[kind]
        np.savez(file, **arrays) if isinstance(arrays, dict) else np.save(file, arrays)
    cli.run("grid", "insert", grid, "cloud")
    assert_array_equal(exported(grid), CLOUD)


def test_a_transposed_array_is_refused_and_a_small_one_is_points(cli, tmp_path):
    def voxelize(file):
        return ["voxelize", file, "--voxel-size", 1]

    for shape in [(3, 40), (4, 5000), (3, 20, 40), (2, 3, 40)]:
        np.save(tmp_path / "a.npy", np.ones(shape))
        assert "transposed" in cli.error(*voxelize("a.npy"))
    np.savetxt(tmp_path / "a.txt", np.ones((3, 40)))
    assert "transposed" in cli.error(*voxelize("a.txt"))
    assert cli.json(*voxelize("a.txt"), "--xyz", "field1,field2,field3")["points"] == 3
    for shape in [(3, 3), (3, 4)]:
        np.save(tmp_path / "a.npy", np.ones(shape))
        assert cli.json(*voxelize("a.npy"))["points"] == 3


def test_the_flags_that_a_refusal_names_read_the_file(cli, grid, exported, tmp_path):
    np.repeat(CLOUD, 20, axis=0).tofile(tmp_path / "wide.bin")
    assert "pass --fields 7 --dtype float64" in cli.error("grid", "insert", grid, "wide.bin")
    cli.run("grid", "insert", grid, "wide.bin", "--fields", 7, "--dtype", "float64")
    assert_array_equal(exported(grid), CLOUD)

    np.random.default_rng(0).normal(0, 9, (100, 4)).astype(np.float16).tofile(tmp_path / "half.bin")
    voxelize = ("voxelize", "half.bin", "--voxel-size", 1)
    assert "pass --fields 4 --dtype float16" in cli.error(*voxelize)
    assert cli.json(*voxelize, "--dtype", "float16")["points"] == 100

    cli.run("clear", grid)
    names = ["Rechts", "Hoch", "Höhe", *NAMES[3:]]
    np.savez(tmp_path / "named.npz", **dict(zip(names[::-1], CLOUD.T[::-1], strict=True)))
    assert "--xyz" in cli.error("grid", "insert", grid, "named.npz")
    cli.run("grid", "insert", grid, "named.npz", "--xyz", "Rechts,Hoch,Höhe")
    assert_array_equal(exported(grid), CLOUD)


def las(classes):
    """Points in one voxel. The top bit of a class is the flag of a withheld point."""
    header = bytearray(b"LASF".ljust(227, b"\0"))
    header[24:26] = 1, 2
    struct.pack_into("<HIIBHI", header, 94, 227, 227, 0, 0, 20, len(classes))
    struct.pack_into("<3d", header, 131, 0.5, 0.5, 0.5)
    return bytes(header) + b"".join(struct.pack("<3i3xB4x", 1, 1, 1, each) for each in classes)


def test_withheld_points_are_left_out_and_counted(cli, name):
    cli.run("grid", "create", name, "--voxel-size", 1)
    for command in (["grid", "insert", name, "-"], ["voxelize", "-", "--voxel-size", 1]):
        got = cli.json(*command, stdin=las([2, 0x82, 2]))
        assert (got["points"], got["points_kept"]) == (3, 2)
        assert (got["dropped"]["withheld_points"], got["dropped"]["non_finite_points"]) == (1, 0)
        assert "1 point flagged as withheld" in cli.run(*command, stdin=las([0x82, 2])).stdout
    found = cli.json("grid", "find", name, "-", stdin=las([0x82, 2]))
    assert [record["found"] for record in found["records"]] == [False, True]


@pytest.mark.parametrize("label", ["classification", "ring", "semantic_label", "PointSourceId"])
def test_a_voxel_has_one_of_its_points_labels(cli, name, tmp_path, label):
    text = f"x,y,z,{label},label_score\n0,0,0,2,2\n0,0,0,6,5\n0,0,0,6,5\n"
    features = ["--feature", label, "--feature", "label_score"]
    cli.run("grid", "create", name, "--voxel-size", 1, *features)
    cli.run("grid", "insert", name, "-", stdin=text)
    (voxel,) = cli.json("grid", "find", name, "-", stdin="0 0 0\n")["records"]
    assert (voxel[label], voxel["label_score"]) == (6, 4)
    for output in ("out.npz", "out.ply"):
        cli.run("voxelize", "-", "--voxel-size", 1, "--means", "-o", output, stdin=text)
    assert read_ply(tmp_path / "out.ply")[label.lower()] == [6]
    with np.load(tmp_path / "out.npz") as arrays:
        assert arrays["means"].tolist() == [[0, 0, 0, 6, 4]]


def test_a_colour_is_the_same_in_a_part_as_in_the_whole(cli, grid, tmp_path):
    text = "x,y,z,intensity,red,green,blue\n0.5,0.5,0.5,0,200,0,0\n9,9,9,0,65535,0,0\n"
    cli.run("grid", "insert", grid, "-", stdin=text)
    for command, part in [
        (["grid", "export", grid], "--inside=sphere:0,0,0,2"),
        (["voxelize", "-", "--voxel-size=1", "--means"], "--range=0,0,0,2,2,2"),
    ]:
        for flags, red in [([], [1, 255]), ([part], [1]), ([part, "--color-max=255"], [200])]:
            cli.run(*command, *flags, "-o", "out.ply", stdin=text)
            assert read_ply(tmp_path / "out.ply")["red"] == red


def test_voxelize_reads_every_real_file(cli, samples):
    files = json.loads((samples / "files.json").read_text())
    clouds = {file: known for file, known in files.items() if "points" in known}
    assert clouds
    for file, known in clouds.items():
        got = cli.json("voxelize", samples / file, "--voxel-size", 1)
        assert (got["points"], got["points_kept"]) == (known["points"], known["finite"]), file
