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


@pytest.mark.parametrize(("rule", "value"), [("keep", 1), ("replace", 3)])
def test_duplicates_follow_the_conflict_rule(cli, name, rule, value):
    cli.run("table", "create", name, "--column", "v:int32")
    text = "key,v\n5,1\n9,2\n5,3\n"
    done = cli.json("table", "insert", name, "-", "--on-conflict", rule, stdin=text)
    assert done == {"name": name, "keys": 3, "inserted": 2, "size": 2}
    got = find(cli, name, [5, 9])
    assert [(each["row"], each["columns"]["v"]) for each in got] == [(0, value), (1, 2)]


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
