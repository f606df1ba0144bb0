"""The standby, promotion, and the old primary's return."""

import itertools
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from cli_process import Cli
from contents import churn, create_both
from server_group import (
    ServerGroup,
    assert_same_contents,
    await_same,
    await_standby,
    keys_in,
    restored_aside,
    standing_of,
    versions_on,
)
from server_process import freeze
from waiting import wait_until
from wire import array, tensor
from wire_grpc import Connection, column, refused

import hashery

BRIEF = 0.3


class Three(ServerGroup):
    """A primary with the replicated table "t", its standby, and another follower."""

    def __init__(self, bin_dir):
        super().__init__(bin_dir)
        self.standby = self.follow()
        await_standby(self.standby)
        self.other = self.follow()
        self.table = self.primary.client.create_table(
            "t", columns={"count": "int64"}, durability="replicated"
        )
        await_same(self.other, self.primary)


@pytest.fixture
def three(bin_dir):
    with Three(bin_dir) as servers:
        yield servers


def add_one(key, sequence):
    return {
        "name": "t",
        "keys": tensor([key]),
        "columns": [column("count", [1], "int64")],
        "on_conflict": "ON_CONFLICT_ADD",
        "request_id": {"client": 7, "sequence": sequence},
    }


def assert_in_doubt(connection, kind, **request):
    with pytest.raises(grpc.RpcError) as error:
        connection.start(kind, BRIEF, **request).result()
    assert error.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED


def test_a_server_that_never_had_a_follower_refuses_replicated_writes(three, cpu_client, name):
    with pytest.raises(hashery.FailedPreconditionError, match="--follow"):
        cpu_client.create_table(name, durability="replicated")
    three.table.insert([1])
    three.table.backup(three.primary.folder / "backup")
    cpu_client.restore(name, three.primary.folder / "backup")
    with pytest.raises(hashery.FailedPreconditionError, match="--follow"):
        cpu_client.table(name).insert([2])
    assert keys_in(cpu_client.table(name)) == [1]
    cpu_client.delete(name)


def test_a_reply_means_that_the_standby_has_it(three):
    client, standby = three.primary.client, three.standby
    for change in (
        lambda: three.table.insert([1]),
        lambda: client.create_grid("g", 1, durability="replicated"),
        lambda: client.rename("g", "h"),
        lambda: client.backup("t", standby.folder / "backup"),
        lambda: client.restore("h", standby.folder / "backup", replace=True),
        lambda: client.delete("h"),
    ):
        change()
        assert versions_on(standby) == versions_on(three.primary)


def test_without_the_standby_only_replicated_changes_wait(three):
    client = three.primary.client
    for name in ("renamed", "deleted"):
        client.create_table(name, durability="replicated")
    freeze(three.standby.server.process)
    with Connection(three.primary.address) as connection:
        assert_in_doubt(connection, "insert", **add_one(1, 1))
        assert_in_doubt(connection, "rename_session", name="renamed", new_name="moved")
        assert_in_doubt(connection, "delete_session", name="deleted")
        client.create_table("plain").insert([1])
        assert three.table.find([1]).found.all()
        await_same(three.other, three.primary)
        again = connection.start("insert", **add_one(1, 1))
        three.standby.server.process.send_signal(signal.SIGCONT)
        assert array(again.result().inserted).all()
    await_same(three.standby, three.primary)
    assert three.standby.client.table("t").find([1])["count"].tolist() == [1]


def test_a_refusal_that_shows_a_change_in_doubt_waits_for_the_standby(three):
    client = three.primary.client
    client.create_table("plain")
    client.create_table("deleted", durability="replicated")
    three.standby.stop()
    with Connection(three.primary.address) as connection:
        for _ in range(2):
            assert_in_doubt(connection, "delete_session", name="deleted")
            assert_in_doubt(connection, "rename_session", name="t", new_name="moved")
        assert_in_doubt(connection, "rename_session", name="plain", new_name="moved")
        with pytest.raises(hashery.AlreadyExistsError):
            client.create_table("plain")
        three.standby.start()
        with refused("NOT_FOUND"):
            connection.run("delete_session", name="deleted")
    assert versions_on(three.standby).keys() & {"t", "deleted", "moved"} == {"moved"}


