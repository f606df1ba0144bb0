"""A server keeps a table's place among shards, and refuses a request that is meant for another."""

import signal

import pytest
import wire
from refusals import assert_refused, cases
from wire import tensor
from wire_grpc import Connection, on_cpu, refused, table_spec
from wire_socket import Socket

import hashery

PLACE = {"index": 1, "count": 3, "table_id": 2**64 - 2}
CALLS = {
    "insert": {"keys": tensor([5])},
    "find": {"keys": tensor([5])},
    "erase": {"keys": tensor([5])},
    "read_rows": {"rows": tensor([0])},
    "import_rows": {"batch": {"rows": tensor([9]), "keys": tensor([6])}},
    "find_many": {"keys": tensor([5])},
    "scan": {},
}
MISMATCHES = [
    (PLACE, None, "is shard 1 of 3, but the request is for a whole table"),
    (PLACE, {"index": 2, "count": 3}, "is shard 1 of 3, but the request is for shard 2 of 3"),
    (PLACE, {"index": 1, "count": 2}, "is shard 1 of 3, but the request is for shard 1 of 2"),
    (None, {"count": 2}, "is a whole table, but the request is for shard 0 of 2"),
]
BAD_PLACES = {
    "no_count": ({"index": 1}, "shard: count: got 0, expected 2 to 1024"),
    "only_an_id": ({"table_id": 7}, "shard: count: got 0, expected 2 to 1024"),
    "one_shard": ({"count": 1, "table_id": 7}, "shard: count: got 1, expected 2 to 1024"),
    "negative_count": ({"count": -3}, "shard: count: got -3, expected 2 to 1024"),
    "too_many": ({"count": 1025}, "shard: count: got 1025, expected 2 to 1024"),
    "negative_index": ({"index": -1, "count": 3}, "shard: index: got -1, expected 0 to 2"),
    "past_the_end": ({"index": 3, "count": 3}, "shard: index: got 3, expected 0 to 2"),
}


def send(route, kind, name, shard):
    request = {"name": name, "shard": shard, **CALLS[kind]}
    if kind == "scan":
        is_grpc = isinstance(route, Connection)
        return route.read_all("Scan", **request) if is_grpc else route.scan(**request)
    return route.run(kind, **{"finds": [request]} if kind == "find_many" else request)


@on_cpu
@pytest.mark.parametrize("kind", CALLS)
def test_a_request_for_another_place_is_refused_on_each_route(connection, name, kind):
    with connection.pipeline() as pipeline, Socket(connection.info().same_host) as socket:
        for number, (held, meant, cause) in enumerate(MISMATCHES):
            table = f"{name}.{number}"
            connection.run("create_session", name=table, table=table_spec(shard=held))
            for route in [connection, socket] + [pipeline] * (kind != "scan"):
                with refused("FAILED_PRECONDITION", cause):
                    send(route, kind, table, meant)
            assert connection.session(table).counters.requests == 0
            send(connection, kind, table, held and held | {"table_id": 0})


@on_cpu
@cases(BAD_PLACES)
def test_a_place_that_cannot_exist_is_refused(connection, name, given, cause):
    refusal = wire.refusal(
        connection.address, "CreateSession", name=name, table=table_spec(shard=given)
    )
    assert_refused(refusal, "INVALID_ARGUMENT", cause)
    connection.run("create_session", name=name, table=table_spec(shard=PLACE))
    for kind in CALLS:
        with refused("INVALID_ARGUMENT", cause):
            send(connection, kind, name, given)


@on_cpu
def test_exist_ok_needs_the_same_place_and_tells_the_id(connection, name):
    def create(shard):
        request = {"name": name, "table": table_spec(shard=shard), "exist_ok": True}
        return connection.run("create_session", **request).table.shard.table_id

    assert create(PLACE) == create(PLACE | {"table_id": 1}) == PLACE["table_id"]
    for shard in (None, PLACE | {"index": 0}, PLACE | {"count": 4}):
        with refused("ALREADY_EXISTS", "shard 1 of 3"):
            create(shard)


def test_the_place_outlasts_restarts_a_clear_a_rename_and_a_backup(deployment, tmp_path):
    client, address = deployment.client, deployment.address
    for name, options in {"a": {}, "b": {"memory_limit_bytes": 2**30}}.items():
        wire.call(address, "CreateSession", name=name, table=table_spec(shard=PLACE, **options))
    deployment.restart(signal.SIGKILL)
    client.clear("a")
    client.snapshot("a")
    client.rename("a", "c")
    client.backup("b", tmp_path / "backup")
    client.restore("d", tmp_path / "backup")
    deployment.restart(signal.SIGTERM)
    kept = [(info.name, info.shard, info.memory_limit_bytes) for info in client.list()]
    place = hashery.Shard(**PLACE)
    assert kept == [("b", place, 2**30), ("c", place, None), ("d", place, 2**30)]
    with Connection(address) as connection, refused("FAILED_PRECONDITION", "is shard 1 of 3"):
        send(connection, "find", "d", None)
