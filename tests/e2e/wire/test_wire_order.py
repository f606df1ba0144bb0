"""RequestId.in_order keeps a client's late write from landing after its later ones."""

import signal

import pytest
from every_call import GRID, OPERATIONS, TABLE, create_sessions
from wire import array, tensor
from wire_grpc import Connection, code_of, on_cpu, operation, refused, table_spec

from hashery._protocol import message


def write(name, sequence, client=7, in_order=True):
    """Inserts its own sequence as a key."""
    request_id = {"client": client, "sequence": sequence, "in_order": in_order}
    return {"name": name, "keys": tensor([sequence]), "request_id": request_id}


def result_of(route, request):
    reply = route.run("insert", **request)
    return array(reply.rows).item(), array(reply.inserted).item()


@on_cpu
def test_only_an_unseen_earlier_write_that_asks_for_order_is_aborted(connection, same_host, name):
    for each in (name, f"{name}-other"):
        connection.run("create_session", name=each, table=table_spec())
    assert [result_of(connection, write(name, x)) for x in (1, 5)] == [(0, True), (1, True)]
    with connection.pipeline() as pipeline:
        for route in (connection, pipeline, same_host):
            with refused("ABORTED"):
                route.run("insert", **write(name, 3))
            assert result_of(route, write(name, 1)) == (0, True)
    assert result_of(connection, write(name, 2, client=8)) == (2, True)
    assert result_of(connection, write(f"{name}-other", 3)) == (0, True)
    assert result_of(connection, write(name, 3, in_order=False)) == (3, True)
    assert result_of(connection, write(name, 3)) == (3, True)
    with refused("ABORTED"):
        connection.run("insert", **write(name, 4))


@on_cpu
def test_a_refused_write_does_not_count_as_applied(connection, name):
    connection.run("create_session", name=name, table=table_spec(max_rows=1))
    with refused("RESOURCE_EXHAUSTED"):
        connection.run("insert", **write(name, 2) | {"keys": tensor([1, 2])})
    assert result_of(connection, write(name, 1)) == (0, True)


@on_cpu
def test_order_holds_among_writes_that_share_a_launch(connection, name):
    connection.run("create_session", name=name, table=table_spec())
    sequences = [x for pair in range(1, 100) for x in (2 * pair, 2 * pair - 1)]
    with connection.pipeline() as pipeline:
        outcomes = pipeline.exchange(*(operation("insert", **write(name, x)) for x in sequences))
    assert list(map(code_of, outcomes)) == ["OK", "ABORTED"] * 99
    assert connection.session(name).size == 99


@pytest.mark.parametrize("end", ["log", "snapshot", "stop"])
def test_order_holds_for_every_write_after_a_restart(cpu_deployment, end):
    def send(connection, kind, sequence):
        request_id = {"client": 7, "sequence": sequence, "in_order": True}
        return connection.run(kind, **OPERATIONS[kind].request, request_id=request_id)

    with Connection(cpu_deployment.address) as connection:
        create_sessions(connection)
        connection.run("delete_session", name=GRID)
        connection.run("create_session", name=GRID, grid={"voxel_size": [1, 1, 1]})
        first = {kind: send(connection, kind, 5) for kind in ("insert", "insert_points")}
        if end == "snapshot":
            for name in (TABLE, GRID):
                connection.call("Snapshot", message("SnapshotRequest", name=name))
    cpu_deployment.restart(signal.SIGTERM if end == "stop" else signal.SIGKILL)
    with Connection(cpu_deployment.address) as connection:
        before = connection.scan(name=TABLE), connection.scan_voxels(name=GRID)
        for kind in (*first, "erase", "import_rows", "erase_voxels", "clear_session"):
            with refused("ABORTED"):
                send(connection, kind, 4)
        assert {kind: send(connection, kind, 5) for kind in first} == first
        assert (connection.scan(name=TABLE), connection.scan_voxels(name=GRID)) == before
        assert send(connection, "clear_session", 6).size == 0