@pytest.mark.parametrize("is_frozen", [False, True])
def test_writes_that_wait_for_the_standby_leave_room_for_other_sessions(bin_dir, is_frozen):
    flags = ("--max-message-size", "4MiB", "--max-queued-bytes", "16MiB")
    keys, blocks = np.arange(3500), np.ones((3500, 1024), "uint8")
    write = {"keys": tensor(keys), "columns": [column("block", blocks, "uint8")]}
    with ServerGroup(bin_dir, flags=flags) as group:
        standby = group.follow()
        await_standby(standby)
        for name in ("replicated", "none"):
            group.primary.client.create_table(
                name, columns={"block": ("uint8", 1024)}, durability=name
            )
        freeze(standby.server.process) if is_frozen else standby.stop()
        with Connection(group.primary.address) as connection:
            calls = []
            for _ in range(6):
                # The deadline passes before a write that waits in full is told that it is in doubt.
                calls.append(connection.start("insert", 4.5, name="replicated", **write))
                wait_until(lambda: sum(not x.done() for x in calls) <= 1, "a write to give way")
            assert sum("in doubt" in x.details() for x in calls if x.done()) >= 4
            connection.run("insert", name="none", **write)
        if is_frozen:
            standby.server.process.send_signal(signal.SIGCONT)


def test_a_standby_that_has_missed_many_marks_confirms_what_they_stood_for(three):
    plain = three.primary.client.create_table("plain", durability="none")
    three.other.stop()
    freeze(three.standby.server.process)
    for key in range(1500):
        plain.insert([key])
    with Connection(three.primary.address) as connection:
        waiting = connection.start("insert", **add_one(1, 1))
        for key in range(100):
            plain.insert([-key])
        three.standby.server.process.send_signal(signal.SIGCONT)
        assert array(waiting.result().inserted).all()


def test_a_promoted_standby_has_every_write_and_applies_a_retry_once(bin_dir, three):
    with Connection(three.primary.address) as connection:
        first = connection.run("insert", **add_one(1, 1))
    three.primary.stop(signal.SIGKILL)
    cli = Cli(bin_dir, three.standby.address, three.standby.folder)
    assert cli.json("promote")["term"] == 2
    assert cli.json("promote")["term"] == 2
    with Connection(three.standby.address) as connection:
        again = connection.run("insert", **add_one(1, 1), expect={"receipts": [first.receipt]})
        assert (again.rows, again.inserted) == (first.rows, first.inserted)
        later = connection.run("insert", **add_one(2, 2))
    assert standing_of(three.other).is_standby
    three.standby.restart(signal.SIGKILL)
    assert three.standby.client.table("t").find([1, 2])["count"].tolist() == [1, 1]
    assert not standing_of(three.standby).is_follower

    # Cut off from the others, the old primary knows of no promotion.
    three.standby.stop()
    three.other.stop()
    three.primary.start()
    with Connection(three.primary.address) as connection:
        assert_in_doubt(connection, "insert", **add_one(3, 3))
        with refused("UNAVAILABLE", "is behind"):
            connection.run("get_session", name="t", expect={"receipts": [later.receipt]})


def test_a_promoted_server_goes_on_as_the_primary_would_have(bin_dir, server):
    with ServerGroup(bin_dir, server.device) as group, ServerGroup(bin_dir) as twins:
        follower = group.follow(device=server.device)
        for client in (group.primary.client, twins.primary.client):
            for session in create_both(client, "s"):
                churn(session, 1)
            cache = client.create_table("cache", max_rows=3, when_full="evict")
            for key in (3, 1, 2):
                cache.insert([key])
        follower.client.promote()
        for client in (follower.client, twins.primary.client):
            for session in (client.table("s.table"), client.grid("s.grid")):
                churn(session, 2)
            for key in (4, 5):
                client.table("cache").insert([key])
        assert_same_contents(follower, twins.primary)


