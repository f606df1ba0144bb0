"""A request costs the server no more than it seems to, and nothing once its caller has gone."""

import contextlib

import grpc
import numpy as np
import pytest
import wire
from held_queue import MARKED_BYTES, await_queued, create_slow_grid, held
from server_process import ServerProcess
from simulated_host import peak_resident_bytes
from waiting import wait_until
from wire import array, bytes_field, tensor
from wire_grpc import (
    KIB,
    MIB,
    Connection,
    code_of,
    on_cpu,
    operation,
    refused,
    reply_in,
    table_spec,
)
from wire_socket import LENGTH, Socket

from hashery._protocol import message

pytestmark = on_cpu
QUEUED_BYTES = 32 * MIB
# An unknown field, which makes a request's arrival show in the queued bytes.
PADDING = bytes_field(1000, bytes(MARKED_BYTES))


@pytest.fixture(scope="module")
def wire_server(bin_dir, server):
    with ServerProcess(bin_dir, "--max-queued-bytes", "32MiB", device=server.device) as process:
        yield process
        assert process.stop() == 0, process.log


def test_a_request_of_a_million_unknown_fields_is_answered(connection, same_host, name):
    connection.run("create_session", name=name, table=table_spec())
    unknown, seconds = b"\x78\x01" * MIB, 5
    named = bytes_field(1, name.encode())
    keys = message("Tensor", **tensor([5])).SerializeToString()
    in_request = named + bytes_field(2, keys) + unknown
    assert array(connection.stub("Find")(in_request, seconds).rows) == [-1]
    in_tensor = bytes_field(1, bytes_field(1, named + bytes_field(2, keys + unknown)))
    same_host.raw.settimeout(seconds)
    same_host.raw.sendall(LENGTH.pack(len(in_tensor)) + in_tensor)
    assert array(same_host.receive().outcome.find.rows) == [-1]


EMPTY, LONG = 8 * MIB, bytes(16 * MIB)
BLOATED = {
    "columns": ("Insert", "insert", bytes_field(3, b"") * EMPTY),
    "finds": ("FindMany", "find_many", bytes_field(1, b"") * EMPTY),
    "shape": ("Find", "find", bytes_field(2, bytes_field(2, LONG))),
    "names": ("Find", "find", bytes_field(3, bytes_field(1, b"") * EMPTY)),
    "name": ("Find", "find", bytes_field(1, LONG)),
}


@pytest.mark.parametrize("field", BLOATED)
def test_a_request_that_would_swell_when_parsed_is_refused_on_every_route(bin_dir, server, field):
    method, kind, request = BLOATED[field]
    number = message("Operation").DESCRIPTOR.fields_by_name[kind].number
    as_operation = bytes_field(number, request)
    framed = bytes_field(1, as_operation)
    cause = rf"\.{field}: the request has over"
    with (
        ServerProcess(bin_dir, device=server.device) as fresh,
        Connection(fresh.address) as connection,
        connection.pipeline() as pipeline,
        Socket(connection.info().same_host) as channel,
    ):
        before = peak_resident_bytes(fresh)
        with refused("RESOURCE_EXHAUSTED", cause):
            connection.call(method, request)
        with refused("RESOURCE_EXHAUSTED", cause):
            reply_in(*pipeline.exchange(as_operation))
        channel.raw.sendall(LENGTH.pack(len(framed)) + framed)
        with refused("RESOURCE_EXHAUSTED", cause):
            channel.receive()
        assert peak_resident_bytes(fresh) - before < 100 * MIB


@pytest.mark.parametrize("method", ["Find", "Scan", "ScanVoxels", "Snapshot", "Backup", "Hold"])
def test_the_request_of_a_caller_without_a_token_is_not_taken_in(bin_dir, server, method):
    with (
        ServerProcess(bin_dir, device=server.device) as fresh,
        Connection(fresh.address, token="") as stranger,
    ):
        before = peak_resident_bytes(fresh)
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            next(stranger.stub(method)(bytes_field(1, LONG * 4)))
        assert peak_resident_bytes(fresh) - before < 32 * MIB


@pytest.mark.parametrize("method", ["Snapshot", "Backup"])
def test_a_request_of_endless_receipts_is_refused(connection, method):
    expect = message(f"{method}Request").DESCRIPTOR.fields_by_name["expect"].number
    with pytest.raises(grpc.RpcError, match="receipts: the request has over"):
        next(connection.stub(method)(bytes_field(expect, bytes_field(1, b"") * EMPTY)))


@pytest.mark.parametrize("method", ["Check", "Watch"])
def test_a_long_health_request_is_refused_unparsed(server, method):
    with wire.channel(server.address) as channel:
        ask = channel.unary_stream(f"/grpc.health.v1.Health/{method}")
        with pytest.raises(grpc.RpcError, match="at most 1 KiB"):
            next(ask(bytes_field(1, b"x" * 2000)))


def test_the_valid_request_with_the_most_fields_is_answered(connection, name):
    columns = {f"{number:c>128}": ("uint8",) for number in range(32)}
    connection.run("create_session", name=name, table=table_spec(columns))
    find = {"name": name, "keys": tensor([1]), "columns": {"names": list(columns)}}
    assert len(connection.run("find_many", finds=[find] * 1024).finds) == 1024


