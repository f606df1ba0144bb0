"""Each call of the protocol, with the right that it needs and a request that succeeds."""

import itertools
from typing import NamedTuple

from wire import tensor
from wire_grpc import METHODS, drained, grid_spec, table_spec

from hashery._protocol import message, message_class

TABLE, GRID, NEW = "team-table", "team-grid", "team-new"
KEYS = {"name": TABLE, "keys": tensor([1, 9])}
POINTS = {"name": GRID, "points": tensor([[0, 0, 0], [9, 9, 9]], "float32")}
STEP = KEYS | {"gradients": tensor([1, 1], "float32"), "rule": {"kind": "SGD", "lr": 1}}
# One point, seen at time 0, from a grid like that of `grid_spec`.
ONE_VOXEL = {
    "cells": tensor([[3, 3, 3]], "int32"),
    "states": tensor([[1, 0, 0, 0, 0, 2**63]], "uint64"),
    "source": {"voxel_size": [1, 1, 1]},
}
MAP, FROZEN = "team-map", "team-frozen"
SCAN = POINTS | {"name": MAP}
BYTE = {"dtype": "DTYPE_INT8"}
ANY_TOKEN = "any"
# Rights that only the pattern "*" gives.
READ_ALL, ADMIN_ALL = "read *", "admin *"


class Call(NamedTuple):
    right: str
    request: dict


OPERATIONS = {
    "find": Call("read", KEYS),
    "find_many": Call("read", {"finds": [KEYS, KEYS]}),
    "pool": Call("read", KEYS),
    "pool_many": Call("read", {"pools": [KEYS, KEYS]}),
    "read_rows": Call("read", {"name": TABLE, "rows": tensor([0])}),
    "find_voxels": Call("read", POINTS),
    "find_nearest": Call("read", POINTS | {"radius": 2}),
    "read_changes": Call("read", {"name": TABLE}),
    "read_voxel_changes": Call("read", {"name": GRID}),
    "register_points": Call("read", POINTS),
    "find_cells": Call("read", SCAN),
    "cast_rays": Call(
        "read", {"name": MAP, "directions": SCAN["points"], "origin": [0, 0, 0], "max_range": 9}
    ),
    "scan_cells": Call("read", {"name": MAP}),
    "read_costmap": Call("read", {"name": MAP, "z": [0, 9]}),
    "read_block_changes": Call("read", {"name": MAP}),
    "get_session": Call("read", {"name": TABLE}),
    "get_stats": Call("read", {"name": TABLE}),
    "insert": Call("write", KEYS),
    "erase": Call("write", KEYS),
    "update": Call("write", STEP),
    "update_many": Call("write", {"updates": [STEP]}),
    "import_rows": Call(
        "write", {"name": TABLE, "batch": {"rows": tensor([7]), "keys": tensor([9])}}
    ),
    "apply_changes": Call("write", KEYS | {"erased": tensor([2]), "version": "1"}),
    "insert_points": Call("write", POINTS),
    "erase_voxels": Call("write", {"name": GRID, "cells": tensor([[0, 0, 0]], "int32")}),
    "merge_voxels": Call("write", {"name": GRID} | ONE_VOXEL),
    "insert_scan": Call("write", SCAN),
    "erase_cells": Call("write", {"name": MAP, "filter": {"state": "CELL_STATE_FREE"}}),
    "create_session": Call("admin", {"name": NEW, "table": table_spec()}),
    "clear_session": Call("admin", {"name": TABLE}),
    "delete_session": Call("admin", {"name": TABLE}),
    "rename_session": Call("admin", {"name": TABLE, "new_name": NEW}),
    "reserve": Call("admin", {"name": TABLE, "capacity": 10_000}),
    "shrink": Call("admin", {"name": TABLE}),
    "set_index": Call("admin", {"name": TABLE, "index": "INDEX_KIND_CUCKOO"}),
    "add_column": Call("admin", {"name": TABLE, "column": {"name": "new", "type": BYTE}}),
    "move_column": Call("admin", {"name": TABLE, "column": "old", "on_host": True}),
    "drop_column": Call("admin", {"name": TABLE, "column": "old"}),
    "freeze": Call("admin", {"name": FROZEN}),
    "thaw": Call("admin", {"name": TABLE}),
    "voxelize": Call(
        ANY_TOKEN, {"points": POINTS["points"], "settings": {"voxel_size": [1, 1, 1]}}
    ),
    "list_sessions": Call(ANY_TOKEN, {}),
    "get_server_info": Call(ANY_TOKEN, {}),
    "release_results": Call(ANY_TOKEN, {"clients": [1]}),
    "promote": Call(ADMIN_ALL, {}),
    "set_standby": Call(ADMIN_ALL, {"address": "unix:follower"}),
}
OTHER_METHODS = {
    "Scan": Call("read", {"name": TABLE}),
    "ScanVoxels": Call("read", {"name": GRID}),
    "Backup": Call("read", {"name": TABLE}),
    "Hold": Call("read", {"name": TABLE}),
    "Snapshot": Call("admin", {"name": TABLE}),
    "Restore": Call("admin", {"name": NEW}),
    "Run": Call(ANY_TOKEN, {}),
    "Follow": Call(READ_ALL, {}),
}
OPENINGS = ("challenge", "hello")
# `operation` stands for all of OPERATIONS.
SOCKET_REQUESTS = {
    "challenge": Call(ANY_TOKEN, {}),
    "hello": Call(ANY_TOKEN, {}),
    "allocate": Call(ANY_TOKEN, {}),
    "free": Call(ANY_TOKEN, {}),
    "scan": OTHER_METHODS["Scan"],
    "scan_voxels": OTHER_METHODS["ScanVoxels"],
    "next_page": Call("read", {"name": TABLE, "page_rows": 1}),
    "map": Call("write", {"name": FROZEN}),
    "next_piece": Call("write", {"name": FROZEN}),
}