def test_a_planned_promotion_loses_no_write_and_the_primary_steps_down(three):
    table = three.primary.client.create_table("plain", durability="none")
    acknowledged = []

    def write():
        for key in itertools.count():
            table.insert([key])
            acknowledged.append(key)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        wait_until(lambda: acknowledged, "a write")
        three.standby.client.promote()
        with pytest.raises(hashery.FailedPreconditionError, match=three.standby.address):
            writer.result()
    assert keys_in(three.standby.client.table("plain")) == acknowledged


def test_another_follower_takes_over_from_the_standby(three):
    three.other.stop()
    three.table.insert([1])
    three.primary.client.create_table("later", durability="replicated").insert([2])
    three.primary.stop(signal.SIGKILL)
    three.other.start()
    standing = three.other.client.promote().replication
    assert (standing.term, standing.standby) == (2, three.standby.address)
    assert keys_in(three.other.client.table("later")) == [2]
    three.other.client.table("t").insert([3])
    assert keys_in(three.standby.client.table("t")) == [1, 3]


@pytest.mark.parametrize("durability", ["sync", "none"])
def test_a_takeover_keeps_what_the_standby_lacks_or_has_less_of(three, durability):
    client = three.primary.client
    for name in ("ahead", "renamed", "replaced"):
        client.create_table(name, durability=durability).insert([1])
    await_same(three.standby, three.primary)
    three.standby.stop()
    three.primary.restart()
    client = three.primary.connect()
    client.table("ahead").insert([2])
    client.rename("renamed", "moved")
    client.delete("replaced")
    for name in ("replaced", "new"):
        client.create_table(name, durability=durability).insert([3])
    await_same(three.other, three.primary)
    expected = {name: keys_in(client.table(name)) for name in versions_on(three.primary)}
    three.primary.stop(signal.SIGKILL)
    three.standby.start()
    new = three.other.client
    new.promote()
    assert {x.name: keys_in(new.table(x.name)) for x in new.list()} == expected
    await_same(three.standby, three.other)


def test_a_takeover_brings_what_the_standby_has_more_of(three):
    client = three.primary.client
    for name in ("behind", "renamed", "replaced"):
        client.create_table(name).insert([1])
    client.create_table("memory", durability="none").insert([1])
    await_same(three.other, three.primary)
    three.other.stop()
    client.table("behind").insert([2])
    client.rename("renamed", "moved")
    client.create_table("next").insert([3])
    client.rename("next", "replaced", replace=True)
    await_same(three.standby, three.primary)
    three.primary.stop(signal.SIGKILL)
    three.other.start()
    new = three.other.client
    new.promote()
    expected = {"t": [], "behind": [1, 2], "moved": [1], "replaced": [3], "memory": [1]}
    assert {x.name: keys_in(new.table(x.name)) for x in new.list()} == expected


def test_a_planned_promotion_of_a_follower_that_lacks_a_table_needs_force(bin_dir):
    with ServerGroup(bin_dir) as group:
        table = group.primary.client.create_table("large", columns={"block": ("uint8", 1024)})
        table.insert(np.arange(20_000))
        standby = group.follow(flags=("--memory-limit", "16MiB"))
        await_standby(standby)
        with pytest.raises(hashery.FailedPreconditionError, match=r'not caught up.*"large"'):
            standby.client.promote()
        table.insert([0])
        assert standing_of(group.primary).term == standing_of(standby).term == 1
        assert standby.client.promote(force=True).replication.term == 2


