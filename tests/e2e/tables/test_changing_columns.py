"""add_column and drop_column, as the handle that calls them and every other handle see them."""

import pickle
import signal
from contextlib import closing

import numpy as np
import pytest
from cluster import KEYS, Cluster, create_counts
from contents import contents_of
from deployment import each_transport
from numpy.testing import assert_array_equal
from relay import Relay
from wire import array, tensor
from wire_grpc import code_of, column, operation, table_spec

import hashery

pa = pytest.importorskip("pyarrow")

BELL = hashery.Normal(1, 2, seed=3)


@pytest.fixture(params=["one_server", "shards"])
def any_client(request, cpu_client, cpu_cluster):
    return cpu_client if request.param == "one_server" else cpu_cluster.client


@pytest.fixture(scope="module")
def cpu_cluster(bin_dir):
    with Cluster(bin_dir, "cpu") as started:
        yield started


@each_transport
@pytest.mark.parametrize("default", [None, 2.5, hashery.Uniform(-1, 1), BELL], ids=repr)
def test_old_rows_hold_what_new_rows_and_misses_get(client, name, default):
    table = create_counts(client, name)
    rows = table.find(KEYS).rows
    table.add_column("v", ("float16", 3), default)
    assert list(table.columns) == ["n", "v"]
    model = client.create_table(f"{name}.model", like=table)
    assert model.describe().defaults["v"] == (default or 0)
    found = table.find(KEYS)
    assert_array_equal(found["v"], model.find(KEYS)["v"])
    assert_array_equal(found["v"], model.insert(KEYS, return_columns="v")["v"])
    np.testing.assert_equal((found.rows, found["n"]), (rows, KEYS))


def test_a_column_that_is_added_again_starts_from_its_default(any_client, name):
    table = create_counts(any_client, name)
    before = table.describe().memory_bytes
    table.drop_column("n")
    assert (table.columns, table.find(KEYS).columns) == ({}, {})
    assert table.describe().memory_bytes < before
    table.add_column("n", "int64", -1)
    assert set(table.find(KEYS)["n"]) == {-1}


def test_a_refusal_says_why_and_changes_nothing(any_client, name):
    table = create_counts(any_client, name, memory_limit="3MiB")
    version = table.describe().version
    invalid = hashery.InvalidArgumentError
    for arguments, kind, cause in (
        (("a b", "int8"), invalid, "column name"),
        ((3, "int8"), invalid, "expected a string"),
        (("x", "complex"), invalid, "complex"),
        (("x", "int8", 300), invalid, "default"),
        (("x", "int8", BELL), invalid, "needs a float column"),
        (("x", ("int8", 2**16)), invalid, "bytes a row"),
        (("n", "int64"), hashery.AlreadyExistsError, 'already has a column "n"'),
        (("n", "int8"), hashery.AlreadyExistsError, 'already has a column "n"'),
        (("x", ("int8", 2**15)), hashery.ResourceExhaustedError, "memory limit"),
    ):
        with pytest.raises(kind, match=cause):
            table.add_column(*arguments)
    with pytest.raises(invalid, match='unknown column "x": the table has n'):
        table.drop_column("x")
    assert (table.describe().version, list(table.columns)) == (version, ["n"])


def test_other_handles_go_on_and_can_use_a_new_column(any_client, name):
    table = create_counts(any_client, name, defaults={"n": 4})
    pickled = pickle.dumps(table)
    table.add_column("m", "int64", 7)
    uses = [
        lambda other: other.find(KEYS),
        lambda other: other.find(KEYS, columns="m"),
        lambda other: other.insert(KEYS, {"m": KEYS}, return_columns="m"),
        lambda other: other.insert(pa.table({"key": KEYS, "m": KEYS}), return_columns="m"),
        lambda other: other.to_arrow().read_all().to_pydict(),
        lambda other: next(other.scan()),
    ]
    for use in uses:
        other = pickle.loads(pickled)
        assert_array_equal(other.find(KEYS)["n"], KEYS)
        assert set(use(other)["m"]) == {7}
    options = {"columns": {"n": "int64"}, "exist_ok": True}
    assert any_client.create_table(name, defaults={"n": 4}, **options).columns == table.columns
    with pytest.raises(hashery.AlreadyExistsError, match="other defaults"):
        any_client.create_table(name, defaults={"n": 5}, **options)

    table.drop_column("n")
    other = pickle.loads(pickled)
    assert list(other.find(KEYS).columns) == ["m"]
    with pytest.raises(hashery.InvalidArgumentError, match='unknown column "n": the table has m'):
        other.insert(KEYS, {"n": KEYS})


