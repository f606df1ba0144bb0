"""A call in parts, or over shards, meets one table, whatever is published meanwhile."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cluster import KEYS, SHARDS, keys_on
from deployment import each_transport
from relay import Relay
from server_process import ServerProcess
from wire_grpc import on_cpu

import hashery
from hashery._shards import lifecycle

pytestmark = [on_cpu, pytest.mark.usefixtures("server")]

# Enough for several parts under a limit of 16 KiB.
MANY = np.tile(KEYS, 20)
READS = {
    "find": lambda client, table: [table.find(MANY)],
    "read_rows": lambda client, table: [table.read_rows(np.tile(np.arange(50), 100))],
    "find_many": lambda client, table: client.find_many([(table, KEYS)] * 8),
    "scan": lambda client, table: list(table.scan(page_rows=40)),
}


@pytest.fixture(scope="module")
def small_server(bin_dir):
    with ServerProcess(bin_dir, "--max-message-size", "16KiB") as process:
        yield process


def create_model(client, name, version, dtype="int64"):
    table = client.create_table(name, columns={"version": dtype}, durability="none")
    table.insert(KEYS, {"version": np.full(len(KEYS), version)})
    return table


def publish(client, name, version, dtype="int64"):
    create_model(client, f"{name}.{version}", version, dtype).rename(name, replace=True)


def versions_in(results):
    return {version for result in results for version in result["version"].tolist()}


def versions_by_shard(table):
    return [versions_in([table.find(keys_on(table, shard))]) for shard in range(SHARDS)]


@contextlib.contextmanager
def constant_publishing(client, name, publishers=1):
    versions, is_over = itertools.count(2), threading.Event()

    def keep_publishing():
        while not is_over.is_set():
            publish(client, name, next(versions))

    with ThreadPoolExecutor(publishers) as pool:
        running = [pool.submit(keep_publishing) for _ in range(publishers)]
        try:
            yield lambda: any(one.done() for one in running)
        finally:
            is_over.set()
            for one in running:
                one.result()


def assert_reads_are_whole(client, table, has_stopped):
    met = set()
    while len(met) < 15 and not has_stopped():
        for read in READS.values():
            (version,) = versions_in(read(client, table))
            assert version > 0
            met.add(version)


@each_transport
def test_reads_in_parts_come_from_one_table_under_constant_publishing(
    small_server, name, transport
):
    with hashery.connect(small_server.address, transport=transport, timeout=60) as client:
        table = create_model(client, name, 1)
        with constant_publishing(client, name) as has_stopped:
            assert_reads_are_whole(client, table, has_stopped)


@pytest.mark.parametrize("read", ["find", "find_many"])
@pytest.mark.parametrize("dtypes", [["int64"], ["int32", "int64"]], ids=["alike", "unlike"])
def test_a_read_succeeds_though_a_rename_comes_before_every_part(small_server, name, read, dtypes):
    with (
        contextlib.closing(Relay(small_server.address)) as relay,
        hashery.connect(small_server.address) as publisher,
        hashery.connect(relay.address, transport="grpc", channels=1, timeout=60) as client,
    ):
        table, versions = create_model(client, name, 1), itertools.count(2)
        lock, dtypes = threading.Lock(), itertools.cycle(dtypes)

        def publish_next():
            with lock:
                publish(publisher, name, next(versions), next(dtypes))

        relay.before["Find"] = publish_next
        assert len(versions_in(READS[read](client, table))) == 1
        assert len(relay.requests["Hold"]) == 1


@each_transport
def test_a_write_in_parts_goes_to_one_table_or_fails(small_server, name, transport):
    keys = np.arange(1000, 100_000)
    with hashery.connect(small_server.address, transport=transport, timeout=60) as client:
        table = create_model(client, name, 1)
        publish(client, name, -1)
        assert table.insert(keys, allow_split=True).inserted.all()
        assert len(table) == len(KEYS) + len(keys)
        with (
            constant_publishing(client, name),
            pytest.raises(hashery.AbortedError, match="had the name before") as failure,
        ):
            table.insert(np.arange(3_000_000), allow_split=True)
        assert 0 < failure.value.applied < 3_000_000
        assert len(table) == len(KEYS)


def test_a_grid_that_was_made_again_with_other_features_refuses_the_points(cpu_client, name):
    grid = cpu_client.create_grid(name, 1, features={"intensity": "max", "ring": "max"})
    swapped = cpu_client.create_grid(f"{name}.b", 1, features={"ring": "max", "intensity": "max"})
    swapped.rename(name, replace=True)
    with pytest.raises(hashery.FailedPreconditionError, match="intensity"):
        grid.insert([[0, 0, 0, 0.5, 31]])
    assert len(swapped) == 0


def test_sharded_reads_come_from_one_table_under_racing_publishers(cluster, name):
    client = cluster.client
    table = create_model(client, name, 1)
    with constant_publishing(client, name, publishers=2) as has_stopped:
        assert_reads_are_whole(client, table, has_stopped)
        assert len(client.table(name)) == len(KEYS)
    assert [info.problem for info in client.list() if info.name.startswith(f"{name}.")] == []
    assert len(versions_in([table.find(KEYS)])) == 1


@pytest.mark.parametrize("look", [1, 2], ids=["before its look at shard 0", "after it"])
def test_a_rename_that_another_overtakes_leaves_that_ones_table(cluster, name, look, monkeypatch):
    client = cluster.client
    create_model(client, name, 1)
    slow = create_model(client, f"{name}.slow", 2)
    id_of, looks = lifecycle._id_of, itertools.count(1)

    def overtake_after_a_look(channel, wanted):
        found = id_of(channel, wanted)
        if channel.address != cluster.addresses[2] and next(looks) == look:
            publish(client, name, 3)
        return found

    monkeypatch.setattr(lifecycle, "_id_of", overtake_after_a_look)
    slow.rename(name, replace=True)
    assert versions_by_shard(slow) == [{3}] * SHARDS
    assert [info.name for info in client.list() if info.name.startswith(f"{name}.")] == []


def test_a_sharded_call_waits_for_a_rename_that_is_under_way(cluster, name):
    table = create_model(cluster.client, name, 1)
    create_model(cluster.client, f"{name}.new", 2)
    cluster.alone[0].rename(f"{name}.new", name, replace=True)
    with ThreadPoolExecutor(3) as pool:
        read, size = pool.submit(table.find, KEYS), pool.submit(len, table)
        write = pool.submit(table.insert, keys_on(table, 0))
        with pytest.raises(TimeoutError):
            read.result(0.2)
        cluster.client.rename(f"{name}.new", name, replace=True)
    assert (versions_in([read.result()]), size.result()) == ({2}, len(KEYS))
    assert not write.result().inserted.any()


@pytest.mark.parametrize("shard", [0, 2])
def test_a_shard_restored_from_before_the_last_publish_is_named(cluster, name, shard, tmp_path):
    table = create_model(cluster.client, name, 1)
    cluster.alone[shard].backup(name, tmp_path / "backup")
    publish(cluster.client, name, 2)
    assert versions_in([table.find(KEYS)]) == {2}
    cluster.alone[shard].restore(name, tmp_path / "backup", replace=True)
    hasty = table.with_timeout(0.5)
    for call in (hasty.find, hasty.erase):
        with cluster.blamed(hashery.FailedPreconditionError, shard, "of another table"):
            call(keys_on(table, shard))
    with cluster.blamed(hashery.AbortedError, shard) as failure:
        table.insert(KEYS)
    assert set(failure.value.shards_applied) == set(range(SHARDS)) - {shard}
    publish(cluster.client, name, 3)
    assert versions_by_shard(table) == [{3}] * SHARDS


@pytest.mark.parametrize("stop_on_error", [False, True])
def test_a_sharded_pipeline_follows_a_publish_in_order(cluster, name, stop_on_error):
    client = cluster.client
    table = create_model(client, name, 1)
    publish(client, name, 100)
    ones = {"version": np.ones(len(KEYS), int)}
    with client.pipeline(stop_on_error=stop_on_error) as pipeline:
        reads = []
        for _ in range(30):
            pipeline.submit(table.insert, KEYS, ones, on_conflict="add")
            reads.append(pipeline.submit(table.find, KEYS))
    assert [versions_in([read.result()]) for read in reads] == [{101 + n} for n in range(30)]


def test_several_calls_as_one_write_do_not_follow_a_publish(cluster, cpu_client, name):
    for client in (cluster.client, cpu_client):
        table = create_model(client, name, 1)
        with table._as_one_write() as pinned:
            assert pinned.insert(-1 - KEYS).inserted.all()
            publish(client, name, 2)
            with pytest.raises(hashery.AbortedError):
                pinned.insert(-1 - KEYS)
        assert len(table) == len(KEYS)
