"""A handle that has seen writes which a restart took back is told so, once."""

import pickle
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from cluster import KEYS, SHARDS, Cluster, create_counts, keys_on
from deployment import each_transport
from relay import Relay
from server_process import freeze
from waiting import wait_until

import hashery

SMALL_MESSAGES = ("--max-message-size", "16KiB")


def is_told():
    return pytest.raises(hashery.DataLossError, match="this call was not applied")


def in_pipeline(client, method, *arguments):
    with client.pipeline() as pipeline:
        return pipeline.submit(method, *arguments).result()


CALLS = {
    "insert": lambda client, table: table.insert([7]),
    "find": lambda client, table: table.find([7]),
    "find in parts": lambda client, table: table.find(np.arange(400_000)),
    "find_many": lambda client, table: client.find_many([(table, [1]), (table, [2])]),
    "erase": lambda client, table: table.erase([7]),
    "read_rows": lambda client, table: table.read_rows([0]),
    "import_rows": lambda client, table: table.import_rows([], [], end_row=5),
    "scan": lambda client, table: list(table.scan()),
    "len": lambda client, table: len(table),
    "describe": lambda client, table: table.describe(),
    "stats": lambda client, table: table.stats(),
    "clear": lambda client, table: table.clear(),
    "snapshot": lambda client, table: table.snapshot(),
    "rename": lambda client, table: table.rename(f"{table.name}.moved"),
    "like": lambda client, table: client.create_table(f"{table.name}.copy", like=table),
    "with_timeout": lambda client, table: table.with_timeout(60).find([7]),
    "pipeline": lambda client, table: in_pipeline(client, table.insert, [7]),
    "pipelined find_many": lambda client, table: in_pipeline(
        client, client.find_many, [(table, [7])]
    ),
}


@each_transport
def test_each_kind_of_call_is_told_once_and_is_not_applied(cpu_deployment):
    client = cpu_deployment.client
    tables = [
        create_counts(client, f"t{number}", durability="snapshot") for number in range(len(CALLS))
    ]
    cpu_deployment.restart(signal.SIGKILL)
    for table, call in zip(tables, CALLS.values(), strict=True):
        with is_told():
            call(client, table)
        assert client.describe(table.name).end_row == 0
        assert not table.find(KEYS).found.any()
        call(client, table)


def test_a_client_that_saves_or_publishes_by_name_is_told_for_its_handle(cpu_deployment, tmp_path):
    client = cpu_deployment.client
    live = create_counts(client, "live")
    calls = {
        "saved": client.snapshot,
        "copied": lambda name: client.backup(name, tmp_path / "backup"),
        "published": lambda name: client.rename(name, "live", replace=True),
    }
    for name in calls:
        create_counts(client, name, durability="snapshot")
    cpu_deployment.restart(signal.SIGKILL)
    for name, call in calls.items():
        with is_told():
            call(name)
        assert len(live) == len(KEYS)
        call(name)
    assert len(live) == 0


def test_a_grid_and_a_backup_are_told(cpu_deployment, tmp_path):
    client = cpu_deployment.client
    grid = client.create_grid("map", 1, durability="none")
    grid.insert([[0, 0, 0]])
    table = create_counts(client, "table", durability="none")
    size = table.backup(tmp_path / "backup")
    cpu_deployment.restart(signal.SIGKILL)
    with is_told():
        grid.insert([[5, 5, 5]])
    with is_told():
        table.backup(tmp_path / "backup")
    assert (len(grid), (tmp_path / "backup").stat().st_size) == (0, size)


