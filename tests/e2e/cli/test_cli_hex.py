"""Keys as hex text: click-log ids, UUIDs and digests."""

import csv
import hashlib
import uuid

import pytest


def exported(cli, name, *flags):
    return cli.run("table", "export", name, "-o", "-", *flags).stdout


@pytest.mark.parametrize("header", ["", "id\n", "C1\n"])
def test_hex_ids_are_the_bits_of_the_key(cli, name, header):
    cli.run("table", "create", name, "--key", "int32")
    flags = ["--key-column", "C1"] if header == "C1\n" else []
    text = header + "deadbeef\n0x10\n1e5\nFFFFFFFF\n"
    cli.run("table", "insert", name, "-", "--hex", *flags, stdin=text)
    assert exported(cli, name) == "key,row\n-559038737,0\n16,1\n485,2\n-1,3\n"
    assert exported(cli, name, "--hex").split()[1:3] == ["0xdeadbeef,0", "0x00000010,1"]
    assert cli.json("table", "find", name, "-", "--hex", stdin="10")["records"][0] == {
        "key": "00000010",
        "row": 1,
        "found": True,
        "columns": {},
    }


@pytest.mark.parametrize(
    ("key", "flags", "text", "message"),
    [
        ("uint32", [], "68fd1e64,1", "pass --hex"),
        ("uint32", ["--hex"], "168fd1e64,1", "up to 8 hex digits"),
        ("uint32", ["--hex"], "1.20E+46,1", "import the column as text"),
        ("uint32", ["--hex"], ",1", "--skip-blank-keys"),
        ("uint8x16", [], "abcdef,1", "expected 32 hex digits"),
    ],
)
def test_a_key_that_is_not_hex_of_its_width_is_refused(cli, name, key, flags, text, message):
    cli.run("table", "create", name, "--key", key, "--column", "v:int8")
    error = cli.error("table", "import", name, "-", *flags, stdin=f"id,v\n{text}\n")
    assert "line 2" in error
    assert message in error


def test_hex_with_no_letter_read_as_decimal_gets_a_note(cli, name):
    cli.run("table", "create", name, "--key", "uint32")
    assert "--hex" in cli.run("table", "import", name, "-", stdin="key\n00000010\n").stderr


@pytest.mark.parametrize("header", ["", "id,v\n"])
def test_uuids_are_read_in_their_usual_spellings(cli, name, header):
    ids = [uuid.UUID(bytes=hashlib.sha256(bytes([i])).digest()[:16]) for i in range(3)]
    cli.run("table", "create", name, "--key", "uint8x16", "--column", "v:int8")
    text = f"{header}{ids[2].hex},1\n{ids[1]},2\n{{{str(ids[0]).upper()}}},3\n"
    cli.run("table", "insert", name, "-", stdin=text)
    found = cli.json("table", "find", name, "-", stdin=str(ids[0]))["records"][0]
    assert (bytes(found["key"]), found["row"]) == (ids[0].bytes, 2)
    written = exported(cli, name, "--hex")
    assert written == f"key,row,v\n0x{ids[2].hex},0,1\n0x{ids[1].hex},1,2\n0x{ids[0].hex},2,3\n"
    cli.run("clear", name)
    cli.run("table", "import", name, "-", stdin=written)
    assert exported(cli, name, "--hex") == written


@pytest.mark.parametrize("key", ["uint32", "uint8x4"])
def test_hex_keys_in_csv_are_no_numbers_to_a_spreadsheet_and_come_back(cli, name, key):
    cli.run("table", "create", name, "--key", key)
    keys = "id\n00000010\n000001e5\n"
    cli.run("table", "insert", name, "-", "--hex", stdin=keys)
    written = exported(cli, name, "--hex")
    assert written == "key,row\n0x00000010,0\n0x000001e5,1\n"
    found = cli.run("table", "find", name, "-", "--hex", "-o", "-", stdin=written)
    assert found.stdout == "key,row,found\n0x00000010,0,true\n0x000001e5,1,true\n"


@pytest.mark.parametrize(
    ("key", "is_long"), [(10**15 - 1, False), (1 - 10**15, False), (10**15, True), (-(2**63), True)]
)
def test_a_decimal_key_that_a_spreadsheet_would_round_gets_a_note(cli, name, key, is_long):
    cli.run("table", "create", name)
    cli.run("table", "insert", name, "-", stdin=f"{key}\n")
    export = ["table", "export", name, "-o", "out.csv"]
    assert ("--hex" in cli.run(*export).stderr) == is_long
    found = cli.run("table", "find", name, "-", "-o", "out.csv", stdin=f"{key}\n")
    assert ("--hex" in found.stderr) == is_long
    assert cli.run(*export, "--hex").stderr == ""


@pytest.mark.parametrize("column", ["=A1", "+1", "-1", "@SUM"])
def test_no_column_can_be_named_like_a_formula(cli, name, column):
    assert "column" in cli.error("table", "create", name, f"--column={column}:int8", status=2)


def test_a_real_hex_column_with_blanks_is_numbered_by_first_appearance(cli, name, samples):
    path = samples / "ids" / "criteo_train_tiny.csv"
    with path.open() as file:
        ids = [record["C22"] for record in csv.DictReader(file)]
    cli.run("table", "create", name, "--key", "uint32")
    flags = ["--key-column", "C22", "--hex", "--skip-blank-keys"]
    assert f"{ids.count(''):,} lines" in cli.run("table", "import", name, path, *flags).stderr
    expected = [f"0x{key},{row}" for row, key in enumerate(dict.fromkeys(filter(None, ids)))]
    assert exported(cli, name, "--hex").split()[1:] == expected
