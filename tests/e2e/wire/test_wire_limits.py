"""Past a limit on what callers hold, a call is refused at once, until there is room again."""

import contextlib
import queue

import grpc
import numpy as np
import pytest
from held_queue import await_queued
from server_process import PATIENCE_SECONDS, ServerProcess
from waiting import wait_until
from wire import array, tensor
from wire_grpc import KIB, MIB, grid_spec, on_cpu, operation, refused, table_spec
from wire_socket import GPU, Socket

from hashery._protocol import message

LIMITS = {
    "--max-sessions": "3",
    "--max-streams": "2",
    "--max-sockets": "3",
    "--max-buffers": "3",
    "--max-buffer-bytes": "128MiB",
    "--max-queued-bytes": "12MiB",
    "--max-message-size": "20MiB",
    "--memory-limit": "96MiB",
}
BLOCKS = table_spec({"block": ("uint8", 4 * KIB)}, durability="DURABILITY_NONE")


@pytest.fixture(scope="module")
def wire_server(bin_dir, server):
    flags = [word for pair in LIMITS.items() for word in pair]
    with ServerProcess(bin_dir, *flags, device=server.device) as process:
        yield process
        assert process.stop() == 0, process.log


@pytest.fixture(autouse=True)
def _delete_sessions(connection):
    yield
    for session in connection.run("list_sessions").sessions:
        connection.run("delete_session", name=session.name)


@pytest.fixture
def blocks(connection):
    connection.run("create_session", name="blocks", table=BLOCKS)
    return "blocks"


def exhausted(flag):
    return refused("RESOURCE_EXHAUSTED", flag)


def restore(connection, name, chunks, **options):
    pieces = [message("RestoreRequest", name=name, data=x.data, **options) for x in chunks]
    return connection.call("Restore", iter(pieces))


