"""Receipts, expectations, holds and released results, with no client in between."""

import signal

import pytest
from every_call import ONE_VOXEL
from wire import tensor
from wire_grpc import Connection, grid_spec, on_cpu, refused, table_spec

from hashery._protocol import METHODS

KEYS = {"name": "table", "keys": tensor([1])}
POINTS = {"name": "grid", "points": tensor([[0, 0, 0]], "float32")}
SCAN = POINTS | {"name": "map"}
# Each operation that takes an expectation, with a request that would succeed.
REQUESTS = {
    "find": KEYS,
    "insert": KEYS,
    "pool": KEYS,
    "update": KEYS | {"gradients": tensor([1], "float32"), "rule": {"kind": "SGD", "lr": 1}},
    "erase": KEYS,
    "read_rows": {"name": "table", "rows": tensor([0])},
    "import_rows": {"name": "table", "batch": {"rows": tensor([70]), "keys": tensor([9])}},
    "read_changes": {"name": "table"},
    "read_voxel_changes": {"name": "grid"},
    "apply_changes": KEYS | {"erased": tensor([2]), "version": "1"},
    "reserve": {"name": "table", "capacity": 10},
    "shrink": {"name": "table"},
    "set_index": {"name": "table", "index": "INDEX_KIND_CUCKOO"},
    "get_stats": {"name": "table"},
    "get_session": {"name": "table"},
    "insert_points": POINTS,
    "find_voxels": POINTS,
    "find_nearest": POINTS | {"radius": 1},
    "erase_voxels": {"name": "grid", "cells": tensor([[5, 5, 5]], "int32")},
    "register_points": POINTS,
    "merge_voxels": {"name": "grid"} | ONE_VOXEL,
    "insert_scan": SCAN,
    "find_cells": SCAN,
    "cast_rays": {"name": "map", "directions": SCAN["points"], "origin": [0, 0, 0], "max_range": 1},
    "scan_cells": {"name": "map"},
    "read_costmap": {"name": "map", "z": [0, 1]},
    "read_block_changes": {"name": "map"},
    "erase_cells": {"name": "map", "filter": {"state": "CELL_STATE_FREE"}},
    "add_column": {"name": "table", "column": {"name": "n", "type": {"dtype": "DTYPE_INT8"}}},
    "move_column": {"name": "table", "column": "n", "on_host": True},
    "drop_column": {"name": "table", "column": "n"},
    "freeze": {"name": "table"},
    "thaw": {"name": "table"},
    "clear_session": {"name": "table"},
    "rename_session": {"name": "table", "new_name": "table"},
    "delete_session": {"name": "table"},
}


def create_and_write(connection, durability="DURABILITY_SNAPSHOT"):
    """Gives the receipt of each session's write."""
    options = {"durability": durability, "track_changes": True}
    connection.run(
        "create_session", name="table", table=table_spec({"embedding": ["float32"]}, **options)
    )
    connection.run("create_session", name="grid", grid=grid_spec(**options))
    space = {"voxel_size": 1, "track_changes": True, "durability": durability}
    connection.run("create_session", name="map", occupancy=space)
    return {
        "table": connection.run("insert", **KEYS).receipt,
        "grid": connection.run("insert_points", **POINTS).receipt,
        "map": connection.run("insert_scan", **SCAN).receipt,
    }


def test_every_operation_with_an_expectation_is_listed():
    expecting = {
        x for x in METHODS.values() if "expect" in x.request_class.DESCRIPTOR.fields_by_name
    }
    assert {x.operation for x in expecting if x.operation} == set(REQUESTS)
    assert {x.name for x in expecting if not x.operation} == {
        "Scan",
        "ScanVoxels",
        "Snapshot",
        "Backup",
    }


def test_every_reply_has_a_receipt_that_names_the_session_and_rises(deployment):
    with Connection(deployment.address) as connection, connection.pipeline() as pipeline:
        latest = create_and_write(connection)
        ids = {name: connection.session(name).id for name in latest}
        pages = {
            "table": connection.scan(name="table"),
            "grid": connection.scan_voxels(name="grid"),
            "map": [connection.run("scan_cells", name="map")],
        }
        assert {name: page.receipt for name, (page,) in pages.items()} == latest
        (found,) = connection.run("find_many", finds=[KEYS]).finds
        assert found.receipt == latest["table"]
        for kind, request in list(REQUESTS.items())[:-2]:
            name = request["name"]
            reply = pipeline.run(kind, **request, expect={"receipts": [latest[name]]})
            assert (len(reply.receipt), int.from_bytes(reply.receipt[:8], "big")) == (40, ids[name])
            is_read = (
                kind.startswith(("find", "get", "read", "register", "cast", "scan", "pool"))
                or kind == "reserve"
            )
            assert reply.receipt == latest[name] if is_read else reply.receipt > latest[name], kind
            latest[name] = reply.receipt


