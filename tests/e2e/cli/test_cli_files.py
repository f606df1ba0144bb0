"""The files that hashery table reads and writes, checked against NumPy."""

import io
import re

import numpy as np
import pytest


def find(cli, name, path, folder):
    cli.run("table", "find", name, path, "-o", "found.npz")
    with np.load(folder / "found.npz") as found:
        return dict(found)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("dtype", ["<i4", ">i8", ">f8"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_of_any_version_and_order_is_read(cli, name, version, dtype, order):
    keys = np.arange(-6, 6).reshape(4, 3).astype(dtype, order=order)
    saved = io.BytesIO()
    np.lib.format.write_array(saved, keys, version=version)
    cli.run("table", "create", name, "--key", "int32x3")
    got = cli.json("table", "find", name, "-", stdin=saved.getvalue())
    assert [record["key"] for record in got["records"]] == keys.tolist()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_values_come_back_as_numpy_would_convert_them(cli, name, tmp_path, save):
    random = np.random.default_rng(1)
    count = 3000
    half = random.normal(size=count) * 10.0 ** random.integers(-9, 4, count)
    half[:6] = [0, np.inf, np.nan, 65519, 2049, 2051]
    arrays = {
        "keys": random.integers(0, 256, (count, 16), dtype=np.uint8),
        "block": np.asfortranarray(random.normal(size=(count, 2, 3))),
        "half": half,
        "flag": random.random(count) < 0.5,
    }
    save(tmp_path / "in.npz", **arrays)
    columns = ["--column=block:float32x2x3", "--column=half:float16", "--column=flag:bool"]
    cli.run("table", "create", name, "--key", "uint8x16", *columns)
    cli.run("table", "insert", name, "in.npz")
    found = find(cli, name, "in.npz", tmp_path)
    assert found["found"].all()
    for array, dtype in {"keys": "u1", "block": "f4", "half": "f2", "flag": "?"}.items():
        np.testing.assert_array_equal(found[array], arrays[array].astype(dtype), strict=True)


@pytest.mark.parametrize("output", ["out.csv", "out.npz"])
def test_what_find_writes_can_be_inserted_again(cli, name, output):
    columns = ["--column=key:int8", "--column=row:bfloat16x2", "--column=keys:float64"]
    cli.run("table", "create", name, *columns)
    text = "user,key,row_0,row_1,keys\n9007199254740993,-128,1.5,-3,inf\n"
    cli.run("table", "insert", name, "-", stdin=text)
    cli.run("table", "find", name, "-", "-o", output, stdin=text)
    cli.run("clear", name)
    cli.run("table", "insert", name, output)
    assert cli.run("table", "find", name, "-", "-o", "-", stdin=text).stdout == (
        "_key,_row,found,key,row[0],row[1],keys\n9007199254740993,0,true,-128,1.5,-3,inf\n"
    )
    got = cli.json("table", "find", name, "-", stdin=text)["records"][0]
    assert got["columns"] == {"key": -128, "row": [1.5, -3], "keys": None}


def test_an_empty_file_gives_empty_arrays(cli, name, tmp_path):
    (tmp_path / "empty.csv").touch()
    cli.run("table", "create", name, "--column", "v:int8x4")
    assert cli.json("table", "insert", name, "empty.csv")["keys"] == 0
    assert find(cli, name, "empty.csv", tmp_path)["v"].shape == (0, 4)


def test_a_bad_last_record_inserts_nothing(cli, name, tmp_path):
    (tmp_path / "ids.csv").write_text("".join(f"{key}\n" for key in range(100_000)) + "1.5\n")
    cli.run("table", "create", name)
    assert "ids.csv: line 100001" in cli.error("table", "insert", name, "ids.csv")
    assert cli.json("describe", name)["size"] == 0


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"keys": [1, 2], "v": [[1, 2]]}, 'array "v": got int64[1, 2], expected int8[2, 2]'),
        ({"keys": [1, 2], "v": [[1, 2], [3, 300]]}, 'array "v": position 1: got 300'),
        ({"keys": [2.0**53]}, "too large to be exact in float64"),
        ({"keys": ["a"]}, 'got the dtype "<U1"'),
        ({"keys": np.zeros(2, "i4,i4")}, "structured"),
        ({"a": [1], "b": [2]}, "--key-column"),
    ],
)
def test_an_npz_that_does_not_fit_the_table_is_refused(cli, name, tmp_path, arrays, message):
    np.savez(tmp_path / "in.npz", **arrays)
    cli.run("table", "create", name, "--column", "v:int8x2")
    assert message in cli.error("table", "insert", name, "in.npz")
    assert cli.json("describe", name)["size"] == 0


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_npz_inserts_nothing(cli, name, tmp_path, save):
    path = tmp_path / "in.npz"
    save(path, keys=np.random.default_rng(1).integers(0, 2**62, 10_000))
    whole = path.read_bytes()
    cli.run("table", "create", name)
    for damaged in (whole[:-40], whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]):
        path.write_bytes(damaged)
        assert "in.npz: " in cli.error("table", "insert", name, path)
    assert cli.json("describe", name)["size"] == 0


