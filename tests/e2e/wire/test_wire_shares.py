"""Fair shares: nobody waits for another session's work, and no work is done for nobody."""

import grpc
import numpy as np
import pytest
from held_queue import (
    MARKED_BYTES,
    SEARCHES,
    VOXELS,
    await_queued,
    create_slow_grid,
    held,
    marked_insert,
    points_for_a_moment,
    slow_search,
)
from numpy.testing import assert_array_equal
from waiting import wait_until
from wire import array, tensor
from wire_grpc import KIB, MIB, code_of, joined, on_cpu, operation, refused, table_spec
from wire_socket import Socket


@pytest.fixture
def grid(connection, name):
    create_slow_grid(connection, f"{name}-grid")
    yield f"{name}-grid"
    connection.run("delete_session", name=f"{name}-grid")


def assert_dropped(connection, grid):
    """Of the requests since the grid was made, each ran or was counted, and none added a voxel."""
    connection.await_usage(queued_bytes=0)
    connection.run("find_voxels", name=grid, cells=tensor([[0, 0, 0]], "int32"))
    session = connection.session(grid)
    assert session.size == VOXELS
    assert connection.info().counters.dropped >= session.counters.dropped
    searches_run = session.counters.requests - 2
    assert session.counters.dropped == SEARCHES - searches_run + 1


@on_cpu
def test_a_cancelled_call_is_dropped(connection, grid):
    with held(connection, grid):
        call = connection.start("insert_points", **marked_insert(grid))
        await_queued(connection, MARKED_BYTES)
        assert call.cancel()
    assert_dropped(connection, grid)


@on_cpu
def test_an_expired_call_is_dropped(connection, grid):
    with held(connection, grid):
        call = connection.start("insert_points", timeout=1, **marked_insert(grid))
        await_queued(connection, MARKED_BYTES)
        assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    assert_dropped(connection, grid)


@on_cpu
def test_the_operations_of_a_cancelled_pipeline_are_dropped(connection, grid):
    with held(connection, grid), connection.pipeline() as pipeline:
        pipeline.send(operation("insert_points", **marked_insert(grid)))
        await_queued(connection, MARKED_BYTES)
    assert_dropped(connection, grid)


@on_cpu
def test_the_call_of_a_closed_socket_is_dropped(connection, grid):
    with held(connection, grid), Socket(connection.info().same_host) as channel:
        channel.send(operation=operation("insert_points", **marked_insert(grid)))
        await_queued(connection, MARKED_BYTES)
    assert_dropped(connection, grid)


@on_cpu
def test_an_expired_call_on_a_socket_is_dropped(connection, same_host, grid):
    with held(connection, grid):
        late = operation("insert_points", **marked_insert(grid), timeout_micros=1)
        same_host.send(operation=late)
    with refused("DEADLINE_EXCEEDED"):
        same_host.receive()
    assert_dropped(connection, grid)


@on_cpu
def test_a_dropped_write_may_use_its_request_id_again(connection, same_host, grid):
    request = marked_insert(grid) | {"request_id": {"client": 5, "sequence": 1}}
    with held(connection, grid):
        same_host.send(operation=operation("insert_points", **request, timeout_micros=1))
    with refused("DEADLINE_EXCEEDED"):
        same_host.receive()
    assert connection.run("insert_points", **request).new_voxels == 1


@on_cpu
def test_small_calls_are_answered_while_one_long_call_runs(connection, same_host, grid, name):
    connection.run("create_session", name=name, table=table_spec(durability="DURABILITY_NONE"))
    count = min(20 * points_for_a_moment(connection.address), 2000)
    long_call = connection.start("find_nearest", **slow_search(grid, count, is_large=True))
    await_queued(connection, 32 * KIB)
    for key, route in enumerate([connection, same_host] * 3):
        assert array(route.run("insert", name=name, keys=tensor([key])).rows) == [key]
    assert connection.session(grid).counters.requests == 1
    assert not long_call.done()
    assert_array_equal(array(long_call.result().rows), np.full(count, VOXELS - 1))


@on_cpu
def test_a_large_call_does_not_wait_for_another_sessions_whole_queue(connection, grid, name):
    connection.run("create_session", name=name, table=table_spec())
    with held(connection, grid):
        keys = np.arange(MIB // 8)
        assert_array_equal(array(connection.run("insert", name=name, keys=tensor(keys)).rows), keys)


@on_cpu
def test_a_full_queue_refuses_at_once_and_spares_other_sessions(connection, grid, name):
    connection.run("create_session", name=name, table=table_spec())
    lookup = {"name": grid, "cells": tensor([[0, 0, 0]], "int32")}
    pipelines = [connection.pipeline() for _ in range(17)]
    with held(connection, grid):
        for pipeline in pipelines:
            pipeline.send(*[operation("find_voxels", **lookup)] * 256)
            pipeline.half_close()
        probes = []

        def is_refused():
            probes.append(connection.start("find_voxels", **lookup))
            return any(probe.done() for probe in probes)

        wait_until(is_refused, "a full queue")
        first = next(probe for probe in probes if probe.done())
        assert first.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert array(connection.run("insert", name=name, keys=tensor([1])).rows) == [0]
    codes = [code_of(outcome) for pipeline in pipelines for outcome in pipeline.outcomes]
    assert len(codes) == 17 * 256
    assert set(codes) <= {"OK", "RESOURCE_EXHAUSTED"}
    assert array(connection.run("find_voxels", **lookup).rows) == [-1]


def test_a_slow_reader_of_a_scan_stalls_nobody(connection, same_host, name):
    spec = table_spec({"block": ("uint8", 4 * KIB)}, durability="DURABILITY_NONE")
    connection.run("create_session", name=name, table=spec)
    keys = np.arange(10_000)
    connection.run("insert", name=name, keys=tensor(keys))
    with Socket(connection.info().same_host) as channel:
        scans = [connection.stream("Scan", name=name), channel.pages(scan={"name": name})]
        first_pages = [next(scan) for scan in scans]
        for route in (connection, same_host):
            assert array(route.run("find", name=name, keys=tensor([7])).rows) == [7]
            assert route.run("set_index", name=name, index="INDEX_KIND_SLAB").size == len(keys)
        assert array(connection.run("erase", name=name, keys=tensor(keys[-1:])).erased).all()
        usage = connection.info().usage
        assert usage.streams == 2
        assert usage.queued_bytes < 16 * MIB
        for first, rest in zip(first_pages, scans, strict=True):
            assert_array_equal(joined([first, *rest], "keys"), keys[:-1])
    connection.run("delete_session", name=name)
