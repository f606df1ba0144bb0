"""hashery table import: which rows keys get, and what a failure leaves."""

import json

import numpy as np
import pytest
from cli_process import Cli
from server_process import ServerProcess

CLEAN = "key,row,v\n30,1,0.5\n10,4,1.25\n20,5,-2\n"


@pytest.fixture
def table(cli, name):
    cli.run("table", "create", name, "--column", "v:float32")
    return name


def as_csv(cli, name):
    return cli.run("table", "export", name, "-o", "-").stdout


def tables_like(cli, name):
    return [each["name"] for each in cli.json("ls") if each["name"].split(".")[0] == name]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffMy table;;\r\n\r\nKey;Row;V\r\n30;1;0,5\r\n;;\r\n10;4;1,25\r\n20;5;-2\r\n",
        "v,key,row\n1.25,10,4\n-2,20,5\n0.5,30,1",
    ],
    ids=["clean", "spreadsheet", "sorted by key"],
)
def test_an_empty_table_keeps_the_rows_of_a_csv(cli, table, text):
    done = cli.run("table", "import", table, "-", stdin=text)
    assert "keeping rows" in done.stdout
    assert as_csv(cli, table) == CLEAN


def test_a_table_emptied_by_erasing_keeps_the_rows(cli, table):
    for verb in ("import", "erase", "import"):
        cli.run("table", verb, table, "-", stdin=CLEAN)
    assert as_csv(cli, table) == CLEAN


def test_rows_that_may_not_be_reused_need_a_clear(cli, name):
    cli.run("table", "create", name, "--column", "v:float32", "--no-reuse-rows")
    for verb in ("import", "erase"):
        cli.run("table", verb, name, "-", stdin=CLEAN)
    assert f"hashery clear {name}" in cli.error("table", "import", name, "-", stdin=CLEAN)
    cli.run("clear", name)
    cli.run("table", "import", name, "-", stdin=CLEAN)
    assert as_csv(cli, name) == CLEAN


def test_a_table_with_keys_gets_ordinary_inserts_and_says_so(cli, table):
    cli.run("table", "insert", table, "-", stdin="10,1\n")
    done = cli.run("table", "import", table, "-", "--on-conflict=add", "--json", stdin=CLEAN)
    counts = {"name": table, "keys": 3, "inserted": 2, "size": 3}
    assert json.loads(done.stdout) == counts | {"created": False, "rows_kept": False}
    assert done.stderr == "note: the table chose the rows, since it already had keys\n"
    assert as_csv(cli, table) == "key,row,v\n10,0,2.25\n30,1,0.5\n20,2,-2\n"


def test_a_repeated_key_keeps_its_first_row(cli, table):
    done = cli.run("table", "import", table, "-", "--on-conflict=replace", stdin=CLEAN + "30,7,9\n")
    assert "1 record repeated a key" in done.stderr
    assert as_csv(cli, table) == CLEAN.replace("0.5", "9")


@pytest.mark.parametrize(
    ("last", "message"),
    [("40,4,0", "records 2 and 4 both have the row 4"), ("40,-1,0", "row -1"), ("40,,0", "line 5")],
)
def test_rows_that_cannot_be_kept_import_nothing_until_renumbered(cli, table, last, message):
    error = cli.error("table", "import", table, "-", stdin=CLEAN + last)
    assert message in error
    assert "--renumber" in error
    assert cli.json("describe", table)["size"] == 0
    cli.run("table", "import", table, "-", "--renumber", stdin=CLEAN + last)
    assert as_csv(cli, table) == "key,row,v\n30,0,0.5\n10,1,1.25\n20,2,-2\n40,3,0\n"


@pytest.mark.parametrize("flags", [[], ["--key-column", "row,col"]])
def test_a_field_named_row_may_be_part_of_the_key(cli, name, flags):
    cli.run("table", "create", name, "--key", "int32x2")
    cli.run("table", "import", name, "-", *flags, stdin="row,col\n7,1\n7,2\n")
    assert as_csv(cli, name) == "key[0],key[1],row\n7,1,0\n7,2,1\n"


def test_rows_are_not_taken_for_keys_that_are_missing(cli, table):
    assert "no column for the key" in cli.error("table", "import", table, "-", stdin="row,v\n0,1\n")


