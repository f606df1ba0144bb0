"""Optimizer state on the command line: in describe, in an export and its import, and in --like."""

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import hashery

KEYS = np.arange(50) * 3
GRADIENTS = np.random.default_rng(0).normal(size=(50, 4)).astype("f4")
ADAM = hashery.Adam(lr=0.01)


@pytest.fixture
def client(cpu_server):
    with hashery.connect(cpu_server.address) as connected:
        yield connected


def trained(cli, client, name, rule=ADAM, dtype="float32"):
    cli.run("table", "create", name, f"--column=embedding:{dtype}x4=normal:0,1")
    table = client.table(name)
    table.insert(KEYS[:40])
    for _ in range(3):
        table.update(KEYS, GRADIENTS, rule)
    return table


def definition(cli, name):
    described = cli.json("describe", name)
    return described["columns"], described["state"]


def test_describe_shows_state_and_steps_apart_from_the_columns(cli, client, name):
    trained(cli, client, name)
    columns, state = definition(cli, name)
    assert [(column["name"], column["steps"]) for column in columns] == [("embedding", 3)]
    assert [column["name"] for column in state] == ["embedding.exp_avg", "embedding.exp_avg_sq"]
    lines = dict(line.split(maxsplit=1) for line in cli.run("describe", name).stdout.splitlines())
    assert lines["state"] == "embedding.exp_avg:float32x4, embedding.exp_avg_sq:float32x4"
    assert lines["steps"] == "3 of embedding"
    assert "exp_avg" not in lines["columns"] + cli.run("ls").stdout


@pytest.mark.parametrize(
    ("extension", "rule", "dtype"),
    [
        ("safetensors", ADAM, "float32"),
        ("npz", hashery.Adagrad(lr=0.1, initial_accumulator_value=0.1), "float16"),
        ("npz", hashery.SGD(lr=0.001), "float16"),
    ],
)
def test_training_resumes_from_an_import_with_the_same_bits(
    cli, client, name, extension, rule, dtype
):
    unbroken = trained(cli, client, name, rule, dtype)
    cli.run("table", "export", name, "-o", f"out.{extension}")
    cli.run("table", "import", f"{name}-next", f"out.{extension}")
    assert definition(cli, f"{name}-next") == definition(cli, name)
    vectors = []
    for table in (unbroken, client.table(f"{name}-next")):
        table.insert(KEYS)
        table.update(KEYS, -GRADIENTS, rule)
        vectors.append(table.find(KEYS)["embedding"].tobytes())
    assert vectors[0] == vectors[1]


def test_state_is_left_out_only_when_that_is_asked_for_or_said(cli, client, name, tmp_path):
    table = trained(cli, client, name)
    untrained = [{"name": "embedding", "dtype": "float32", "shape": [4], "default": "normal:0,1"}]
    cli.run("table", "export", name, "-o", "all.safetensors")
    cli.run("table", "export", name, "-o", "values.safetensors", "--no-state")
    assert set(load_file(tmp_path / "values.safetensors")) == {"keys", "rows", "embedding"}
    as_csv = cli.run("table", "export", name, "-o", "-")
    assert "exp_avg" not in as_csv.stdout
    assert "CSV holds no optimizer state" in as_csv.stderr

    cli.run("table", "create", f"{name}-like", "--like", name)
    assert "--no-state" in cli.error("table", "import", f"{name}-like", "all.safetensors")
    assert cli.json("describe", f"{name}-like")["size"] == 0
    cli.run("table", "import", f"{name}-like", "all.safetensors", "--no-state")
    cli.run("table", "import", f"{name}-new", "all.safetensors", "--no-state")
    cli.run("table", "import", f"{name}-values", "values.safetensors")
    for copy in (f"{name}-like", f"{name}-new", f"{name}-values"):
        assert definition(cli, copy) == (untrained, [])
        got = client.table(copy).find(KEYS)["embedding"]
        np.testing.assert_array_equal(got, table.find(KEYS)["embedding"])


def test_copies_remember_which_columns_were_added(cli, client, name):
    original = ["--column=score:float32", "--exist-ok"]
    cli.run("table", "create", name, *original)
    cli.run("table", "add-column", name, "clicks:int64")
    cli.run("table", "export", name, "-o", "out.npz")
    cli.run("table", "import", f"{name}-imported", "out.npz")
    cli.run("table", "create", f"{name}-like", "--like", name)
    client.create_table(f"{name}-python", like=client.table(name))
    for copy in (f"{name}-imported", f"{name}-like", f"{name}-python"):
        cli.run("table", "create", copy, *original)
        assert "exists" in cli.error("table", "create", copy, "--column=clicks:int64", "--exist-ok")


@pytest.mark.parametrize(
    ("entry", "text"),
    [("steps", "embedding=-1"), ("steps", "embedding"), ("steps", "other=1"), ("added", "other")],
)
def test_damaged_entry_is_named(cli, client, name, tmp_path, entry, text):
    trained(cli, client, name)
    path = tmp_path / "out.safetensors"
    cli.run("table", "export", name, "-o", path.name)
    with safe_open(path, "numpy") as file:
        metadata = file.metadata() | {f"hashery.{entry}": text}
    save_file(load_file(path), path, metadata)
    assert f"definition: {entry}: " in cli.error("table", "import", f"{name}-next", path.name)
