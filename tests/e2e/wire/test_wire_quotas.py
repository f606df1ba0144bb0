"""A session grows only up to its own memory limit, and to the server's limit for each session."""

import signal

import numpy as np
import pytest
from wire import array, tensor
from wire_grpc import MIB, Connection, grid_spec, refused, table_spec

from hashery._protocol import message

LIMIT = 16 * MIB


def definition(kind, **options):
    if kind == "grid":
        return {"grid": grid_spec(**options)}
    return {"table": table_spec({"block": ("uint8", 64)}, **options)}


def add(connection, name, kind, first, count):
    keys = np.arange(first, first + count)
    if kind == "grid":
        points = tensor(np.outer(keys, [1, 0, 0]), "float32")
        return connection.run("insert_points", name=name, points=points)
    return connection.run("insert", name=name, keys=tensor(keys))


def assert_grows_up_to(connection, name, kind, limit):
    size, step = connection.session(name).size, 10_000
    with refused("RESOURCE_EXHAUSTED", "limit"):
        while size * 60 <= limit:
            add(connection, name, kind, size, step)
            size += step
    session = connection.session(name)
    assert session.size == size
    assert limit // 4 < session.memory_bytes <= limit


@pytest.mark.parametrize("kind", ["table", "grid"])
def test_a_full_session_still_serves_and_leaves_others_their_room(connection, name, kind):
    connection.run("create_session", name=name, **definition(kind, memory_limit_bytes=LIMIT))
    assert_grows_up_to(connection, name, kind, LIMIT)
    add(connection, name, kind, 0, 100)
    connection.run("create_session", name=f"{name}-other", **definition(kind))
    add(connection, f"{name}-other", kind, 0, 300_000)
    connection.run("delete_session", name=f"{name}-other")
    connection.run("clear_session", name=name)
    assert_grows_up_to(connection, name, kind, LIMIT)
    connection.run("delete_session", name=name)


@pytest.mark.parametrize("index", ["LINEAR", "CUCKOO", "SLAB"])
def test_no_way_of_growing_passes_the_limit(connection, name, index):
    limited = {"memory_limit_bytes": LIMIT, "index": f"INDEX_KIND_{index}"}
    with refused("RESOURCE_EXHAUSTED", "limit"):
        connection.run("create_session", name=name, **definition("table", capacity=MIB, **limited))
    connection.run("create_session", name=name, **definition("table", **limited))
    for kind, request in (
        ("reserve", {"capacity": MIB}),
        ("import_rows", {"batch": {"rows": tensor([MIB]), "keys": tensor([1])}}),
        ("insert", {"keys": tensor(np.arange(300_000))}),
    ):
        with refused("RESOURCE_EXHAUSTED", "limit"):
            connection.run(kind, name=name, **request)
        assert connection.session(name).memory_bytes <= LIMIT
    assert array(connection.run("insert", name=name, keys=tensor([5])).rows) == [0]


def test_erased_rows_make_room_in_a_full_table(connection, name):
    connection.run("create_session", name=name, **definition("table", memory_limit_bytes=LIMIT))
    assert_grows_up_to(connection, name, "table", LIMIT)
    size = connection.session(name).size
    connection.run("erase", name=name, keys=tensor(np.arange(20_000)))
    assert array(add(connection, name, "table", size, 20_000).inserted).all()
    connection.run("delete_session", name=name)


@pytest.mark.parametrize("kind", ["table", "grid"])
def test_a_negative_limit_is_refused(connection, name, kind):
    with refused("INVALID_ARGUMENT", "memory_limit"):
        connection.run("create_session", name=name, **definition(kind, memory_limit_bytes=-1))


def test_a_limit_is_kept_through_a_restart_and_a_backup(deployment):
    kinds = ("table", "grid")
    with Connection(deployment.address) as connection:
        for kind in kinds:
            connection.run(
                "create_session", name=kind, **definition(kind, memory_limit_bytes=LIMIT)
            )
            assert_grows_up_to(connection, kind, kind, LIMIT)
        sizes = {kind: connection.session(kind).size for kind in kinds}
    deployment.restart(signal.SIGKILL)
    with Connection(deployment.address) as connection:
        for kind in kinds:
            chunks = connection.stream("Backup", name=kind)
            copy = f"{kind}-copy"
            connection.call(
                "Restore", (message("RestoreRequest", name=copy, data=x.data) for x in chunks)
            )
            for name in (kind, copy):
                session = connection.session(name)
                assert (session.problem, session.size) == ("", sizes[kind])
                assert getattr(session, kind).memory_limit_bytes == LIMIT
                assert_grows_up_to(connection, name, kind, LIMIT)


def test_the_servers_limit_holds_for_every_session_and_takes_no_data_away(deployment):
    with Connection(deployment.address) as connection:
        assert connection.info().session_memory_limit_bytes == 0
        connection.run("create_session", name="older", **definition("table"))
        add(connection, "older", "table", 0, 300_000)
    deployment.restart(signal.SIGTERM, "--session-memory-limit", "16MiB")
    with Connection(deployment.address) as connection:
        assert connection.info().session_memory_limit_bytes == LIMIT
        for name, kind, own, limit in (
            ("none", "grid", 0, LIMIT),
            ("higher", "table", 4 * LIMIT, LIMIT),
            ("lower", "table", LIMIT // 2, LIMIT // 2),
        ):
            connection.run("create_session", name=name, **definition(kind, memory_limit_bytes=own))
            assert_grows_up_to(connection, name, kind, limit)
        assert array(connection.run("find", name="older", keys=tensor([299_999])).rows) == [299_999]
        with refused("RESOURCE_EXHAUSTED", "--session-memory-limit"):
            add(connection, "older", "table", 300_000, 300_000)