def lookup_of(reply_bytes):
    return {"name": "blocks", "keys": tensor(np.arange(reply_bytes // (4 * KIB)))}


@on_cpu
def test_sessions_are_limited_however_they_are_made(connection, blocks):
    backup = list(connection.stream("Backup", name=blocks))
    connection.run("create_session", name="second", grid=grid_spec())
    restore(connection, "third", backup)
    for kind in ({"table": BLOCKS}, {"grid": grid_spec()}):
        with exhausted("--max-sessions"):
            connection.run("create_session", name="fourth", **kind)
    with exhausted("--max-sessions"):
        restore(connection, "fourth", backup)

    connection.run("create_session", name=blocks, table=BLOCKS, exist_ok=True)
    restore(connection, "second", backup, replace=True)
    connection.run("rename_session", name="second", new_name="third", replace=True)
    connection.run("create_session", name="fourth", table=BLOCKS)
    assert connection.info().sessions == 3


@on_cpu
def test_sessions_created_at_once_do_not_pass_the_limit(connection):
    calls = [connection.start("create_session", name=f"t{x}", table=BLOCKS) for x in range(12)]
    assert sorted(call.code().name for call in calls) == ["OK"] * 3 + ["RESOURCE_EXHAUSTED"] * 9


@contextlib.contextmanager
def open_stream(connection, kind):
    if kind == "pipeline":
        with connection.pipeline():
            yield
    elif kind == "socket scan":
        with Socket(connection.info().same_host) as channel:
            channel.ask(scan={"name": "blocks", "page_rows": 1})
            yield
    else:
        unsent = queue.SimpleQueue()
        unsent.put(message("RestoreRequest", name="restored"))
        call = (
            connection.stub("Restore").future(iter(unsent.get, None), PATIENCE_SECONDS)
            if kind == "Restore"
            else connection.stream(kind, name="blocks")
        )
        try:
            yield
        finally:
            call.cancel()
            unsent.put(None)


@on_cpu
@pytest.mark.parametrize("kind", ["pipeline", "socket scan", "Scan", "Backup", "Restore"])
def test_streams_of_every_kind_share_one_limit(connection, same_host, blocks, kind):
    connection.run("insert", **lookup_of(16 * MIB))
    connection.run("create_session", name="grid", grid=grid_spec())
    with connection.pipeline() as first:
        with open_stream(connection, kind):
            connection.await_usage(streams=2)
            for call in (
                connection.stream("Scan", name=blocks),
                connection.stream("ScanVoxels", name="grid"),
                connection.stream("Backup", name=blocks),
                connection.stub("Restore").future(iter([])),
                connection.stub("Run")(iter([])),
            ):
                assert call.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
                assert "--max-streams" in call.details()
            with exhausted("--max-streams"):
                same_host.ask(scan_voxels={"name": "grid"})
            for route in (connection, same_host, first):
                assert array(route.run("find", name=blocks, keys=tensor([7])).rows) == [7]
        connection.await_usage(streams=1)
        assert connection.scan_voxels(name="grid") == []


@on_cpu
def test_a_socket_past_the_limit_has_its_hello_refused(connection, same_host):
    offer = connection.info().same_host
    with Socket(offer):
        with Socket(offer):
            with exhausted("--max-sockets"):
                Socket(offer, client=same_host.client)
            assert same_host.run("get_server_info").usage.sockets == 3
        connection.await_usage(sockets=2)
        Socket(offer).close()


def test_buffers_are_limited_in_number_over_all_clients(connection, same_host, buffer_kind):
    with Socket(connection.info().same_host) as other:
        first, _, _ = (x.allocate(1, buffer_kind) for x in (other, other, same_host))
        with exhausted("--max-buffers"):
            same_host.allocate(1, buffer_kind)
        other.free(first)
        same_host.allocate(1, buffer_kind)
        connection.await_usage(buffers=3)


def test_buffers_are_limited_in_size(connection, same_host, buffer_kind):
    first = same_host.allocate(126 * MIB)
    same_host.allocate(2 * MIB, buffer_kind)
    with exhausted("--max-buffer-bytes"):
        same_host.allocate(1, buffer_kind)
    connection.await_usage(buffers=2, buffer_bytes=128 * MIB)
    same_host.free(first)
    same_host.allocate(1, buffer_kind)


@pytest.mark.parametrize("server", ["cuda"], indirect=True)
def test_gpu_buffers_count_against_the_memory_limit(connection, same_host):
    before = connection.info().memory_bytes
    first = same_host.allocate(60 * MIB, GPU)
    assert connection.info().memory_bytes >= 60 * MIB
    with exhausted("memory"):
        same_host.allocate(60 * MIB, GPU)
    same_host.free(first)
    wait_until(lambda: connection.info().memory_bytes <= before, "the buffer's memory")
    same_host.allocate(60 * MIB, GPU)


def test_the_size_limit_holds_for_staged_requests_and_replies(same_host, buffer_kind, blocks):
    buffer = same_host.allocate(22 * MIB, buffer_kind)
    keys = buffer.stage([0]) | {"shape": [21 * MIB // 8]}
    with refused("RESOURCE_EXHAUSTED", "--max-message-size"):
        same_host.run("erase", name=blocks, keys=keys)
    with refused("RESOURCE_EXHAUSTED", "reply"):
        same_host.run("find", buffer.room(), **lookup_of(21 * MIB))


def test_one_call_of_any_size_is_let_in_when_nothing_is_queued(connection, same_host, blocks):
    lookup = lookup_of(16 * MIB)
    values = [{"name": "block", "values": tensor(np.ones((4 * KIB, 4 * KIB)), "uint8")}]
    with connection.pipeline() as pipeline:
        for route in (connection, same_host, pipeline):
            connection.await_usage(queued_bytes=0)
            done = route.run(
                "insert", **lookup, columns=values, return_columns={"names": ["block"]}
            )
            assert array(done.columns[0].values).all()


def test_past_the_queued_bytes_large_calls_are_refused_and_small_ones_pass(
    connection, same_host, blocks
):
    large = {"name": blocks, "keys": tensor(np.arange(MIB // 8))}
    with connection.pipeline() as pipeline:
        with Socket(connection.info().same_host) as deaf:
            deaf.send(operation=operation("find", **lookup_of(16 * MIB)))
            await_queued(connection, 16 * MIB)
            for route in (connection, pipeline, same_host):
                with exhausted("--max-queued-bytes"):
                    route.run("erase", **large)
                assert array(route.run("find", name=blocks, keys=tensor([1])).rows) == [-1]
        for route in (connection, pipeline, same_host):
            connection.await_usage(queued_bytes=0)
            assert route.run("erase", **large).erased.shape == [MIB // 8]


def test_small_requests_cannot_pile_up_large_replies(connection, blocks):
    with Socket(connection.info().same_host) as deaf:
        deaf.send(operation=operation("find", **lookup_of(16 * MIB)))
        await_queued(connection, 16 * MIB)
        with exhausted("--max-queued-bytes"):
            connection.run("insert", **lookup_of(MIB), return_columns={"names": ["block"]})
    assert connection.session(blocks).size == 0
