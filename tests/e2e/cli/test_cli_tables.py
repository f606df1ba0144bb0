"""hashery table, on each device."""

import numpy as np
import pytest
from cli_process import Cli


@pytest.fixture
def cli(bin_dir, server, tmp_path):
    return Cli(bin_dir, server.address, tmp_path)


def lines(keys):
    return "".join(f"{key}\n" for key in keys)


def find(cli, name, keys):
    return cli.json("table", "find", name, "-", stdin=lines(keys))["records"]


def test_special_keys_are_all_kept(cli, name):
    keys = [0, 2**63, 2**64 - 2, 2**64 - 1, *range(1, 1001)]
    cli.run("table", "create", name, "--key", "uint64")
    assert cli.json("table", "insert", name, "-", stdin=lines(keys))["size"] == 1004
    assert [(got["key"], got["row"]) for got in find(cli, name, keys)] == [
        (key, row) for row, key in enumerate(keys)
    ]


def test_a_table_of_capacity_one_misses_and_then_grows(cli, name):
    cli.run("table", "create", name, "--capacity", 1)
    cli.run("table", "insert", name, "-", stdin="7")
    assert find(cli, name, [8]) == [{"key": 8, "row": -1, "found": False, "columns": {}}]
    cli.run("table", "insert", name, "-", stdin=lines(range(100, 1100)))
    assert all(got["found"] for got in find(cli, name, [7, *range(100, 1100)]))


def test_a_full_table_refuses_the_whole_file(cli, name):
    cli.run("table", "create", name, "--max-rows", 4)
    assert "max_rows" in cli.error("table", "insert", name, "-", stdin=lines(range(5)))
    assert cli.json("describe", name)["size"] == 0


@pytest.mark.parametrize(
    ("rule", "value"), [("keep", 1), ("replace", 3), ("add", 4), ("min", 1), ("max", 3)]
)
def test_duplicates_follow_the_conflict_rule(cli, name, rule, value):
    cli.run("table", "create", name, "--column", "v:int32")
    text = "key,v\n5,1\n9,2\n5,3\n"
    done = cli.json("table", "insert", name, "-", "--on-conflict", rule, stdin=text)
    assert done == {"name": name, "keys": 3, "inserted": 2, "size": 2}
    got = find(cli, name, [5, 9])
    assert [(each["row"], each["columns"]["v"]) for each in got] == [(0, value), (1, 2)]


def test_on_missing_skip_updates_only_the_keys_that_are_present(cli, name):
    cli.run("table", "create", name, "--column", "v:int32=-7")
    cli.run("table", "insert", name, "-", stdin="5\n")
    flags = ["--on-conflict", "add", "--on-missing", "skip"]
    done = cli.json("table", "insert", name, "-", *flags, stdin="5,10\n6,10\n")
    assert (done["skipped"], done["size"]) == (1, 1)
    assert [got["columns"]["v"] for got in find(cli, name, [5, 6])] == [3, -7]


def test_random_defaults_follow_their_distributions(cli, name):
    columns = ["--column=u:float32x500=uniform:2,3", "--column=n:float64x500=normal:-5,0.1,9"]
    cli.run("table", "create", name, *columns)
    values = find(cli, name, [1])[0]["columns"]
    assert 2 <= min(values["u"]) < 2.1 < 2.9 < max(values["u"]) <= 3
    assert (np.mean(values["n"]), np.std(values["n"])) == pytest.approx((-5, 0.1), abs=0.03)


def test_describe_shows_the_options_and_the_evictions(cli, name):
    flags = ["--max-rows", 2, "--when-full", "evict", "--ttl", "1.5h", "--no-reuse-rows"]
    cli.run("table", "create", name, "--index", "slab", "--column=v:float16=0.5", *flags)
    for key in range(3):
        cli.run("table", "insert", name, "-", stdin=str(key))
    described = cli.json("describe", name)
    expected = {"index": "slab", "when_full": "evict", "ttl_seconds": 5400, "reuse_rows": False}
    expected |= {"size": 2, "end_row": 3, "evicted": 1, "expired": 0}
    assert {field: described[field] for field in expected} == expected
    assert "v:float16=0.5" in cli.run("describe", name).stdout


