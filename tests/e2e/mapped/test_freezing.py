"""A frozen table refuses writes, and stays frozen wherever it is kept."""

import re
import signal
import time

import numpy as np
import pytest
from cluster import KEYS, create_counts
from contents import contents_of
from numpy.testing import assert_array_equal
from server_group import ServerGroup, await_same
from waiting import wait_until
from wire_grpc import refused

import hashery

STEP = np.ones((1, 2), "float32")
WRITES = {
    "insert": lambda table: table.insert([9]),
    "insert a present key": lambda table: table.insert([1]),
    "erase": lambda table: table.erase([1]),
    "import_rows": lambda table: table.import_rows([7], [9]),
    "pool with insert": lambda table: table.pool([1], insert=True),
    "update": lambda table: table.update([1], STEP, hashery.Adam(lr=1)),
    "clear": lambda table: table.clear(),
    "reserve": lambda table: table.reserve(10_000),
    "shrink": lambda table: table.shrink(),
    "set_index": lambda table: table.set_index("slab"),
    "add_column": lambda table: table.add_column("more", "int8"),
    "drop_column": lambda table: table.drop_column("embedding"),
    "move_column": lambda table: table.move_column("embedding", "host"),
}


def create_vectors(client, name, **options):
    table = client.create_table(name, columns={"embedding": ("float32", 2)}, **options)
    table.insert([1, 2], {"embedding": [[1, 2], [3, 4]]})
    return table


def refused_as_frozen():
    return pytest.raises(hashery.FailedPreconditionError, match=r"is frozen.*thaw it")


@pytest.mark.parametrize("write", WRITES)
def test_a_frozen_table_refuses_a_write_until_it_is_thawed(client, name, write):
    table = create_vectors(client, name, durability="none")
    table.freeze()
    table.freeze()
    before = contents_of(table), table.describe().version
    with refused_as_frozen():
        WRITES[write](table)
    assert (contents_of(table), table.describe().version) == before
    assert table.pool([2]).values.tolist() == [[3, 4]]
    table.thaw()
    assert not table.describe().frozen
    WRITES[write](table)


def test_an_update_of_many_tables_changes_none_if_one_is_frozen(client, name):
    first, second = (create_vectors(client, f"{name}.{i}", durability="none") for i in (0, 1))
    second.freeze()
    with refused_as_frozen():
        client.update_many([(x, [1], STEP, hashery.SGD(lr=1)) for x in (first, second)])
    assert first.find([1])["embedding"].tolist() == [[1, 2]]


def test_a_frozen_table_can_be_renamed_replaced_and_deleted(cpu_client, name):
    create_vectors(cpu_client, f"{name}.old").freeze()
    cpu_client.rename(f"{name}.old", name)
    assert cpu_client.table(name).describe().frozen
    create_vectors(cpu_client, f"{name}.new", like=cpu_client.table(name))
    cpu_client.rename(f"{name}.new", name, replace=True)
    assert not cpu_client.table(name).describe().frozen
    cpu_client.table(name).freeze()
    cpu_client.delete(name)


def test_freezing_and_thawing_survive_a_crash_at_every_durability(cpu_deployment):
    client, names = cpu_deployment.client, ["async", "none", "snapshot", "sync"]
    for durability in names:
        create_vectors(client, durability, durability=durability).freeze()
    client.snapshot("async")
    cpu_deployment.restart(signal.SIGKILL)
    client = cpu_deployment.connect()
    assert [(x.frozen, x.size) for x in client.list()] == [(True, n) for n in (2, 0, 2, 2)]
    for durability in names:
        with refused_as_frozen():
            client.table(durability).insert([9])
        client.table(durability).thaw()
    cpu_deployment.restart(signal.SIGKILL)
    assert [x.frozen for x in client.list()] == [False] * len(names)
    client.close()


@pytest.mark.parametrize("durability", ["none", "sync"])
def test_a_backup_of_a_frozen_table_is_restored_frozen(cpu_client, name, tmp_path, durability):
    table = create_vectors(cpu_client, name, durability=durability)
    table.freeze()
    table.backup(tmp_path / "backup")
    restored = cpu_client.restore(f"{name}.again", tmp_path / "backup")
    assert (restored.frozen, restored.size) == (True, 2)


