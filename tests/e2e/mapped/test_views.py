"""A view gives its server's bits, and owes that server nothing once it is mapped."""

import contextlib
import mmap
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cluster import create_counts
from deployment import Deployment
from guarded_server import ROOT, SECRET, GuardedServer
from server_group import ServerGroup, await_same
from server_process import PATIENCE_SECONDS, freeze
from waiting import attempts, wait_until
from wire_grpc import Connection, refused
from wire_socket import Socket

import hashery

MIB = 2**20
READER = """
import pickle, sys
view = pickle.load(sys.stdin.buffer)
print(view.find([1])["embedding"][0, 0], flush=True)
sys.stdin.read()
"""


def bits(array):
    return array.dtype, array.shape, array.tobytes()


def bits_of(found):
    return bits(found.rows), bits(found.found), {k: bits(x) for k, x in found.columns.items()}


def frozen_table(client, name, value, rows=2, **options):
    """Its keys count from 1, and every number in it is `value`."""
    options.setdefault("durability", "none")
    table = client.create_table(name, columns={"embedding": ("float32", 64)}, **options)
    table.insert(np.arange(1, rows + 1), {"embedding": np.full((rows, 64), value, "float32")})
    table.freeze()
    return table


def first_value(table_or_view):
    return table_or_view.find([1])["embedding"][0, 0]


def memory_of(deployment):
    return deployment.client.info().memory_bytes


@pytest.mark.parametrize("index", ["linear", "cuckoo", "slab"])
@pytest.mark.parametrize("key", ["int64", "uint8", ("int32", 3), ("uint8", 20), "string"], ids=str)
def test_a_find_gives_the_servers_bits(client, name, key, index):
    random = np.random.default_rng(0)
    types = [("float32", 130), ("float16", 3), "int8", ("int64", (2, 3)), "bool", "bfloat16"] * 2
    columns = {f"c{i}": kind for i, kind in enumerate(types)}
    defaults = {"c0": hashery.Normal(seed=1), "c1": hashery.Uniform(seed=2), "c2": -7, "c4": True}
    table = client.create_table(
        name, key=key, columns=columns, defaults=defaults, index=index, durability="none"
    )
    keys = random.integers(0, 256, (600, *table.key.shape))
    keys = keys.astype(str if key == "string" else table.key.dtype)
    written = {"c0": random.normal(size=(300, 130)), "c8": random.integers(-9, 9, 300)}
    table.insert(keys[:300], written)
    table.erase(keys[:50])
    table.freeze()
    with table.map() as view:
        assert (len(view), view.key, view.columns) == (len(table), table.key, table.columns)
        assert 0 < view.find(keys).found.sum() < len(keys)
        for given in (keys, keys[:0], keys[::7], keys.reshape(20, 30, *keys.shape[1:])):
            for names in (None, [], "c3", ["c8", "c1"]):
                expected = bits_of(table.find(given, columns=names))
                assert bits_of(view.find(given, columns=names)) == expected


@pytest.mark.parametrize("default", [0, hashery.Normal(seed=3)], ids=["zero", "normal"])
@pytest.mark.parametrize(
    ("dtype", "width"), [("float32", 128), ("float32", 3), ("bfloat16", 24), ("float16", 262)]
)
def test_a_pool_gives_the_servers_bits(client, name, dtype, width, default):
    random = np.random.default_rng(width)
    table = client.create_table(
        name,
        columns={"other": "int8", "embedding": (dtype, width)},
        defaults={"embedding": default},
        durability="none",
    )
    table.insert(np.arange(90), {"embedding": random.normal(size=(90, width))})
    table.update([5], np.ones((1, width), "float32"), hashery.Adagrad(lr=0.1))
    table.freeze()
    # Bags of every length up to a few reads, and one longer than any window of rows.
    splits = np.cumsum([0, *range(10), 0, 301, 33, 0])
    keys, weights = random.integers(0, 100, splits[-1]), random.normal(size=splits[-1])
    with table.map() as view:
        for row_splits in (None, splits, splits.astype("int32")):
            for options in (
                {},
                {"mode": "mean", "dtype": "float16"},
                {"mode": "mean", "padding_key": keys[0]},
                {"weights": weights, "padding_key": 7, "dtype": "float32"},
            ):
                expected = table.pool(keys, row_splits, **options).values
                assert bits(view.pool(keys, row_splits, **options).values) == bits(expected)
        for given in ((keys[:12].reshape(3, 4),), ([], [0]), ([], [0, 0]), ([],)):
            assert bits(view.pool(*given).values) == bits(table.pool(*given).values)