def test_each_handle_is_told_of_what_it_saw_and_of_nothing_else(cpu_deployment):
    client = cpu_deployment.client
    writer = create_counts(client, "table", durability="snapshot")
    kept = create_counts(client, "kept")
    early = client.table("table")
    writer.snapshot()
    writer.insert([-1])
    reader, copy = client.table("table"), pickle.dumps(writer)
    with cpu_deployment.connect(on_data_loss="ignore") as careless:
        cache = careless.table("table")
        cache.insert([-2])
        cpu_deployment.restart(signal.SIGKILL)
        for handle in (early, kept, cache, pickle.loads(pickle.dumps(cache))):
            assert len(handle) == len(KEYS)
    for handle in (writer, reader, pickle.loads(copy)):
        with is_told():
            client.find_many([(kept, [1]), (handle, [1])])
        assert handle.find([1, -1]).found.tolist() == [True, False]


def test_a_loss_in_one_lookup_leaves_the_others_watched(cpu_deployment):
    client = cpu_deployment.client
    first = create_counts(client, "first", durability="none")
    cpu_deployment.restart(signal.SIGKILL)
    second = create_counts(client, "second", durability="none")
    with is_told():
        client.find_many([(second, [1]), (first, [1])])
    cpu_deployment.restart(signal.SIGKILL)
    with is_told():
        second.find([1])


@each_transport
def test_threads_that_share_a_handle_get_one_error_among_them(cpu_deployment):
    table = create_counts(cpu_deployment.client, "table", durability="none")
    cpu_deployment.stop(signal.SIGKILL)
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(table.insert, [key]) for key in range(8)]
        cpu_deployment.start()
    errors = [call.exception() for call in calls if call.exception()]
    assert [type(error) for error in errors] == [hashery.DataLossError]
    assert len(table) == 7


def test_a_pipeline_sends_again_with_the_receipts_that_came_meanwhile(cpu_deployment):
    client = cpu_deployment.client
    table, writer = client.create_table("table", durability="snapshot"), client.table("table")
    with client.pipeline() as pipeline:
        pipeline.submit(table.find, [1]).result()
        writer.insert([-1])
        freeze(cpu_deployment.server.process)
        late = pipeline.submit(table.insert, np.arange(10_000))
        # As if that insert had been another thread's, whose reply is read only now.
        table._seen.receipts[0].held = writer._seen.receipts[0].held
        cpu_deployment.restart(signal.SIGKILL)
        with is_told():
            late.result()
    assert len(table) == 0


def test_a_start_on_an_older_directory_is_a_loss_even_under_sync(cpu_deployment):
    client, data = cpu_deployment.client, cpu_deployment.data_dir
    written, replaced = create_counts(client, "written"), create_counts(client, "replaced")
    cpu_deployment.stop()
    older = shutil.copytree(data, data.with_name("older"))
    cpu_deployment.start()
    written.insert([-1])
    create_counts(client, "new").rename("replaced", replace=True)
    assert len(replaced) == len(KEYS)
    cpu_deployment.stop()
    cpu_deployment.data_dir = older
    cpu_deployment.start()
    for table in (written, replaced):
        with is_told():
            table.find([1])
        assert len(table) == len(KEYS)


def test_a_table_made_again_is_a_loss_if_an_older_directory_lacked_it_but_not_after_a_delete(
    cpu_deployment,
):
    client, data = cpu_deployment.client, cpu_deployment.data_dir
    deleted = create_counts(client, "deleted")
    client.delete("deleted")
    cpu_deployment.restart()
    older = shutil.copytree(data, data.with_name("older"))
    lost = create_counts(client, "lost")
    cpu_deployment.stop()
    cpu_deployment.data_dir = older
    cpu_deployment.start()
    for name in ("deleted", "lost"):
        client.create_table(name, columns={"n": "int64"})
    with is_told():
        lost.find([1])
    assert (len(lost), len(deleted)) == (0, 0)


def test_a_handle_follows_what_is_done_on_purpose(cpu_deployment, tmp_path):
    client = cpu_deployment.client
    table = create_counts(client, "table", durability="snapshot")
    table.backup(tmp_path / "backup")
    table.insert([-1])
    client.restore("table", tmp_path / "backup", replace=True)
    assert len(table) == len(KEYS)
    stays = table.with_timeout(60)
    table.rename("moved")
    client.create_table("table")
    table.insert([-1])
    cpu_deployment.restart()
    assert (len(stays), len(table), len(stays)) == (0, len(KEYS) + 1, 0)


