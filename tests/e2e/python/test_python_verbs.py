"""Every call of the protocol has a method in the Python client, which follows its declaration.

A new call fails these tests until CALLS has a line for it.
"""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest

import hashery
from hashery._calls.request import Request
from hashery._protocol import METHODS, CallTraits, FieldTraits, field_traits
from hashery._shards import calls

KEYS = np.arange(100)
STEP = (KEYS + 50, KEYS[:, None], hashery.SGD(1))
POINTS = np.full((4, 3), 0.5, np.float32)


def import_again(x):
    rows = x.table.find(KEYS).rows
    x.table.clear()
    x.table.import_rows(np.sort(rows), KEYS[rows.argsort()], end_row=1000)
    return x.table.find(KEYS).found, x.table.describe().end_row


def write_and_close(x):
    x.table.insert(KEYS)
    x.client.close()


def trained(x, train):
    """Small integers, whose sums are the same in any order."""
    x.table.add_column("embedding", ("float32", 1), 1)
    return train(), x.table.find(KEYS)["embedding"], len(x.table)


def publish(x):
    hashery.publish(x.table, x.client, name=f"{x.name}.new")
    return x.client.table(f"{x.name}.new").find(KEYS)["n"]


def restore(x):
    x.client.backup(x.name, x.path)
    return x.client.restore(f"{x.name}.new", x.path).size


def choose_absent_standby(x):
    with pytest.raises(hashery.FailedPreconditionError, match="no follower"):
        x.client.set_standby("unix:absent")


# For each method of the protocol: a use of the client that sends it. `x.table` holds KEYS, with
# their values in "n". What the function returns must be the same on one server and on shards.
CALLS = {
    "Find": lambda x: x.table.find(KEYS + 50)["n"],
    "Insert": lambda x: x.table.insert(KEYS + 50, {"n": KEYS}).inserted,
    "Erase": lambda x: x.table.erase(KEYS + 50).erased,
    "FindMany": lambda x: [y["n"] for y in x.client.find_many([(x.table, KEYS), (x.table, [3])])],
    "Pool": lambda x: trained(x, lambda: x.table.pool(KEYS + 50, [0, 7, 100], insert=True).values),
    "PoolMany": lambda x: trained(x, lambda: x.client.pool_many([(x.table, KEYS)])[0].values),
    "Update": lambda x: trained(x, lambda: x.table.update(*STEP)),
    "UpdateMany": lambda x: trained(x, lambda: x.client.update_many([(x.table, *STEP)])),
    "ReadRows": lambda x: x.table.read_rows(x.table.find(KEYS).rows).keys,
    "ImportRows": import_again,
    "Scan": lambda x: sorted(key for page in x.table.scan() for key in page.keys),
    "ReadChanges": lambda x: sorted(key for page in x.table.changes() for key in page.keys),
    "ApplyChanges": publish,
    "ReadVoxelChanges": lambda x: list(x.grid().changes()),
    "Reserve": lambda x: 30_000 <= x.table.reserve(30_000).capacity < 90_000,
    "Shrink": lambda x: x.table.shrink().size,
    "SetIndex": lambda x: x.table.set_index("cuckoo").index,
    "GetStats": lambda x: sum(x.table.stats().probe_lengths),
    "Voxelize": lambda x: x.client.voxelize(POINTS, 1).point_indices,
    "InsertPoints": lambda x: x.grid().insert(POINTS),
    "FindVoxels": lambda x: x.grid().find(POINTS),
    "FindNearest": lambda x: x.grid().nearest(POINTS, 1),
    "RegisterPoints": lambda x: x.grid().register(POINTS),
    "MergeVoxels": lambda x: ((grid := x.grid()).insert(POINTS), grid.merge(grid)),
    "EraseVoxels": lambda x: x.grid().erase(older_than=0),
    "ScanVoxels": lambda x: list(x.grid().scan()),
    "InsertScan": lambda x: x.space().insert(POINTS),
    "FindCells": lambda x: x.space().find(POINTS),
    "CastRays": lambda x: x.space().raycast(POINTS, POINTS, 1),
    "ScanCells": lambda x: list(x.space().scan()),
    "EraseCells": lambda x: x.space().erase(state="free"),
    "ReadCostmap": lambda x: x.space().costmap((0, 1)),
    "ReadBlockChanges": lambda x: x.space().changes(),
    "CreateSession": lambda x: (
        x.client.create_table(f"{x.name}.new", max_rows=10).describe().max_rows
    ),
    "GetSession": lambda x: x.table.describe().size,
    "ListSessions": lambda x: [y.size for y in x.client.list() if y.name == x.name],
    "ClearSession": lambda x: (x.table.clear(), len(x.table)),
    "AddColumn": lambda x: (x.table.add_column("m", "int8", 3), x.table.find(KEYS).columns),
    "DropColumn": lambda x: (x.table.drop_column("n"), x.table.find(KEYS).columns),
    "MoveColumn": lambda x: (x.table.move_column("n", "host"), x.table.find(KEYS).columns),
    "Freeze": lambda x: (x.table.freeze(), x.table.describe().frozen),
    "Thaw": lambda x: (x.table.freeze(), x.table.thaw(), x.table.erase(KEYS).erased),
    "DeleteSession": lambda x: x.client.delete(x.name),
    "RenameSession": lambda x: (x.table.rename(f"{x.name}.new"), len(x.table)),
    "GetServerInfo": lambda x: x.client.info().version,
    "Promote": lambda x: x.client.promote().replication.term,
    "SetStandby": choose_absent_standby,
    "ReleaseResults": write_and_close,
    "Snapshot": lambda x: x.table.snapshot().size,
    "Backup": lambda x: x.table.backup(x.path),
    "Restore": restore,
}
# The client sends these on its own account, for pipelines and for reads in parts. Only servers
# send the last.
INTERNAL = {"Run", "Hold", "Follow"}
# With the operations whose route is REFUSED, these need one server.
NOT_ON_SHARDS = {"ScanVoxels", "Backup", "Restore"}
OPERATIONS = [method for method in METHODS.values() if method.operation]