def kinds_of(type_name):
    return [x.name for x in message_class(type_name).DESCRIPTOR.oneofs_by_name["request"].fields]


def ways():
    """Every route and call, from the descriptors and not from the tables above."""
    yield from (("grpc", name) for name in METHODS)
    for kind in kinds_of("Operation"):
        yield from (("pipeline", kind), ("socket", kind))
    yield from (("socket", kind) for kind in kinds_of("SameHostRequest") if kind != "operation")


def call_for(route, name):
    if route == "grpc":
        name = METHODS[name].operation or name
    known = OPERATIONS | OTHER_METHODS | SOCKET_REQUESTS
    assert name in known, f"give {name} a right and a request in every_call.py"
    return known[name]


def create_sessions(connection):
    """Makes what the requests need, and returns a backup for Restore."""
    spec = table_spec(
        {"old": ["int8"], "embedding": ["float32"]},
        durability="DURABILITY_ASYNC",
        track_changes=True,
    )
    connection.run("create_session", name=TABLE, table=spec)
    connection.run("insert", name=TABLE, keys=tensor([1, 2, 3]))
    connection.run("create_session", name=FROZEN, table=table_spec(durability="DURABILITY_NONE"))
    connection.run("freeze", name=FROZEN)
    connection.run(
        "create_session",
        name=GRID,
        grid=grid_spec(durability="DURABILITY_NONE", track_changes=True),
    )
    connection.run("insert_points", name=GRID, points=tensor([[0, 0, 0]], "float32"))
    space = {"voxel_size": 1, "track_changes": True, "durability": "DURABILITY_NONE"}
    connection.run("create_session", name=MAP, occupancy=space)
    connection.run("insert_scan", **SCAN)
    return connection.backup(TABLE)


def call_method(connection, name, backup):
    method, request = METHODS[name], call_for("grpc", name).request
    if name == "Run":
        with connection.pipeline() as pipeline:
            pipeline.half_close()
            return drained(pipeline.outcomes)
    if name == "Restore":
        return connection.restore(request["name"], backup)
    if name == "Follow":
        return drained(connection.call(name, iter([message("FollowRequest")])))
    if name == "Hold":
        hold = connection.stream(name, **request)
        try:
            return drained(itertools.islice(hold, 1))
        finally:
            hold.cancel()
    if method.shape == "unary_stream":
        return connection.read_all(name, **request)
    return connection.call(name, message(f"{name}Request", **request))


def prepare_request(channel, kind):
    """Sends what must come before it on this socket, and returns a function that asks it."""
    request = call_for("socket", kind).request
    if kind in OPERATIONS:
        return lambda: channel.run(kind, **request)
    if kind in OPENINGS:
        return lambda: None  # The socket is past them.
    if kind == "allocate":
        return lambda: channel.allocate(1)
    if kind == "free":
        request = channel.allocate(1).number
    if kind in ("next_page", "next_piece"):
        channel.ask(**{"scan" if kind == "next_page" else "map": request})
        request = {}
    return lambda: channel.ask(**{kind: request})