def test_a_scan_through_a_swap_of_two_names_is_no_loss(cpu_client, name):
    table = cpu_client.create_table(name, columns={"block": ("uint8", 4096)}, durability="none")
    table.insert(np.arange(10_000))
    cpu_client.create_table(f"{name}.next")
    pages = table.scan(page_rows=100)
    next(pages)
    for old, new in (("", ".aside"), (".next", ""), (".aside", ".next")):
        cpu_client.rename(name + old, name + new)
    assert sum(map(len, pages)) == 9_900
    assert len(table) == 0


def test_a_pipeline_may_meet_more_sessions_than_a_request_takes_receipts(cpu_client, name):
    table = cpu_client.create_table(name, durability="none")
    for number in range(70):
        cpu_client.create_table(f"{name}.{number}", durability="none").insert([number])
    with cpu_client.pipeline() as pipeline:
        for number in range(70):
            pipeline.submit(cpu_client.rename, f"{name}.{number}", name, replace=True)
            pipeline.submit(table.find, [0])
    assert table.find([69]).found.all()


def test_two_servers_behind_one_address_are_an_error(cpu_deployment, cpu_server, cpu_client, name):
    create_counts(cpu_client, name)
    cpu_deployment.client.create_table(name, columns={"n": "int64"})
    with (
        closing(Relay(cpu_server.address)) as relay,
        closing(Relay(cpu_deployment.address)) as other,
        hashery.connect(relay.address, transport="grpc") as client,
    ):
        table = client.table(name)
        relay._upstream, other._upstream = other._upstream, relay._upstream
        with pytest.raises(hashery.DataLossError, match="more than one server"):
            table.find(KEYS)


@each_transport
def test_a_write_in_parts_that_a_kill_cuts_fails_even_if_another_thread_is_told(cpu_deployment):
    cpu_deployment.flags = SMALL_MESSAGES
    cpu_deployment.restart()
    with cpu_deployment.connect() as client, ThreadPoolExecutor(2) as pool:
        table = client.create_table("table", durability="none")
        is_over = threading.Event()

        def watch():
            while not is_over.is_set():
                len(table)

        write = pool.submit(table.insert, np.arange(3_000_000), allow_split=True)
        watcher = pool.submit(watch)
        wait_until(lambda: client.describe("table").size > 10_000, "some parts")
        cpu_deployment.restart(signal.SIGKILL)
        error = write.exception()
        is_over.set()
        assert isinstance(watcher.exception(), hashery.DataLossError | None)
        assert (type(error), error.applied, len(table)) == (hashery.DataLossError, 0, 0)


def test_a_restart_of_several_shards_is_one_error(bin_dir):
    with Cluster(bin_dir, "cpu") as cluster:
        table = create_counts(cluster.client, "table", durability="none")
        whole, part = table, cluster.client.table("table")
        for shard in (1, 2):
            cluster.shards[shard].restart(signal.SIGKILL)
        assert whole.find(keys_on(table, 0)).found.all()
        for handle, keys in ((whole, KEYS), (part, keys_on(table, 1))):
            with cluster.blamed(hashery.DataLossError, 1, "shard 2 lost writes too"):
                handle.find(keys)
            assert set(handle.find(KEYS).rows[handle.find(KEYS).found] % SHARDS) == {0}


def test_an_embedding_is_told(cpu_deployment):
    torch = pytest.importorskip("torch")
    from hashery.torch import Embedding

    module = Embedding.create(cpu_deployment.client, "users", 4)
    module(torch.tensor([1])).sum().backward()
    cpu_deployment.restart(signal.SIGKILL)
    with is_told():
        module(torch.tensor([1]))
