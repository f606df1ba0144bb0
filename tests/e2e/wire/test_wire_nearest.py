"""A long search for nearest voxels shares the device, and ends with its caller."""

import numpy as np
import pytest
import wire
from held_queue import VOXELS, await_queued, create_slow_grid, marked_insert, slow_search
from wire_grpc import KIB, operation, refused, reply_in, table_spec


def far_points(server):
    """Nearly as many as one search may have on the device."""
    return 2000 if server.device == "cpu" else 32_000


@pytest.fixture
def search(connection, wire_server, name):
    create_slow_grid(connection, name)
    yield slow_search(name, far_points(wire_server))
    connection.run("delete_session", name=name)


def finished_requests(connection, name):
    """Waits for the grid's queue, and leaves out the insert that made it and this erase."""
    connection.run("erase_voxels", name=name, cells=wire.tensor([[0, 0, 0]], "int32"))
    return connection.session(name).counters.requests - 2


def test_large_calls_of_others_pass_a_search_which_ends_with_its_caller(connection, name, search):
    other = f"{name}.other"
    connection.run("create_session", name=other, table=table_spec(durability="DURABILITY_NONE"))
    keys = wire.tensor(np.arange(140_000))
    with connection.pipeline() as pipeline:
        pipeline.send(operation("find_nearest", **search))
        pipeline.send(operation("insert_points", **marked_insert(name)))
        await_queued(connection, 1024 * KIB)
        for _ in range(3):
            connection.run("find", name=other, keys=keys)
    assert finished_requests(connection, name) == 0
    connection.run("delete_session", name=other)


def test_a_search_ends_at_its_deadline(connection, name, search):
    late = operation("find_nearest", timeout_micros=20_000, **search)
    with connection.pipeline() as pipeline, refused("DEADLINE_EXCEEDED"):
        reply_in(*pipeline.exchange(late))
    assert finished_requests(connection, name) == 0


def test_a_search_of_many_turns_sees_no_write_that_comes_meanwhile(connection, wire_server, name):
    create_slow_grid(connection, name)
    search = slow_search(name, far_points(wire_server) // 40)
    with connection.pipeline() as pipeline:
        found, _ = pipeline.exchange(
            operation("find_nearest", **search),
            operation("insert_points", name=name, points=search["points"]),
        )
    assert set(wire.array(found.find_nearest.rows)) == {VOXELS - 1}
    connection.run("delete_session", name=name)