@pytest.mark.parametrize(
    "splits", [[1, 2, 4], [0, 2, 3], [0, 2, 5], [0, 3, 2, 4], [0, -1, 4], [0, 2**40, 4], [0]]
)
def test_bad_row_splits_on_the_host_are_refused(client, name, splits):
    with frozen_table(client, name, 1).map() as view:
        with pytest.raises(hashery.InvalidArgumentError, match=r"row_splits: .* never fall"):
            view.pool([1, 2, 1, 2], splits)
        assert first_value(view) == 1


def test_a_wrong_argument_is_named(cpu_client, name):
    table = cpu_client.create_table(name, columns={"embedding": ("float32", 2), "n": "int8"})
    table.insert([1])
    table.update([1], [[1, 1]], hashery.Adagrad(lr=1))
    table.freeze()
    view = table.map()
    for cause, call in {
        'unknown column "x"': lambda: view.find([1], columns="x"),
        "named twice": lambda: view.find([1], columns=["n", "n"]),
        "state is not mapped": lambda: view.find([1], columns=table.describe().state_columns),
        r"keys: got int64, expected int64\[n\]": lambda: view.find(1),
        "keys: got 1.5": lambda: view.find([1.5]),
        'column "n": dtype': lambda: view.pool([1], column="n"),
        "flat list": lambda: view.pool([[1]], [0, 1]),
        r"int64\[bags \+ 1\]": lambda: view.pool([1], []),
        r"weights: got float32\[2\]": lambda: view.pool([1], weights=[1, 2]),
        "takes none": lambda: view.pool([1], weights=[1], mode="mean"),
        "mode: got": lambda: view.pool([1], mode=["max"]),
        "dtype: got": lambda: view.pool([1], dtype="int8"),
    }.items():
        with pytest.raises(hashery.InvalidArgumentError, match=cause):
            call()
    view.close()
    view.close()
    for call in (view.refresh, lambda: view.find([1])):
        with pytest.raises(hashery.FailedPreconditionError, match="the view is closed"):
            call()


def test_what_cannot_be_mapped_says_why(bin_dir, cpu_client, cluster, name):
    with pytest.raises(hashery.FailedPreconditionError, match=r"not frozen.*freeze it first"):
        cpu_client.create_table(name).map()
    sharded = create_counts(cluster.client, name)
    sharded.freeze()
    with pytest.raises(hashery.FailedPreconditionError, match=r"is sharded.*publish it"):
        sharded.map()
    with (
        Connection(cluster.addresses[0]) as shard,
        Socket(shard.info().same_host) as socket,
        refused("FAILED_PRECONDITION", "is shard 0 of 3"),
    ):
        socket.ask(map={"name": name})
    with (
        Deployment(bin_dir, "cpu", flags=["--same-host-socket", "off"]) as closed,
        pytest.raises(hashery.FailedPreconditionError, match="same-host-socket is off"),
    ):
        frozen_table(closed.client, name, 1).map()


def test_a_view_stays_as_it_is_until_it_is_refreshed(deployment):
    client = deployment.connect(transport="grpc")
    table = frozen_table(client, "model", 1, durability="sync")
    view = table.map()
    requests = client.info().counters.requests
    assert (first_value(view), client.info().counters.requests) == (1, requests)
    assert view.refresh() is False

    frozen_table(client, "next", 2, durability="sync").rename("model", replace=True)
    assert (first_value(view), view.refresh(), first_value(view)) == (1, True, 2)

    table.thaw()
    table.insert([1, 3], {"embedding": np.full((2, 64), 3)}, on_conflict="replace")
    with pytest.raises(hashery.FailedPreconditionError, match="not frozen"):
        view.refresh()
    assert (first_value(view), view.find([3]).found[0], first_value(table)) == (2, False, 3)
    table.freeze()
    assert (view.refresh(), first_value(view), len(view)) == (True, 3, 3)

    deployment.stop(signal.SIGKILL)
    assert first_value(view) == 3
    deployment.start()
    assert (view.refresh(), first_value(view)) == (True, 3)

    client.delete("model")
    with pytest.raises(hashery.NotFoundError):
        view.refresh()
    deployment.stop()
    assert first_value(view) == 3
    client.close()