def test_tiny_voxelize_requests_cannot_pile_up_huge_replies(connection):
    def request(slots):
        settings = {"voxel_size": [1, 1, 1], "dense": True, "max_points_per_voxel": slots}
        return {"points": tensor([[0, 0, 0]], "float32"), "settings": settings}

    count, slots, probes = 12, 2_000_000, 20
    reply_bytes = slots * 3 * 4
    before = connection.info().counters.requests
    with connection.pipeline() as pipeline:
        pipeline.send(*[operation("voxelize", **request(slots))] * count)
        await_queued(connection, reply_bytes)
        for _ in range(probes):
            # It is answered after whatever the pipeline has put in the same queue.
            connection.run("voxelize", **request(1))
            assert connection.info().usage.queued_bytes <= QUEUED_BYTES + reply_bytes
        pipeline.half_close()
        has_run = connection.info().counters.requests - before - probes
        outcomes = list(pipeline.outcomes)
    assert len(outcomes) == count
    assert reply_in(outcomes[0], "voxelize").voxels.shape == [1, slots, 3]
    refusals = [outcome for outcome in outcomes if outcome.code]
    for outcome in refusals:
        with refused("RESOURCE_EXHAUSTED", "--max-queued-bytes"):
            reply_in(outcome)
    # Those that were refused had run as far as to know their size.
    assert (has_run - len(refusals)) * reply_bytes <= QUEUED_BYTES + reply_bytes


@pytest.mark.parametrize("route", ["pipeline", "socket"])
def test_an_unread_reply_of_many_small_tensors_counts_as_queued(connection, same_host, name, route):
    connection.run("create_session", name=name, table=table_spec({"block": ("uint8", 4 * KIB)}))
    finds = [{"name": name, "keys": tensor(np.arange(6))}] * 600
    with connection.pipeline() as pipeline:
        if route == "socket":
            same_host.send(operation=operation("find_many", finds=finds))
        else:
            pipeline.send(operation("find_many", finds=finds))
        wait_until(lambda: connection.session(name).counters.requests == len(finds), "the finds")
        await_queued(connection, 14 * MIB)
        with refused("RESOURCE_EXHAUSTED", "--max-queued-bytes"):
            connection.run("find", name=name, keys=tensor(np.arange(5 * KIB)))
        outcome = same_host.receive().outcome if route == "socket" else next(pipeline.outcomes)
        assert len(reply_in(outcome, "find_many").finds) == len(finds)
        connection.await_usage(queued_bytes=0)


def catalog_changes(name, **options):
    return [
        operation("create_session", name=f"{name}-new", table=table_spec(), **options),
        operation("rename_session", name=name, new_name=f"{name}-renamed", **options),
        operation("delete_session", name=name, **options),
    ]


def names_in(connection):
    """Once every change that has arrived has had its turn."""
    with refused("NOT_FOUND"):
        connection.run("delete_session", name="absent")
    return [session.name for session in connection.run("list_sessions").sessions]


def test_an_expired_create_rename_or_delete_is_dropped(connection, same_host, name):
    connection.run("create_session", name=name, table=table_spec())
    before, dropped = names_in(connection), connection.info().counters.dropped
    with connection.pipeline() as pipeline:
        for change in catalog_changes(name, timeout_micros=1):
            assert code_of(*pipeline.exchange(change)) == "DEADLINE_EXCEEDED"
            with refused("DEADLINE_EXCEEDED"):
                same_host.ask(operation=change)
    assert names_in(connection) == before
    assert connection.info().counters.dropped == dropped + 6


def test_a_cancelled_create_rename_or_delete_is_dropped(connection, name):
    grid = f"{name}-grid"
    connection.run("create_session", name=name, table=table_spec())
    create_slow_grid(connection, grid)
    before = names_in(connection)
    waits = operation("find_voxels", name=grid, cells=tensor([[0, 0, 0]], "int32"))
    with held(connection, grid), contextlib.ExitStack() as pipelines:
        for change in catalog_changes(name):
            pipeline = pipelines.enter_context(connection.pipeline())
            pipeline.send(waits, change.SerializeToString() + PADDING)
        await_queued(connection, 3 * MARKED_BYTES)
    connection.await_usage(streams=0, queued_bytes=0)
    assert names_in(connection) == before


@pytest.mark.parametrize(
    ("method", "fields"), [("DeleteSession", {}), ("RenameSession", {"new_name": "renamed"})]
)
def test_a_change_cancelled_while_it_waits_for_its_session_is_dropped(
    connection, name, method, fields
):
    create_slow_grid(connection, name)
    before = names_in(connection)
    request = message(f"{method}Request", name=name, **fields).SerializeToString()
    with held(connection, name):
        call = connection.stub(method).future(request + PADDING)
        await_queued(connection, MARKED_BYTES)
        # A call as large, sent later, gives the change time to reach its session.
        connection.call("GetServerInfo", PADDING)
        assert call.cancel()
    connection.await_usage(queued_bytes=0)
    assert names_in(connection) == before