def run(call, client, name, folder):
    table = client.create_table(name, columns={"n": "int64"}, track_changes=True)
    table.insert(KEYS, {"n": KEYS})
    return call(
        SimpleNamespace(
            client=client,
            table=table,
            name=name,
            path=folder / "backup",
            space=lambda: client.create_occupancy(f"{name}.map", 1, track_changes=True),
            grid=lambda: client.create_grid(f"{name}.grid", 1, track_changes=True),
        )
    )


def test_every_call_is_listed():
    assert CALLS.keys() == METHODS.keys() - INTERNAL


@pytest.mark.parametrize("method", CALLS)
def test_shards_answer_as_one_server_does(cluster, method, name, tmp_path, monkeypatch):
    made, make = set(), Request.__init__

    def note(request, method_name, read):
        made.add(method_name)
        make(request, method_name, read)

    monkeypatch.setattr(Request, "__init__", note)
    with hashery.connect(cluster.addresses[0]) as alone:
        expected = run(CALLS[method], alone, f"{name}-whole", tmp_path)
    assert method in made

    is_refused = METHODS[method].route == CallTraits.REFUSED or method in NOT_ON_SHARDS
    refusal = pytest.raises(hashery.FailedPreconditionError, match="has 3 shards")
    with cluster.connect() as client, refusal if is_refused else contextlib.nullcontext():
        np.testing.assert_equal(run(CALLS[method], client, name, tmp_path), expected)


def test_each_custom_route_has_code_and_no_other_has():
    custom = {method.name for method in OPERATIONS if method.route == CallTraits.CUSTOM}
    # Each server's transports send ReleaseResults for themselves.
    # _changes.py and _publish.py make a request for each shard themselves.
    assert sorted(custom - {"ReleaseResults", "ReadChanges", "ApplyChanges"}) == sorted(
        [*calls.CUSTOM_FAN_OUTS, *calls.CUSTOM_STEPS]
    )


def declarations_in(descriptor):
    """Of every field at any depth."""
    for field in descriptor.fields:
        yield field, field_traits(descriptor)[field.name]
        if field.message_type and field.message_type.name != "Tensor":
            yield from declarations_in(field.message_type)


@pytest.mark.parametrize("method", OPERATIONS, ids=lambda method: method.name)
def test_the_client_can_follow_the_declaration(method):
    """A declaration that fails here needs code in _calls/joining.py, split.py or scatter.py."""
    request, reply = method.request_class.DESCRIPTOR, method.reply_class.DESCRIPTOR
    assert method.effect
    assert method.route
    one = request.fields_by_name[method.entries].message_type if method.entries else request
    may_write = method.has_request_id or any(x.makes_write for x in field_traits(one).values())
    assert may_write == ("request_id" in one.fields_by_name)
    assert all(request.fields_by_name[x].message_type for x in method.fields_preventing_split)
    needed = {CallTraits.BY_KEY: FieldTraits.KEYS, CallTraits.BY_ROW: FieldTraits.ROWS}
    if method.route in needed:
        assert "shard" in request.fields_by_name
        assert needed[method.route] in {traits.content for _, traits in declarations_in(request)}
    if method.route in needed or method.splits:
        for field, traits in (*declarations_in(request), *declarations_in(reply)):
            is_per_bag = traits.layout == FieldTraits.PER_SEGMENT
            assert not is_per_bag or method.name in calls.DIVIDE_BAGS, field.full_name
        for field, traits in declarations_in(reply):
            assert traits.layout != FieldTraits.WHOLE, field.full_name
            assert traits.total in (0, FieldTraits.SUM), field.full_name


def test_a_handle_and_its_copies_take_a_new_description(cpu_client, name):
    table = cpu_client.create_table(name, columns={"n": "int64"})
    copy = table.with_timeout(60)
    wider = cpu_client.create_table(f"{name}.wider", columns={"n": "int64", "m": ("int8", 3)})
    wider.rename(name, replace=True)
    copy._description.replace(copy.describe())
    assert table.columns == wider.columns
    table.insert([1], {"m": [[1, 2, 3]]})
    assert table.find([1])["m"].tolist() == [[1, 2, 3]]
    assert table._find_request([1], None).reply_bytes == 8 + 8 + 3