def test_host_columns_are_created_moved_shown_and_exported(cli, name):
    create = ("table", "create", name, "--column", "a:int8", "--column", "b:int8", "--exist-ok")
    assert 'unknown column "c"' in cli.error(*create, "--host-column", "c", status=2)
    cli.run(*create, "--host-column", "a")
    cli.run("table", "insert", name, "-", stdin="key,a,b\n5,1,2\n")
    cli.run("table", "add-column", name, "c:int8", "--on-host")
    cli.run("table", "move-column", name, "b", "host")
    moved = cli.json("table", "move-column", name, "a", "device")
    assert [x["name"] for x in moved["columns"] if x.get("on_host")] == ["b", "c"]
    assert "device, host" in cli.error("table", "move-column", name, "a", "gpu", status=2)
    cli.run(*create, "--host-column", "a")
    assert cli.json("info")["host_memory_bytes"] >= moved["host_memory_bytes"] == 2**22
    assert "on the host" in cli.run("ls").stdout

    cli.run("table", "export", name, "-o", "rows.safetensors")
    cli.run("table", "import", f"{name}.copy", "rows.safetensors")
    assert cli.json("describe", f"{name}.copy")["columns"] == moved["columns"]
    assert "b, c" in cli.run("describe", f"{name}.copy").stdout


def test_a_table_whose_columns_changed_is_exported_imported_and_checked(cli, name):
    cli.run("table", "create", name, "--column", "old:int8")
    cli.run("table", "insert", name, "-", stdin="key,old\n5,1\n9,2\n")
    added = cli.run("table", "add-column", name, "new:int16=7")
    assert added.stdout == f"added the column new to {name}\n"
    assert cli.json("table", "drop-column", name, "old")["columns"][0]["name"] == "new"
    assert 'already has a column "new"' in cli.error("table", "add-column", name, "new:int8")
    assert 'unknown column "old"' in cli.error("table", "drop-column", name, "old")
    assert "NAME:TYPE" in cli.error("table", "add-column", name, "untyped", status=2)

    cli.run("table", "export", name, "-o", "rows.safetensors")
    cli.run("table", "import", f"{name}.copy", "rows.safetensors")
    assert "new:int16=7" in cli.run("describe", f"{name}.copy").stdout
    exported = cli.run("table", "export", f"{name}.copy", "-o", "-").stdout
    assert exported.splitlines() == ["key,row,new", "5,0,7", "9,1,7"]
    cli.run("backup", name, "-o", "rows.backup")
    cli.run("check", "rows.backup")


def test_reserve_set_index_and_shrink_move_no_key(cli, name):
    cli.run("table", "create", name)
    cli.run("table", "insert", name, "-", stdin=lines(range(1000)))
    cli.run("table", "erase", name, "-", stdin=lines(range(900, 1000)))
    assert cli.json("table", "reserve", name, 100_000)["capacity"] >= 100_000
    assert cli.json("table", "set-index", name, "cuckoo")["index"] == "cuckoo"
    shrunk = cli.json("table", "shrink", name)
    assert (shrunk["end_row"], shrunk["capacity"] < 100_000) == (900, True)
    assert [got["row"] for got in find(cli, name, range(900))] == list(range(900))

    lengths = cli.json("table", "stats", name)["probe_lengths"]
    assert sum(lengths) == 900
    histogram = cli.run("table", "stats", name).stdout.partition("READS")[2].splitlines()[1:]
    assert [int(line.split()[1]) for line in histogram] == lengths


def test_a_large_id_in_text_is_exact(cli, name):
    cli.run("table", "create", name)
    cli.run("table", "insert", name, "-", stdin="id\n9007199254740993\n")
    got = find(cli, name, [9007199254740992, 9007199254740993])
    assert [each["found"] for each in got] == [False, True]


def test_find_prints_an_aligned_table_and_erase_removes_keys(cli, name):
    cli.run("table", "create", name, "--key", "int32x3", "--column", "w:float32")
    cli.run("table", "insert", name, "-", stdin="x,y,z,w\n1,2,3,0.1\n-10,0,5,7\n")
    assert cli.json("table", "erase", name, "-", stdin="-10,0,5\n9,9,9\n")["erased"] == 1
    assert cli.run("table", "find", name, "-", stdin="1 2 3\n-10 0 5\n").stdout == (
        "key          row  found  w\n[1, 2, 3]    0    true   0.1\n[-10, 0, 5]  -1   false  0\n"
    )


def test_real_ids_are_numbered_by_first_appearance(cli, name, samples, tmp_path):
    path = samples / "ids" / "criteo_keys.u64"
    cli.run("table", "create", name, "--key", "uint64")
    assert cli.json("table", "insert", name, path)["size"] == 13079
    cli.run("table", "find", name, path, "-o", "found.npz")
    rows = {}
    expected = [rows.setdefault(key, len(rows)) for key in np.fromfile(path, "<u8").tolist()]
    assert np.load(tmp_path / "found.npz")["rows"].tolist() == expected
