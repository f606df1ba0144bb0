"""A shard that is full, down or lost fails the calls that need it, and says which it is."""

import pickle
import shutil
import signal
import threading

import numpy as np
import pytest
from cluster import KEYS, SHARDS, Cluster, assert_has_counts, create_counts, keys_on
from deployment import each_transport
from server_process import PATIENCE_SECONDS, freeze

import hashery
from hashery._transport import grpc_channel


@pytest.fixture
def cluster(bin_dir):
    with Cluster(bin_dir, "cpu") as started:
        yield started


def test_a_shard_that_is_down_fails_only_the_calls_that_need_it(cluster, name):
    client = cluster.connect(retry_time=0)
    table = create_counts(client, name)
    cluster.shards[1].stop(signal.SIGKILL)
    others = np.r_[keys_on(table, 2), keys_on(table, 0)]
    assert table.find(others)["n"].tolist() == others.tolist()
    assert pickle.loads(pickle.dumps(table)).find(others).found.all()
    late = cluster.connect(retry_time=0)
    for call in (
        lambda: table.find(KEYS),
        lambda: table.read_rows([1]),
        lambda: client.find_many([(table, others), (table, KEYS)]),
        lambda: list(table.scan()),
        lambda: len(table),
        lambda: late.table(name),
        lambda: late.create_table("new"),
        lambda: late.delete(name),
        table.clear,
        client.list,
    ):
        with cluster.blamed(hashery.UnavailableError, 1) as failure:
            call()
        assert (failure.value.shard, failure.value.shards_applied) == (1, ())

    account = "was applied on shards 0, 2 and may have been applied on shard 1$"
    with cluster.blamed(hashery.UnavailableError, 1, account) as failure:
        table.insert(KEYS, {"n": KEYS}, on_conflict="add")
    assert (failure.value.shards_applied, failure.value.shards_in_doubt) == ((0, 2), (1,))

    cluster.shards[1].start()
    patient = cluster.connect()
    doubled = np.where(table.shard_of(KEYS) == 1, KEYS, 2 * KEYS)
    assert patient.table(name).find(KEYS)["n"].tolist() == doubled.tolist()
    assert [info.name for info in patient.list()] == [name]


@each_transport
def test_voxelize_and_rows_that_are_misses_need_no_shard_that_is_down(cluster, name, transport):
    client = cluster.connect(transport=transport, retry_time=0)
    table = create_counts(client, name)
    points = np.repeat([[0, 0, 0], [2.5, 0, 0]], 5000, axis=0)
    for shard in (0, 2):
        cluster.shards[shard].stop(signal.SIGKILL)
    assert table.read_rows([-1, 1, -3, 4]).rows.tolist() == [-1, 1, -1, 4]
    for _ in range(SHARDS):
        assert client.voxelize(points, 1).voxel_coords.tolist() == [[0, 0, 0], [2, 0, 0]]
    cluster.shards[1].stop(signal.SIGKILL)
    with cluster.blamed(hashery.UnavailableError, 0):
        client.voxelize(points, 1)


def test_a_shard_that_goes_silent_fails_a_call_that_has_no_timeout(cluster, name, monkeypatch):
    monkeypatch.setattr(grpc_channel, "_SILENCE_MILLISECONDS", 1000)
    table = create_counts(cluster.connect(transport="grpc", retry_time=0), name)
    process = cluster.shards[1].server.process
    freeze(process)
    # So that a client that would wait for ever fails the test instead.
    waking = threading.Timer(PATIENCE_SECONDS, process.send_signal, [signal.SIGCONT])
    waking.start()
    try:
        with cluster.blamed(hashery.UnavailableError, 1):
            table.with_timeout(None).find(KEYS)
    finally:
        waking.cancel()
        process.send_signal(signal.SIGCONT)


def test_connecting_fails_when_no_shard_answers(cluster):
    for shard in cluster.shards:
        shard.stop()
    with cluster.blamed(hashery.UnavailableError, 0, "is hasheryd running"):
        cluster.connect()


def test_a_full_shard_refuses_its_part_and_the_error_says_who_applied_theirs(cluster, name):
    table = cluster.client.create_table(name, max_rows=30)
    keys = np.r_[keys_on(table, 0)[:4], keys_on(table, 1)[:11], keys_on(table, 2)[:4]]
    with cluster.blamed(
        hashery.ResourceExhaustedError, 1, "was applied on shards 0, 2$"
    ) as failure:
        table.insert(keys)
    error = pickle.loads(pickle.dumps(failure.value))
    assert (error.shard, error.shards_applied, error.shards_in_doubt) == (1, (0, 2), ())
    is_applied = np.isin(table.shard_of(keys), error.shards_applied)
    assert table.find(keys).found.tolist() == is_applied.tolist()
    with cluster.blamed(hashery.ResourceExhaustedError, 1, "no shard applied its part$"):
        table.insert(keys[~is_applied])


def test_a_lost_shard_is_never_a_miss_or_made_anew_and_its_backup_mends_it(cluster, name, tmp_path):
    client, lost = cluster.client, cluster.shards[2]
    table = create_counts(client, name)
    rows = table.find(KEYS).rows
    client.shards[2].backup(name, tmp_path / "2.backup")
    lost.stop()
    shutil.rmtree(lost.data_dir)
    lost.start()
    with cluster.blamed(hashery.NotFoundError, 2):
        table.find(KEYS)
    for call in (client.table, client.clear, lambda x: create_counts(client, x, exist_ok=True)):
        with cluster.blamed(hashery.FailedPreconditionError, 2, "lost: restore its backup"):
            call(name)
    (info,) = client.list()
    assert ("is lost" in info.problem, list(info.shards)) == (True, cluster.addresses[:2])

    client.shards[1].backup(name, tmp_path / "1.backup")
    client.shards[2].restore(name, tmp_path / "1.backup")
    with cluster.blamed(hashery.DataLossError, 2, "another data directory"):
        len(table)
    with cluster.blamed(hashery.FailedPreconditionError, 2, "is shard 1 of 3, but the request"):
        table.find(KEYS)
    client.shards[2].restore(name, tmp_path / "2.backup", replace=True)
    assert client.table(name).find(KEYS).rows.tolist() == rows.tolist()
    assert_has_counts(table)


def test_a_damaged_shard_shows_its_problem_and_can_be_deleted(cluster, name):
    create_counts(cluster.client, name)
    damaged = cluster.shards[1]
    damaged.stop()
    snapshot = damaged.files_of(name, "*.snapshot")[-1]
    snapshot.write_bytes(bytes(snapshot.stat().st_size))
    damaged.start()
    with cluster.blamed(hashery.DataLossError, 1):
        cluster.client.table(name)
    info = cluster.client.describe(name)
    assert (info.kind, info.problem[:12]) == ("table", "shard 1 of 3")
    cluster.client.delete(name)
    assert cluster.client.list() == []


def test_a_create_that_one_shard_refuses_is_taken_back_or_can_be_finished(cluster, name):
    client = cluster.client
    cluster.shards[2].flags = ("--memory-limit", "64MiB")
    cluster.shards[2].restart()
    options = {"columns": {"wide": ("uint8", 4096)}, "capacity": SHARDS * 20_000}
    with cluster.blamed(hashery.ResourceExhaustedError, 2):
        client.create_table(name, **options)
    assert client.list() == []
    with cluster.blamed(hashery.ResourceExhaustedError, 2, "exist_ok=True to finish it"):
        client.create_table(name, **options, exist_ok=True)
    assert (
        client.create_table(name, columns=options["columns"], exist_ok=True)
        .insert(KEYS)
        .inserted.all()
    )