def test_a_file_that_cannot_be_used_is_named(cli, name, tmp_path):
    (tmp_path / "ids.parquet").touch()
    cli.run("table", "create", name)
    assert "expected .csv" in cli.error("table", "insert", name, "ids.parquet")
    assert cli.error("table", "insert", name, "none.csv") == (
        "hashery: none.csv: cannot open it: No such file or directory\n"
    )
    for output in ("none/out.csv", "none/out.npz"):
        assert f"{output}: cannot write" in cli.error("table", "find", name, "-", "-o", output)


def test_a_misnamed_column_is_refused_unless_that_is_allowed(cli, name):
    cli.run("table", "create", name, "--column", "score:float32")
    for verb in ("insert", "import"):
        command = ["table", verb, name, "-"]
        assert "--ignore-extra-fields" in cli.error(*command, stdin="id,scores\n1,2\n")
        assert cli.json(*command, "--ignore-extra-fields", stdin="id,scores\n1,2\n")["size"] == 1


@pytest.mark.parametrize("file", ["a.parquet", "a.feather", "parquet", "feather"])
def test_the_advice_for_parquet_and_arrow_files_works(cli, cpu_client, name, tmp_path, file):
    pandas, pyarrow = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    pytest.importorskip("pyarrow.parquet")
    frame = pandas.DataFrame({"id": [5], "x": [1.0], "y": [2.0], "z": [3.0]})
    path = tmp_path / file
    frame.to_parquet(path) if file.endswith("parquet") else frame.to_feather(path)
    table = cpu_client.create_table(name, columns=dict.fromkeys("xyz", "float64"))
    grid = cpu_client.create_grid(f"{name}-grid", 1)
    names = {"pandas": pandas, "pyarrow": pyarrow, "path": path, "table": table, "grid": grid}

    def follow(error):
        exec(re.search(r": ([a-z_.]+\(.*\))$", error, re.MULTILINE)[1], names)

    follow(cli.error("table", "insert", name, file))
    follow(cli.error("voxelize", file, "--voxel-size", 1))
    assert grid.find([[1, 2, 3]]).counts.tolist() == [1]
    follow(cli.error("table", "export", name, "-o", "out.parquet", status=2))
    assert pandas.read_parquet(path)[["key", "z"]].to_numpy().tolist() == [[5, 3]]


def test_a_real_click_log_is_keyed_by_the_chosen_column(cli, name, samples):
    path = samples / "ids" / "criteo_train_tiny.csv"
    ids = np.loadtxt(path, np.int64, delimiter=",", skiprows=1, usecols=0)
    cli.run("table", "create", name, "--column", "label:bool")
    assert cli.json("table", "insert", name, path, "--key-column", "Id")["size"] == len(set(ids))
    assert '"68fd1e64"' in cli.error("table", "insert", name, path, "--key-column", "C1")