@pytest.mark.parametrize("values", [[1], [0.5]])
def test_a_handle_learns_that_a_column_has_another_type(any_client, name, values):
    table = create_counts(any_client, name)
    other = any_client.table(name)
    table.drop_column("n")
    table.add_column("n", "float64", 0.25)
    assert other.find([1])["n"].tolist() == [0.25]
    with pytest.raises(hashery.InvalidArgumentError, match="columns had changed"):
        other.insert([1], {"n": values}, on_conflict="replace")
    other.insert([1], {"n": values}, on_conflict="replace")
    assert table.find([1])["n"].tolist() == values


def test_a_change_whose_reply_is_lost_applies_once(relay, relayed, name):
    table = create_counts(relayed, name)
    relay.losses.update(AddColumn=1, DropColumn=1)
    table.add_column("m", "int8")
    table.drop_column("n")
    assert [len(relay.requests[x]) for x in ("AddColumn", "DropColumn")] == [2, 2]
    assert list(table.describe().columns) == ["m"]


def test_a_write_that_is_retried_after_its_column_was_dropped_succeeds(
    relay, relayed, cpu_client, name
):
    table = relayed.create_table(name, columns={"n": "int64"}, max_rows=2, when_full="evict")
    table.insert([1, 2], {"n": [10, 20]})
    other = cpu_client.table(name)
    changes = [
        lambda: None,
        lambda: other.add_column("m", "int8"),
        lambda: other.drop_column("n"),
    ]
    relay.before["Insert"] = lambda: changes.pop(0)()
    relay.losses["Insert"] = 2
    done = table.insert([3], {"n": [30]}, return_evicted=True)
    assert (changes, done.inserted.tolist(), table.describe().evicted) == ([], [True], 1)
    assert {name: x.tolist() for name, x in done.evicted.columns.items()} == {"n": [10]}


@pytest.mark.parametrize("transport", ["grpc"])
def test_a_read_in_parts_gives_the_columns_that_lasted(cpu_deployment, name):
    cpu_deployment.restart(signal.SIGTERM, "--max-message-size", "64KiB")
    table = create_counts(cpu_deployment.client, name)
    table.add_column("gone", "int8")
    keys = np.tile(KEYS, 100)
    with closing(Relay(cpu_deployment.address)) as relay:
        changes = [
            lambda: None,
            lambda: table.add_column("new", "int8"),
            lambda: table.drop_column("gone"),
        ]
        relay.before["Find"] = lambda: changes and changes.pop(0)()
        with hashery.connect(relay.address, transport="grpc", channels=1) as relayed:
            found = relayed.table(name).find(keys)
    assert not changes
    assert "gone" not in found.columns
    assert_array_equal(found["n"], keys)


def test_a_pipeline_sees_each_change_in_its_order(connection, name):
    connection.run("create_session", name=name, table=table_spec())
    keys = {"name": name, "keys": tensor([1])}
    write = operation("insert", columns=[column("n", [5], "int64")], **keys)
    (spec,) = table_spec({"n": ["int64"]})["columns"]
    with connection.pipeline() as pipeline:
        outcomes = pipeline.exchange(
            operation("add_column", name=name, column=spec),
            write,
            operation("find", **keys),
            operation("drop_column", name=name, column="n"),
            write,
        )
    assert [code_of(x) for x in outcomes] == ["OK"] * 4 + ["INVALID_ARGUMENT"]
    assert array(outcomes[2].find.columns[0].values).tolist() == [5]


def test_changes_survive_a_kill_and_a_backup(deployment, tmp_path):
    client, expected = deployment.client, {}
    for durability in ("sync", "async", "snapshot", "none"):
        table = create_counts(client, durability, durability=durability)
        table.add_column("v", "float32", BELL)
        table.drop_column("n")
        table.backup(tmp_path / durability)
        expected[durability] = contents_of(table)[1]
    deployment.restart(signal.SIGKILL)
    for durability, rows in expected.items():
        table = client.table(durability)
        assert table.describe().defaults == {"v": BELL}
        assert contents_of(table)[1] == ({} if durability == "none" else rows)
        client.restore("copy", tmp_path / durability, replace=True)
        assert contents_of(client.table("copy"))[1] == rows
