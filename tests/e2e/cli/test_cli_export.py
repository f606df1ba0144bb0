"""hashery table export, and the way back, checked against NumPy and safetensors."""

import json
import signal
import subprocess

import numpy as np
import pytest
from cli_process import Cli
from server_process import PATIENCE_SECONDS, ServerProcess

FORMATS = ["safetensors", "npz", "csv"]
NUMPY_DTYPES = ["bool", "float16", "float32", "float64"]
NUMPY_DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
STATE = ["key", "columns", "index", "max_rows", "when_full", "ttl_seconds", "reuse_rows"]
STATE += ["durability", "memory_limit_bytes", "size", "end_row"]


def as_csv(cli, name):
    return cli.run("table", "export", name, "-o", "-").stdout


def as_arrays(cli, name, folder):
    cli.run("table", "export", name, "-o", "arrays.npz")
    with np.load(folder / "arrays.npz") as arrays:
        return dict(arrays)


def fill_with_every_dtype(cli, name, folder):
    """Random bits, and every bit pattern of the 16-bit floats. Returns the arrays."""
    random = np.random.default_rng(3)
    count = 2**13
    arrays = {"keys": random.integers(0, 2**64, (count, 2), np.uint64)}
    for dtype in NUMPY_DTYPES:
        bits = random.bytes(count * np.dtype(dtype).itemsize)
        arrays[dtype] = np.frombuffer(bits, dtype).copy()
    arrays["bool"] = random.random(count) < 0.5
    for dtype in ("float32", "float64"):
        arrays[dtype][:5] = [-0.0, np.inf, np.nan, -np.nan, np.finfo(dtype).smallest_subnormal]
    patterns = np.arange(2**16, dtype=np.uint32).reshape(count, 2, 4)
    arrays["float16"] = patterns.astype(np.uint16).view(np.float16)
    arrays["bfloat16"] = (patterns << 16).view(np.float32)
    np.savez(folder / "in.npz", **arrays)
    create_for_every_dtype(cli, name)
    cli.run("table", "insert", name, "in.npz")
    return arrays | {"rows": np.arange(count)}


def create_for_every_dtype(cli, name):
    dtypes = [*NUMPY_DTYPES, "bfloat16"]
    columns = [f"--column={each}:{each}{'x2x4' * ('float16' in each)}" for each in dtypes]
    cli.run("table", "create", name, "--key", "uint64x2", *columns)


@pytest.mark.parametrize("extension", FORMATS)
def test_every_dtype_comes_back_bit_for_bit(cli, name, tmp_path, extension):
    arrays = fill_with_every_dtype(cli, name, tmp_path)
    cli.run("table", "export", name, "-o", f"out.{extension}")
    create_for_every_dtype(cli, f"{name}-copy")
    assert cli.json("table", "import", f"{name}-copy", f"out.{extension}")["rows_kept"]
    back = as_arrays(cli, f"{name}-copy", tmp_path)
    assert back.keys() == arrays.keys()
    for array, values in arrays.items():
        if extension == "csv" and "float" in array:  # Text keeps a NaN's sign, not its payload.
            values[np.isnan(values)] = np.copysign(np.nan, 1 - 2.0 * np.signbit(values))[
                np.isnan(values)
            ]
        assert (back[array].dtype, back[array].shape) == (values.dtype, values.shape)
        assert back[array].tobytes() == values.tobytes(), array


def test_the_safetensors_package_reads_an_export(cli, name, tmp_path):
    safetensors = pytest.importorskip("safetensors")
    arrays = fill_with_every_dtype(cli, name, tmp_path)
    path = tmp_path / "out.safetensors"
    cli.run("table", "export", name, "-o", path)
    halves = dict(safetensors.deserialize(path.read_bytes()))["bfloat16"]
    assert (halves["dtype"], halves["data"]) == ("BF16", np.arange(2**16, dtype="u2").tobytes())
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata()["hashery.key"] == "uint64x2"
        for array in arrays.keys() - {"bfloat16"}:
            got = file.get_tensor(array)
            assert (got.dtype, got.shape) == (arrays[array].dtype, arrays[array].shape)
            assert got.tobytes() == arrays[array].tobytes()


def test_each_array_in_safetensors_is_aligned_to_its_dtype(cli, name, tmp_path):
    cli.run("table", "create", name, "--key=int8", "--column=a:int16", "--column=b:float64")
    cli.run("table", "insert", name, "-", stdin="1\n")
    cli.run("table", "export", name, "-o", "out.safetensors")
    whole = (tmp_path / "out.safetensors").read_bytes()
    start = 8 + int.from_bytes(whole[:8], "little")
    header = json.loads(whole[8:start])
    for array, width in {"a": 2, "b": 8, "rows": 8}.items():
        assert (start + header[array]["data_offsets"][0]) % width == 0


