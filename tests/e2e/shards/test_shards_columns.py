"""A change of columns that reaches only some shards is reported, and can be finished or undone."""

import signal

import pytest
import wire
from cluster import KEYS, Cluster, assert_has_counts, create_counts
from numpy.testing import assert_array_equal

import hashery

WIDE = ("wide", ("float32", 4096), float("nan"))


@pytest.fixture
def cluster(bin_dir):
    with Cluster(bin_dir, "cpu") as started:
        yield started


@pytest.fixture
def table(cluster, name):
    """Shard 1 had no memory for the column "wide"."""
    table = create_counts(cluster.client, name)
    cluster.shards[1].restart(signal.SIGTERM, "--session-memory-limit", "512KiB")
    advice = "applied on shards 0, 2; .*add_column gives it .* drop_column takes it"
    with cluster.blamed(hashery.ResourceExhaustedError, 1, advice) as failure:
        table.add_column(*WIDE)
    assert failure.value.shards_applied == (0, 2)
    return table


def columns_on_each(table):
    return [list(info.columns) for info in table.describe().shards.values()]


def test_a_shard_that_is_down_stops_a_change_before_it_begins(cluster, name):
    table = create_counts(cluster.connect(retry_time=0), name)
    cluster.shards[2].stop(signal.SIGKILL)
    for change in (lambda: table.add_column("m", "int8"), lambda: table.drop_column("n")):
        with cluster.blamed(hashery.UnavailableError, 2):
            change()
    assert [list(x.describe(name).columns) for x in cluster.alone[:2]] == [["n"], ["n"]]


def test_the_table_serves_without_the_column_until_it_is_dropped(cluster, table, name):
    client = cluster.client
    assert 'only some shards have the column "wide"' in table.describe().problem
    reopened = client.create_table(name, columns={"n": "int64"}, exist_ok=True)
    for handle in (table, client.table(name), reopened):
        assert_has_counts(handle)
        results = [handle.find(KEYS), *client.find_many([(handle, KEYS)]), *handle.scan()]
        assert {tuple(x.columns) for x in [handle, *results]} == {("n",)}
        with pytest.raises(hashery.InvalidArgumentError, match='unknown column "wide"'):
            handle.find(KEYS, columns="wide")
    with pytest.raises(hashery.AlreadyExistsError, match="no shard applied"):
        table.add_column("wide", "int8")
    table.drop_column("wide")
    assert (table.describe().problem, columns_on_each(table)) == (None, [["n"]] * 3)


def test_a_second_call_finishes_it_even_after_another_column_was_added(cluster, table):
    table.add_column("m", "int64")
    cluster.shards[1].restart()
    table.add_column(*WIDE)
    assert table.describe().problem is None
    assert columns_on_each(table)[:2] == [["n", "wide", "m"], ["n", "m", "wide"]]
    table.insert(KEYS, {"m": -KEYS}, on_conflict="replace")
    found = table.find(KEYS)
    assert_array_equal(found["m"], -KEYS)
    assert_array_equal(found["wide"], float("nan"))
    assert {tuple(page.columns) for page in table.scan()} == {("n", "wide", "m")}


def test_a_drop_that_reached_one_shard_is_finished_by_another(cluster, name):
    table = create_counts(cluster.client, name)
    wire.call(cluster.addresses[1], "DropColumn", name=name, column="n")
    assert table.find(KEYS).columns == {}
    with cluster.blamed(hashery.InvalidArgumentError, 1, 'unknown column "n"'):
        table.find(KEYS, columns="n")
    table.drop_column("n")
    assert (table.describe().problem, columns_on_each(table)) == (None, [[]] * 3)


def test_a_move_that_reached_only_some_shards_is_finished_by_another(cluster, name):
    table = create_counts(cluster.client, name)
    cluster.shards[1].restart(signal.SIGTERM, "--host-memory-limit", "1MiB")
    with cluster.blamed(hashery.ResourceExhaustedError, 1, "--host-memory-limit") as failure:
        table.move_column("n", "host")
    assert failure.value.shards_applied == (0, 2)
    assert_has_counts(table)
    cluster.shards[1].restart(signal.SIGTERM, "--host-memory-limit", "2MiB")
    table.move_column("n", "host")
    info = table.describe()
    assert (info.host_columns, info.host_memory_bytes) == (("n",), 3 * 2**21)
    assert_has_counts(table)