def test_keys_expire_only_after_a_thaw(cpu_client, name):
    table = cpu_client.create_table(name, ttl=0.2, durability="none")
    while not len(table):
        table.thaw()
        table.insert([1])
        table.freeze()
    time.sleep(0.3)
    assert table.find([1]).found.all()
    table.thaw()
    wait_until(lambda: len(table) == 0, "the key to expire")


def test_reads_of_a_frozen_table_do_not_change_what_it_evicts(client, name):
    table = create_vectors(client, name, max_rows=2, when_full="evict", durability="none")
    table.freeze()
    table.find([1])
    table.pool([1])
    table.thaw()
    assert table.insert([3], return_evicted=True).evicted.keys.tolist() == [1]


def test_a_follower_freezes_and_thaws_with_its_primary(bin_dir):
    with ServerGroup(bin_dir) as group:
        early = create_vectors(group.primary.client, "early")
        early.freeze()
        late = create_vectors(group.primary.client, "late", durability="none")
        follower = group.follow()
        await_same(follower, group.primary)
        late.freeze()
        early.thaw()
        early.insert([9])
        await_same(follower, group.primary)
        follower.client.promote(force=True)
        assert [x.frozen for x in follower.client.list()] == [False, True]
        with refused_as_frozen():
            follower.client.table("late").insert([9])


def test_a_copy_that_was_frozen_still_takes_a_delta(cpu_client, name):
    source = create_vectors(cpu_client, name, track_changes=True)
    hashery.publish(source, cpu_client, name=f"{name}.copy")
    copy = cpu_client.table(f"{name}.copy")
    before = copy.describe()
    copy.freeze()
    copy.thaw()
    assert copy.describe().source_version == before.source_version is not None
    source.insert([9])
    hashery.publish(source, cpu_client, name=copy.name)
    assert (copy.describe().id, len(copy)) == (before.id, 3)


@pytest.mark.parametrize("publisher", ["python", "command line"])
def test_a_frozen_copy_is_replaced_by_a_frozen_one(cli, cpu_client, name, publisher):
    def publish():
        if publisher == "python":
            hashery.publish(source, cpu_client, name=f"{name}.copy")
        else:
            cli.run("publish", name, "--to", cpu_client.address, "--as", f"{name}.copy")

    source = create_vectors(cpu_client, name, track_changes=True)
    publish()
    copy = cpu_client.table(f"{name}.copy")
    copy.freeze()
    with copy.map() as view:
        source.insert([9])
        publish()
        assert (len(view), view.refresh(), len(view)) == (2, True, 3)
        # A new version of the source, with the same rows.
        source.freeze()
        publish()
        assert view.refresh() is False


def test_every_shard_freezes_and_thaws(cluster, name):
    table = create_counts(cluster.client, name)
    table.freeze()
    assert [x.frozen for x in table.describe().shards.values()] == [True] * 3
    with refused_as_frozen():
        table.erase(KEYS)
    table.thaw()
    assert not table.describe().frozen
    assert_array_equal(table.erase(KEYS).erased, True)


def test_only_a_table_can_be_frozen(connection, name):
    connection.run("create_session", name=name, grid={"voxel_size": [1, 1, 1]})
    with refused("FAILED_PRECONDITION", "is a grid, not a table"):
        connection.run("freeze", name=name)
    connection.run("delete_session", name=name)


def test_the_command_line_freezes_and_shows_it(cli, cpu_client, name):
    create_vectors(cpu_client, name)
    assert cli.json("table", "freeze", name)["frozen"] is True
    assert re.search(rf"^{name} +frozen table ", cli.run("ls").stdout, re.MULTILINE)
    assert re.search(r"^frozen +yes$", cli.run("describe", name).stdout, re.MULTILINE)
    assert cli.json("table", "thaw", name)["frozen"] is False
    assert not cpu_client.table(name).describe().frozen