def test_without_the_standby_a_promotion_needs_force(bin_dir, three):
    three.other.stop()
    three.table.insert([1])
    three.primary.stop(signal.SIGKILL)
    three.standby.stop(signal.SIGKILL)
    three.other.start()
    cli = Cli(bin_dir, three.other.address, three.other.folder)
    assert three.standby.address in cli.error("promote")
    assert standing_of(three.other).term == 1
    assert "term 2" in cli.run("promote", "--force").stdout
    three.standby.start()
    await_same(three.standby, three.other)
    assert restored_aside(bin_dir, three.standby, "t") == [1]


def test_the_old_primary_rejoins_and_keeps_aside_what_the_new_one_lacks(bin_dir):
    with ServerGroup(bin_dir) as group:
        old, new = group.primary, group.follow()
        for name in ("same", "ahead"):
            old.client.create_table(name).insert([1])
        await_same(new, old)
        new.stop()
        old.client.table("ahead").insert([2])
        old.client.create_table("unknown").insert([3])
        with Connection(old.address) as connection:
            lost = {"receipts": [connection.session("ahead").receipt]}
        old.stop(signal.SIGKILL)
        new.start()
        new.client.promote()
        for name in ("same", "ahead"):
            new.client.table(name).insert([4])
        old.start("--follow", new.address)
        await_same(old, new)
        await_standby(old)
        assert restored_aside(bin_dir, old, "ahead") == [1, 2]
        assert restored_aside(bin_dir, old, "unknown") == [3]
        assert len(list((old.data_dir / "aside").iterdir())) == 2
        for server in (old, new):
            with Connection(server.address) as connection, refused("DATA_LOSS", "earlier primary"):
                connection.run("get_session", name="ahead", expect=lost)

        # And back, with the flags as they are.
        old.client.promote()
        old.client.table("same").insert([5])
        await_same(new, old)


def test_an_old_primary_that_is_restarted_as_it_was_takes_no_writes(three):
    three.primary.stop(signal.SIGKILL)
    three.standby.client.promote()
    three.primary.start()
    with pytest.raises(hashery.FailedPreconditionError, match=three.standby.address):
        three.primary.client.create_table("split")
    assert not standing_of(three.primary).is_ready


def test_a_first_primary_that_has_lost_its_disk_rejoins_by_its_peers(three):
    three.table.insert([1])
    three.primary.stop(signal.SIGKILL)
    shutil.rmtree(three.primary.data_dir)
    three.primary.start("--peers", f"{three.standby.address},{three.primary.address}")
    assert standing_of(three.primary).is_follower
    three.standby.client.promote()
    await_same(three.primary, three.standby)
    assert keys_in(three.primary.client.table("t")) == [1]


def test_the_standby_does_not_follow_a_primary_that_has_gone_back_in_time(three):
    primary, older = three.primary, three.primary.folder / "older"
    shutil.copytree(primary.data_dir, older)
    three.table.insert([1])
    primary.stop()
    primary.data_dir = older
    primary.start()
    wait_until(lambda: "older copy" in (standing_of(three.standby).problem or ""), "the refusal")
    three.standby.client.promote()
    assert keys_in(three.standby.client.table("t")) == [1]


def test_changing_the_standby_is_a_deliberate_step(bin_dir, three):
    cli = Cli(bin_dir, three.primary.address, three.primary.folder)
    assert three.other.address in cli.error("standby", "unix:nobody")
    assert cli.json("standby", three.other.address)["standby"] == three.other.address
    assert not standing_of(three.standby).is_standby
    three.table.insert([1])
    assert keys_in(three.other.client.table("t")) == [1]

    three.other.stop(signal.SIGKILL)
    with Connection(three.primary.address) as connection:
        assert_in_doubt(connection, "insert", **add_one(2, 1))
    assert "gone for good" in cli.error("standby", three.standby.address)
    cli.run("standby", three.standby.address, "--force")
    three.table.insert([3])
    assert keys_in(three.standby.client.table("t")) == [1, 2, 3]