def test_a_csv_cannot_create_a_table(cli, name):
    assert "hashery table create" in cli.error("table", "import", name, "-", stdin=CLEAN)


def test_a_file_from_the_safetensors_package_makes_a_table_of_its_types(cli, name):
    save = pytest.importorskip("safetensors.numpy").save
    whole = save({"ids": np.array([7, 3], "u4"), "w": np.array([[1, 2], [3, 4]], "f2")})
    assert "the file has none" in cli.run("table", "import", name, "-", stdin=whole).stderr
    assert cli.json("describe", name)["columns"] == [
        {"name": "w", "dtype": "float16", "shape": [2]}
    ]
    assert as_csv(cli, name) == "key,row,w[0],w[1]\n7,0,1,2\n3,1,3,4\n"


@pytest.mark.parametrize("extension", ["safetensors", "npz"])
def test_a_file_that_is_cut_short_imports_nothing(cli, table, tmp_path, extension):
    path = tmp_path / f"out.{extension}"
    cli.run("table", "import", table, "-", stdin=CLEAN)
    cli.run("table", "export", table, "-o", path)
    cli.run("rm", table)
    whole = path.read_bytes()
    for length in (0, 5, 8, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        error = cli.error("table", "import", table, path)
        assert "cut short" in error or "no arrays" in error
    assert tables_like(cli, table) == []


def keys_entry(**changes):
    return json.dumps({"dtype": "I64", "shape": [2], "data_offsets": [0, 16]} | changes)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ('"keys":', "not a JSON object"),
        ('"keys":7', "needs a dtype"),
        (f'"keys":{keys_entry(shape=[-2])}', "needs a dtype"),
        (f'"keys":{keys_entry(shape=[3])}', "int64[3] is 24 bytes"),
        (f'"keys":{keys_entry(shape=[2**62, 4])}', "overflows"),
        (f'"keys":{keys_entry(dtype="F8_E5M2")}', "F8_E5M2"),
        (f'"keys":{keys_entry(data_offsets=[8, 16])}', "gap"),
        (f'"keys":{keys_entry(data_offsets=[0, 8])}', "too long"),
        (f'"keys":{keys_entry()},"keys":{keys_entry()}', "more than once"),
        (f'"keys":{keys_entry()},"__metadata__":{{"hashery.version":"2"}}', "hashery.version"),
    ],
)
def test_a_bad_safetensors_header_is_refused_by_its_cause(cli, name, entries, message):
    header = f"{{{entries}}}".encode()
    whole = len(header).to_bytes(8, "little") + header + bytes(16)
    assert message in cli.error("table", "import", name, "-", stdin=whole)


def test_a_failure_in_a_later_batch_is_undone_or_counted(bin_dir, tmp_path):
    keys = np.arange(200_000)
    np.savez(tmp_path / "keys.npz", keys=keys)
    (tmp_path / "bad.csv").write_text("".join(f"{key}\n" for key in keys) + "x\n")
    with ServerProcess(bin_dir, "--max-message-size", "1MiB") as server:
        cli = Cli(bin_dir, server.address, tmp_path)
        cli.run("table", "create", "small", "--max-rows", 150_000)
        assert "line 200001" in cli.error("table", "import", "small", "bad.csv")
        assert cli.json("describe", "small")["size"] == 0

        error = cli.error("table", "import", "small", "keys.npz")
        size = cli.json("describe", "small")["size"]
        assert size > 0
        assert f"the first {size:,} of 200,000 records went in, and no others" in error

        cli.run("table", "export", "small", "-o", "out.safetensors")
        whole = (tmp_path / "out.safetensors").read_bytes().replace(b'"150000"', b'"100000"')
        assert "nothing was imported" in cli.error("table", "import", "new", "-", stdin=whole)
        assert tables_like(cli, "new") == []


def test_a_table_that_evicts_takes_a_file_larger_than_itself(cli, name):
    cli.run("table", "create", name, "--max-rows", 2, "--when-full", "evict")
    cli.run("table", "import", name, "-", stdin="1\n2\n3\n4\n5\n6\n")
    assert {line.split(",")[0] for line in as_csv(cli, name).split()[1:]} == {"5", "6"}
