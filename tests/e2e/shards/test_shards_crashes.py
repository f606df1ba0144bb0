"""Three servers hold a table under load, while one is killed and Prometheus scrapes them all."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import SHARDS, Cluster, values_by_key
from crash_writers import TableWriter, check_session
from installed_tools import needs
from prometheus_process import Prometheus
from waiting import wait_until


class Twins:
    """Makes each write on one server's table too."""

    def __init__(self, sharded, whole):
        self._sharded, self._whole = sharded, whole

    def insert(self, *arguments, **options):
        self._whole.insert(*arguments, **options)
        return self._sharded.insert(*arguments, **options)

    def erase(self, keys):
        self._whole.erase(keys)
        return self._sharded.erase(keys)


@pytest.fixture(scope="module")
def watched(bin_dir, server):
    with Cluster(bin_dir, server.device, "--metrics-listen", "127.0.0.1:0") as cluster:
        targets = [shard.server.metrics_address for shard in cluster.shards]
        for shard, target in zip(cluster.shards, targets, strict=True):
            # A restarted server must be where Prometheus looks for it.
            shard.flags = (*shard.flags[:-1], target)
        yield cluster, cluster.enter_context(Prometheus(targets))


def test_a_killed_shard_loses_nothing_that_was_acknowledged(watched, cpu_client, name):
    cluster, _ = watched
    for client in (cluster.client, cpu_client):
        TableWriter.create(client, name, "sync")
    whole = cpu_client.table(name)
    writers = [TableWriter(name, number, number, retries=True) for number in range(4)]
    transports = ["grpc", "same_host"] * 2
    tables = [cluster.connect(transport=transport).table(name) for transport in transports]
    is_over = threading.Event()

    def await_writes():
        goals = [writer.acknowledged + 15 for writer in writers]

        def are_reached():
            pairs = zip(writers, goals, strict=True)
            return any(run.done() for run in runs) or all(w.acknowledged >= n for w, n in pairs)

        wait_until(are_reached, "more writes")

    with ThreadPoolExecutor(len(writers)) as pool:
        runs = [
            pool.submit(writer.run, Twins(table, whole), is_over)
            for writer, table in zip(writers, tables, strict=True)
        ]
        try:
            for shard in (1, 0, 1):
                await_writes()
                cluster.shards[shard].restart(signal.SIGKILL)
            await_writes()
        finally:
            is_over.set()
    for run in runs:
        run.result()
    check_session(tables[0], writers)
    assert values_by_key(tables[0]) == values_by_key(whole)
    assert all(shard.size > 0 for shard in tables[0].describe().shards.values())


@needs("prometheus")
def test_a_real_prometheus_scrapes_every_shard_also_after_a_restart(watched, name):
    cluster, prometheus = watched
    table = cluster.client.create_table(name)
    table.insert(range(1234))
    cluster.shards[1].restart(signal.SIGKILL)
    table.insert(range(2345))
    rows = f'hashery_session_rows{{session="{name}"}}'
    wait_until(lambda: prometheus.values(f"sum({rows})") == [2345], "a scrape of every shard")
    sizes = [shard.size for shard in table.describe().shards.values()]
    assert sorted(prometheus.values(rows)) == sorted(sizes)
    assert prometheus.values("up") == [1] * SHARDS