def test_every_call_refuses_a_lost_receipt_and_another_sessions_id(deployment):
    with Connection(deployment.address) as connection:
        lost = create_and_write(connection)
    deployment.restart(signal.SIGKILL)
    with Connection(deployment.address) as connection:
        calls = [
            (request, lambda kind=kind, **fields: connection.run(kind, **fields))
            for kind, request in REQUESTS.items()
        ]
        calls += [
            (KEYS, lambda **fields: connection.run("find_many", finds=[fields])),
            (KEYS, lambda **fields: connection.run("pool_many", pools=[fields])),
            (REQUESTS["update"], lambda **fields: connection.run("update_many", updates=[fields])),
            ({"name": "table"}, lambda **fields: connection.read_all("Scan", **fields)),
            ({"name": "grid"}, lambda **fields: connection.read_all("ScanVoxels", **fields)),
            ({"name": "table"}, lambda **fields: connection.read_all("Backup", **fields)),
            ({"name": "table"}, lambda **fields: connection.stream("Snapshot", **fields)),
        ]
        for request, call in calls:
            with refused("DATA_LOSS", "it saw version 1, and a restart brought back version 0"):
                call(**request, expect={"receipts": [lost[request["name"]]]})
            for other in ({"session_id": 1}, {"table_id": 1}):
                with refused("ABORTED", "replaced"):
                    call(**request, expect=other)
        assert [connection.session(name).version for name in lost] == [0, 0, 0]


@on_cpu
@pytest.mark.parametrize(
    ("receipts", "cause"), [([b"short"], "5 bytes"), ([bytes(40)] * 65, "at most 64")]
)
def test_malformed_receipts_are_refused(connection, receipts, cause):
    with refused("INVALID_ARGUMENT", cause):
        connection.run("find", **KEYS, expect={"receipts": receipts})


def test_a_hold_keeps_a_replaced_table_readable_until_it_is_cancelled(deployment):
    with Connection(deployment.address) as connection:
        create_and_write(connection)
        connection.run("create_session", name="next", table=table_spec())
        hold = connection.stream("Hold", name="table")
        held = {"session_id": next(hold).id}
        connection.run("rename_session", name="next", new_name="table", replace=True)
        assert connection.run("find", **KEYS, expect=held).rows.data == tensor([0])["data"]
        assert connection.run("find", **KEYS).rows.data == tensor([-1])["data"]
        hold.cancel()
        connection.await_usage(streams=0)
        with refused("ABORTED", "replaced"):
            connection.run("find", **KEYS, expect=held)


def test_released_results_leave_the_budget_and_do_not_come_back(cpu_deployment):
    repeated = {"name": "table", "keys": tensor([1] * 100_000)}
    ids = [{"client": client, "sequence": 1} for client in (1, 2)]
    with Connection(cpu_deployment.address) as connection:
        create_and_write(connection, "DURABILITY_SYNC")
        for identity in ids:
            connection.run("insert", **repeated, request_id=identity)
        assert 800_000 < connection.info().usage.kept_result_bytes < 810_000
        connection.run("release_results", clients=[1])
        assert connection.info().usage.kept_result_bytes < 410_000
    cpu_deployment.restart()
    with Connection(cpu_deployment.address) as connection:
        assert 400_000 < connection.info().usage.kept_result_bytes < 410_000
        with refused("FAILED_PRECONDITION", "has left the window"):
            connection.run("insert", **repeated, request_id=ids[0])
        connection.run("insert", **repeated, request_id=ids[1])
        assert connection.session("table").version == 3


@on_cpu
def test_only_the_required_options_of_an_existing_session_are_compared(connection, name):
    def create(*required, **options):
        spec = table_spec({"a": ["int64"], "b": ["int64"]}, **options)
        if required:
            spec["columns"].reverse()
        fields = {"exist_ok": True, "required_options": required}
        return connection.run("create_session", name=name, table=spec, **fields)

    created = create(durability="DURABILITY_NONE", ttl_seconds=60)
    assert create("index", "reuse_rows", "columns", "ttl_seconds", ttl_seconds=60).id == created.id
    with refused("ALREADY_EXISTS", "with durability none, and the request has sync"):
        create("durability")
    with refused("ALREADY_EXISTS", "with ttl_seconds 60, and the request has 0"):
        create("ttl_seconds")
    with refused("INVALID_ARGUMENT", '"colour" is no field of TableSpec'):
        create("colour")
    connection.run("delete_session", name=name)