@pytest.mark.parametrize("extension", ["safetensors", "npz"])
@pytest.mark.parametrize("erased", ["11\n14\n", "10\n11\n12\n13\n14\n"])
def test_import_makes_a_missing_table_as_it_was(cli, name, extension, erased):
    columns = ["a:float32x2=normal:0.1,0.02,7", "b:bfloat16=uniform:-1,1", "c:int64=-3"]
    flags = ["--index=cuckoo", "--max-rows=9", "--when-full=evict", "--ttl=7d", "--no-reuse-rows"]
    flags += ["--memory-limit=1GiB"]
    cli.run("table", "create", name, *flags, *(f"--column={column}" for column in columns))
    cli.run("table", "insert", name, "-", stdin="10\n11\n12\n13\n14\n")
    cli.run("table", "erase", name, "-", stdin=erased)
    cli.run("table", "export", name, "-o", f"out.{extension}")
    copy = f"{name}-copy"
    assert cli.json("table", "import", copy, f"out.{extension}")["created"]
    before, after = cli.json("describe", name), cli.json("describe", copy)
    assert [after[field] for field in STATE] == [before[field] for field in STATE]
    for table in (name, copy):
        cli.run("table", "insert", table, "-", stdin="99\n")
    assert "\n99,5," in as_csv(cli, copy)
    assert as_csv(cli, copy) == as_csv(cli, name)


@pytest.mark.parametrize("extension", FORMATS)
@pytest.mark.parametrize(
    "columns", [["keys", "rows"], ["key", "row", "_key", "_row", "_rows"], ["Key", "v", "V", "ROW"]]
)
def test_columns_may_be_named_like_the_keys_and_rows(cli, name, extension, columns):
    flags = [f"--column={column}:int8x2={value}" for value, column in enumerate(columns, 50)]
    cli.run("table", "create", name, "--key=int16x2", *flags)
    cli.run("table", "insert", name, "-", stdin="1,2\n3,4\n")
    cli.run("table", "erase", name, "-", stdin="1,2\n")
    cli.run("table", "export", name, "-o", f"out.{extension}")
    cli.run("table", "create", f"{name}-copy", "--key=int16x2", *(each[:-3] for each in flags))
    cli.run("table", "import", f"{name}-copy", f"out.{extension}")
    assert as_csv(cli, f"{name}-copy") == as_csv(cli, name)
    assert as_csv(cli, name).split()[1].startswith("3,4,1,50,50,51")


def test_a_failed_export_leaves_the_old_file_and_no_other(cli, name, tmp_path):
    path = tmp_path / "out.safetensors"
    path.write_text("old")
    cli.run("table", "create", name, "--column=__metadata__:int8")
    assert "use .npz" in cli.error("table", "export", name, "-o", path)
    assert "cannot write" in cli.error("table", "export", name, "-o", "none/out.npz")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize("extension", FORMATS)
def test_a_table_larger_than_a_message_travels_in_parts(bin_dir, tmp_path, extension):
    keys = np.arange(200_000) * 7
    np.savez(tmp_path / "in.npz", keys=keys, v=(keys % 100).astype("i1"))
    with ServerProcess(bin_dir, "--max-message-size", "1MiB") as server:
        cli = Cli(bin_dir, server.address, tmp_path)
        cli.run("table", "import", "first", "in.npz")
        assert cli.json("table", "export", "first", "-o", f"out.{extension}")["keys"] == len(keys)
        cli.run("table", "create", "second", "--column=v:int8")
        cli.run("table", "import", "second", f"out.{extension}")
        back = as_arrays(cli, "second", tmp_path)
    np.testing.assert_array_equal(
        [back["keys"], back["rows"], back["v"]], [keys, keys // 7, keys % 100]
    )


def test_progress_shows_on_a_terminal_only(cli, name):
    cli.run("table", "create", name)
    cli.run("table", "insert", name, "-", stdin="1\n2\n")
    assert cli.run("table", "export", name, "-o", "out.npz").stderr == ""
    assert "exporting 0 of 2 keys" in cli.terminal_text("table", "export", name, "-o", "out.npz")
    shown = cli.terminal_text("table", "import", f"{name}-copy", "out.npz")
    assert "importing 0 of 2 records" in shown


def test_an_export_stops_when_it_is_interrupted(cli, name, tmp_path):
    np.savez(tmp_path / "in.npz", keys=np.arange(300_000))
    cli.run("table", "import", name, "in.npz")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with cli.start("table", "export", name, "-o", "-", **pipes) as process:
        process.stdout.read(1)  # The pipe is too small for the first page, so it waits there.
        process.send_signal(signal.SIGTERM)
        assert process.communicate(timeout=PATIENCE_SECONDS)[1] == b"hashery: interrupted\n"
    assert process.returncode == 1