def test_memory_is_held_once_and_counts_until_the_last_reader_lets_go(deployment):
    table = frozen_table(deployment.client, "model", 1, rows=40_000)
    first = table.map()
    shared = memory_of(deployment)
    assert shared == table.describe().memory_bytes > 10 * MIB
    with subprocess.Popen(
        [sys.executable, "-c", READER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as reader:
        try:
            pickle.dump(first, reader.stdin)
            reader.stdin.flush()
            assert float(reader.stdout.readline()) == 1
            assert memory_of(deployment) == shared
            # A reader that has stopped holds nobody up.
            freeze(reader)
            first.close()
            table.thaw()
            table.erase([1])
            deployment.client.delete("model")
            assert 10 * MIB < memory_of(deployment) <= shared
        finally:
            reader.kill()
    wait_until(lambda: memory_of(deployment) == 0, "the dead reader's memory")


def test_a_thaw_needs_room_for_a_copy_only_while_the_table_is_mapped(bin_dir, server):
    with Deployment(bin_dir, server.device, flags=["--memory-limit", "48MiB"]) as deployment:
        table = deployment.client.create_table(
            "model", columns={"embedding": ("float32", 64)}, capacity=100_000, durability="none"
        )
        table.insert(np.arange(1, 9), {"embedding": np.ones((8, 64))})
        before = memory_of(deployment)
        table.freeze()
        view = table.map()
        shared = memory_of(deployment)
        with pytest.raises(hashery.ResourceExhaustedError, match=r"is mapped.*close its views"):
            table.thaw()
        assert (table.describe().frozen, first_value(view)) == (True, 1)
        assert memory_of(deployment) == shared
        view.close()
        table.thaw()
        assert memory_of(deployment) == before
        table.insert(np.arange(100_001))
        assert first_value(table) == 1


def test_a_mapped_table_that_is_deleted_counts_against_its_quota(bin_dir):
    with GuardedServer(bin_dir, [f"team-{SECRET} admin team-* memory=24MiB"]) as guarded:
        client = guarded.enter_context(hashery.connect(guarded.process.address, token=ROOT))
        view = frozen_table(client, "team-a", 1, capacity=50_000).map()
        client.delete("team-a")
        with pytest.raises(hashery.ResourceExhaustedError, match="quota"):
            frozen_table(client, "team-b", 1, capacity=50_000)
        view.close()
        for _ in attempts("the quota to be free"):
            with contextlib.suppress(hashery.ResourceExhaustedError):
                frozen_table(client, "team-b", 1, capacity=50_000)
                break


def test_the_pages_of_a_small_table_must_fit_its_quota(bin_dir):
    with GuardedServer(bin_dir, [f"team-{SECRET} admin team-* memory=6MiB"]) as guarded:
        client = guarded.enter_context(hashery.connect(guarded.process.address, token=ROOT))
        first, second = (frozen_table(client, name, 1) for name in ("team-a", "team-b"))
        with first.map(), first.map():
            with pytest.raises(hashery.ResourceExhaustedError, match=r"pages of its own.*quota"):
                second.map()
            assert client.info().memory_bytes < 5 * MIB
        first.thaw()
        assert first_value(second.map()) == 1


def test_the_pages_hold_only_the_table_and_cannot_be_written(cpu_deployment):
    client, secret = cpu_deployment.client, b"secret!!"
    filler = np.frombuffer(secret * 32 * 400, "float32").reshape(400, 64)
    for _ in range(3):
        other = client.create_table("other", columns={"v": ("float32", 64)}, durability="none")
        other.insert(np.arange(400), {"v": filler})
        client.delete("other")
    table = client.create_table("model", columns={"v": ("float32", 64)}, durability="none")
    table.insert([1], {"v": filler[:1]})
    table.erase([1])
    table.import_rows([300], [2], {"v": np.frombuffer(b"visible!" * 32, "float32")[None]})
    table.freeze()
    pages = b""
    with Connection(cpu_deployment.address) as raw, Socket(raw.info().same_host) as socket:
        for _ in range(socket.ask(map={"name": "model"}).map.pieces):
            socket.ask(next_piece={})
            piece = socket.table_descriptors[-1]
            with mmap.mmap(piece, 0, prot=mmap.PROT_READ) as mapped:
                pages += mapped[:]
            with pytest.raises(PermissionError):
                mmap.mmap(piece, 0)
        with refused("FAILED_PRECONDITION", "mapping no table"):
            socket.ask(next_piece={})
    assert (pages.count(b"visible!"), pages.count(secret)) == (32, 0)


def test_threads_look_up_while_another_refreshes(client, name):
    view, seen, done = frozen_table(client, name, 0).map(), set(), threading.Event()

    def look_up():
        while not done.is_set():
            values = view.pool(np.tile([1, 2], 50)).values
            seen.add((values.min(), values.max()))

    with ThreadPoolExecutor() as threads:
        readers = [threads.submit(look_up) for _ in range(2)]
        try:
            for value in range(1, 6):
                frozen_table(client, f"{name}.next", value).rename(name, replace=True)
                assert view.refresh()
            wait_until(lambda: (5, 5) in seen, "the last table")
        finally:
            done.set()
    assert [reader.result() for reader in readers] == [None, None]
    assert all(low == high for low, high in seen)
    view.close()


def test_a_slow_refresh_does_not_undo_a_later_one(cpu_client, name, monkeypatch):
    def replace(value):
        frozen_table(cpu_client, f"{name}.next", value).rename(name, replace=True)

    def fetch_and_be_overtaken(*arguments):
        monkeypatch.undo()
        fetched = hashery._mapped.view.fetch(*arguments)
        replace(3)
        assert view.refresh()
        return fetched

    view = frozen_table(cpu_client, name, 1).map()
    replace(2)
    monkeypatch.setattr("hashery._mapped.view.fetch", fetch_and_be_overtaken)
    view.refresh()
    assert first_value(view) == 3


def test_a_forked_child_reads_a_view_on_the_cpu_after_its_parent_closes(cpu_deployment):
    table = frozen_table(cpu_deployment.client, "model", 1)
    view, (wait, go) = table.map(), os.pipe()
    if (child := os.fork()) == 0:
        status = 9
        try:
            signal.alarm(PATIENCE_SECONDS)
            os.read(wait, 1)
            status = int(first_value(view))
        finally:
            os._exit(status)
    view.close()
    table.thaw()
    table.clear()
    os.write(go, b"!")
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
    os.close(wait), os.close(go)


def test_a_table_of_a_server_in_this_process_is_mapped_and_outlives_it(server):
    with hashery.local(in_process=True, device=server.device) as client:
        view = frozen_table(client, "model", 1).map()
        frozen_table(client, "next", 2).rename("model", replace=True)
        assert (first_value(view), view.refresh(), first_value(view)) == (1, True, 2)
    assert first_value(view) == 2
    view.close()


def test_a_gpus_table_is_mapped_only_if_its_columns_are_on_the_device(client, name):
    table = frozen_table(client, name, 1, host_columns=["embedding"])
    if client.info().device != "cpu":
        with pytest.raises(hashery.FailedPreconditionError, match="move the column to the device"):
            table.map()
        table.thaw()
        table.move_column("embedding", "device")
        table.freeze()
    with table.map() as view:
        table.thaw()
        assert first_value(view) == first_value(table) == 1


def test_a_followers_table_is_mapped_and_outlasts_its_primarys_thaw(bin_dir):
    with ServerGroup(bin_dir, flags=["--same-host-socket", "off"]) as group:
        follower = group.follow()
        client = group.enter_context(group.primary.connect(replicas=[follower.address]))
        wait_until(lambda: follower.client.info().replication.is_ready, "the follower")
        table = frozen_table(client, "model", 1, durability="sync")
        view = table.map()
        table.thaw()
        table.insert([1], {"embedding": np.full((1, 64), 2)}, on_conflict="replace")
        table.freeze()
        await_same(follower, group.primary)
        assert (first_value(view), view.refresh(), first_value(view)) == (1, True, 2)
