"""Tables of string keys on the command line, against the Python client's hashes."""

import csv
import io

import numpy as np
import pytest

import hashery

ODD_KEYS = ["007", "7", "7.0", "", " a", "a ", "a,b", 'say "hi"', "# tag", "//x", "two\nlines"]
ODD_KEYS += ["key", "N/A", "=1+1", "caf\u00e9", "cafe\u0301", "\U0001f600", "a;b|c\td"]


@pytest.fixture
def table(cli, cpu_client, name):
    cli.run("table", "create", name, "--key", "string", "--column", "score:float32")
    return cpu_client.table(name)


def assert_holds(table, scores):
    got = table.find(list(scores))
    assert (len(table), got.found.all()) == (len(scores), True)
    assert got["score"].tolist() == list(scores.values())


def test_a_table_says_that_its_keys_are_strings(cli, name, table):
    assert cli.json("describe", name)["key"] == {"dtype": "string", "shape": []}
    assert ["key", "string"] in map(str.split, cli.run("describe", name).stdout.splitlines())
    assert name in cli.error("table", "create", name, "--key", "uint8x16", "--exist-ok")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_any_string_is_a_key_of_its_own(cli, name, table, delimiter, encoding):
    scores = {key: number for number, key in enumerate(ODD_KEYS)}
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([("word", "score"), *scores.items()])
    file = text.getvalue().encode(encoding)
    cli.run("table", "insert", name, "-", stdin=file)
    assert_holds(table, scores)
    records = cli.json("table", "find", name, "-", stdin=file)["records"]
    assert {record["key"]: record["columns"]["score"] for record in records} == scores


@pytest.mark.parametrize(
    ("text", "flags", "scores", "note"),
    [
        ("007,1\n7,2\n# a,3\n", "", {"007": 1, "7": 2, "# a": 3}, 'took "007" for a key'),
        ("score,id\n1,New York\n", "", {"New York": 1}, ""),
        ("word\nNew York\n", "", {"word": 0, "New York": 0}, 'took "word" for a key'),
        ("word\nNew York\n", "--key-column word", {"New York": 0}, ""),
        ("id\na;b\n", "", {"a;b": 0}, 'took "id" for the header'),
        ("id\napple\n", "--no-header", {"id": 0, "apple": 0}, ""),
        ("id,5\n", "--no-header", {"id": 5}, ""),
        ('""\n"Route 66"\n', "--no-header", {"": 0, "Route 66": 0}, ""),
        ("word,0\napple,1.5\n", "--key-column word", {"apple": 1.5}, ""),
        ("key,score\n,1\na,2\n", "--skip-blank-keys", {"a": 2}, "skipped 1 line"),
    ],
)
def test_the_first_line_is_a_header_or_a_key_and_a_guess_is_told(
    cli, name, table, text, flags, scores, note
):
    done = cli.run("table", "insert", name, "-", *flags.split(), stdin=text)
    assert note in done.stderr
    assert_holds(table, scores)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (b"id,5\napple,6\n", "--no-header"),
        (b"word,0\napple,1.5\n", "--key-column"),
        (b"apple 1.5\npear 2\n", "commas or tabs"),
        (b"key,score\napple ,1\n", "put exactly the key in quotes"),
        (b'key,score\n"an" apple,1\n', "put exactly the key in quotes"),
        (b"key,score\n,1\n", "--skip-blank-keys"),
        (b"key,score\ncaf\xe9,1\n", "not UTF-8"),
        (b"key\nSmith, John\n", "line 2: got 2 fields"),
        (b"Scores\nkey,score\napple,1\n", "remove any title"),
        (b"Scores\nkey;score\napple;1\n", "remove any title"),
    ],
)
def test_text_that_could_mean_two_things_is_refused(cli, name, table, text, advice):
    assert advice in cli.error("table", "insert", name, "-", stdin=text)
    assert len(table) == 0


def test_keys_can_be_arguments(cli, cpu_client, name, table):
    cli.run("table", "insert", name, "--key", "key", "--key", ' a,"b"', "--key", "\x1b[0m")
    assert_holds(table, {"key": 0, ' a,"b"': 0, "\x1b[0m": 0})
    assert '"\\x1b[0m"' in cli.run("table", "find", name, "--key", "\x1b[0m").stdout
    assert cli.json("table", "erase", name, "--key", "key", "--key", "Key")["erased"] == 1
    assert "either" in cli.error("table", "find", name, status=2)
    assert "either" in cli.error("table", "find", name, "-", "--key", "a", status=2)

    cpu_client.create_table(f"{name}.cells", key=("int32", 2)).insert([[1, -2]])
    assert cli.json("table", "find", f"{name}.cells", "--key", "1,-2")["found"] == 1


@pytest.mark.parametrize("file", ["out.safetensors", "out.npz", "out.csv"])
def test_an_export_keeps_the_keys_and_their_kind(cli, cpu_client, name, table, file):
    table.insert(["a", "007"], {"score": [1, 2]})
    cli.run("table", "export", name, "-o", file)
    if file.endswith(".csv"):
        cpu_client.create_table(f"{name}.copy", key="string", columns={"score": "float32"})
    cli.run("table", "import", f"{name}.copy", file)
    assert_holds(cpu_client.table(f"{name}.copy"), {"a": 1, "007": 2})


def test_a_find_writes_hashes_that_read_back_as_the_same_keys(cli, name, table, tmp_path):
    table.insert(["=1+1"])
    written = cli.run("table", "find", name, "--key", "=1+1", "-o", "-").stdout
    hashes = hashery.hash_strings(["=1+1"])
    assert written == f"key_hash,row,found,score\n0x{hashes.tobytes().hex()},0,true,0\n"
    np.save(tmp_path / "hashes.npy", hashes)
    for words in (["-"], ["hashes.npy"], ["--hex", "--key", hashes.tobytes().hex()]):
        assert cli.json("table", "find", name, *words, stdin=written)["found"] == 1


def test_an_export_of_other_keys_is_not_taken_for_hashes(cli, cpu_client, name, table):
    cpu_client.create_table(f"{name}.uuids", key=("uint8", 16)).insert([bytes(16)])
    cli.run("table", "export", f"{name}.uuids", "-o", "uuids.npz")
    assert "expected strings" in cli.error("table", "import", name, "uuids.npz")
