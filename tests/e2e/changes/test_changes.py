"""Deltas of tables and grids, on one server and on shards."""

import signal

import numpy as np
import pytest
from contents import churn, create_both, reopen
from copies import Copy, scanned
from deployment import each_transport
from server_group import ServerGroup, await_same, await_standby
from waiting import wait_until

import hashery

KEYS = np.arange(100)


def told_to_start_again():
    return pytest.raises(hashery.OutOfRangeError, match="start again")


def create(client, name, **options):
    table = client.create_table(name, columns={"n": "int64"}, track_changes=True, **options)
    table.insert(KEYS, {"n": KEYS})
    return table


def written_and_erased(delta):
    pages = list(delta)
    written = {k: n for x in pages for k, n in zip(x.keys.tolist(), x["n"].tolist(), strict=True)}
    return written, sorted(key for page in pages for key in page.erased.tolist())


@pytest.mark.parametrize("durability", ["sync", "async", "snapshot", "none"])
def test_a_copy_that_applies_each_delta_stays_equal_across_kills(deployment, durability):
    random = np.random.default_rng(5)
    client = deployment.client
    table, grid = create_both(client, "all", durability=durability, track_changes=True)
    cache = client.create_table("cache", like=table, max_rows=300, when_full="evict")
    copies = {session.name: Copy() for session in (table, grid, cache)}
    fresh_starts = 0
    for step, stop in enumerate([None, signal.SIGKILL, signal.SIGTERM, None, signal.SIGKILL, None]):
        for name in copies:
            churn(reopen(client, name), step)
            if step == 3 and durability != "none":
                client.snapshot(name)
        if stop:
            deployment.restart(stop)
        for name, copy in copies.items():
            session = reopen(client, name)
            try:
                copy.catch_up(session, page_rows=random.choice([None, 50]))
            except hashery.OutOfRangeError:
                fresh_starts += 1
                copy = copies[name] = Copy()
                copy.catch_up(session)
            assert copy.records == scanned(session), (name, step)
    # Under snapshot the first kill takes back what the copies saw, and the second does not.
    assert fresh_starts == {"snapshot": 3, "none": 6}.get(durability, 0)


@each_transport
def test_a_delta_has_only_what_changed(client, name):
    table = create(client, name, ttl=3600)
    version = table.changes().version
    assert list(table.changes(version)) == []
    table.insert([1, 200], {"n": [-1, -1]})
    table.insert([2, 300], {"n": [5, 5]}, on_conflict="add", on_missing="skip")
    table.erase([3, 4, 999])
    table.insert([4], {"n": [8]})
    table.set_index("cuckoo")
    delta = table.changes(since=version)
    assert written_and_erased(delta) == ({2: 7, 4: 8, 200: -1}, [3])
    assert written_and_erased(table.changes(since=delta.version)) == ({}, [])
    assert len(written_and_erased(table.changes(since=0, page_rows=7))[0]) == len(table)


@pytest.mark.parametrize("durability", ["sync", "none"])
def test_a_trainers_steps_are_tracked(deployment, durability):
    columns = {"n": ("float32", 1)}
    table = deployment.client.create_table(
        "t", columns=columns, durability=durability, track_changes=True
    )
    table.insert(KEYS)
    table.erase([1, 2])
    version = table.changes().version
    table.pool([5, 201, 202, 203], column="n", insert=True)
    table.update([7, 203], np.ones((2, 1), np.float32), hashery.Adam(lr=1), column="n")
    if durability == "sync":
        deployment.restart(signal.SIGKILL)
    (page,) = table.changes(version)
    assert list(page.columns) == ["n"]
    assert dict(zip(page.keys.tolist(), page["n"][:, 0].round(), strict=True)) == {
        7: -1,
        201: 0,
        202: 0,
        203: -1,
    }
    hashery.publish(table, deployment.client, name="copy")
    assert list(deployment.client.table("copy").columns) == ["n"]


def test_expired_keys_are_erased_keys(client, name):
    table = create(client, name, ttl=0.2, durability="none")
    table.insert(KEYS)
    version = table.changes().version
    wait_until(lambda: not table.find(KEYS).found.any(), "the keys to expire")
    assert written_and_erased(table.changes(version)) == ({}, KEYS.tolist())


def test_sparse_changes_fill_their_pages(client, name):
    table = client.create_table(name, columns={"n": "int64"}, track_changes=True, durability="none")
    keys = np.arange(400_000)
    table.insert(keys)
    version = table.changes().version
    table.insert(keys[::1000], {"n": keys[::1000]}, on_conflict="replace")
    pages = list(table.changes(version, page_rows=150))
    assert [len(page) for page in pages] == [150, 150, 100]
    assert np.concatenate([page["n"] for page in pages]).tolist() == keys[::1000].tolist()


def test_a_new_column_counts_as_written_only_for_those_who_read_it(cpu_deployment):
    table = create(cpu_deployment.client, "t")
    version = table.changes().version
    table.add_column("m", "int8", 3)
    table.snapshot()
    cpu_deployment.restart()
    assert list(table.changes(version, columns="n")) == []
    (page,) = table.changes(version)
    assert page["m"].tolist() == [3] * len(KEYS)


def test_a_version_that_is_not_known_says_to_start_again(cpu_client, name):
    table = create(cpu_client, name, durability="none")
    first = table.changes().version
    with told_to_start_again():
        create(cpu_client, f"{name}.other").changes(first)
    table.clear()
    with told_to_start_again():
        table.changes(first)

    wide = cpu_client.create_table(f"{name}.wide", key=("uint8", 64), like=table)
    keys = np.random.default_rng(0).integers(0, 256, (30_000, 64), np.uint8)
    versions = []
    for _ in range(3):
        versions.append(wide.changes().version)
        wide.insert(keys)
        wide.erase(keys)
    assert len(next(iter(wide.changes(versions[1]))).erased)
    with told_to_start_again():
        wide.changes(versions[0])


def test_a_handle_that_saw_lost_writes_is_told_both(cpu_deployment):
    table = create(cpu_deployment.client, "t", durability="snapshot")
    version = table.changes().version
    cpu_deployment.restart(signal.SIGKILL)
    with told_to_start_again() as raised:
        table.changes(version)
    assert isinstance(raised.value, hashery.DataLossError)
    assert list(table.changes()) == []


def test_a_restored_backup_knows_the_versions_up_to_its_own(cpu_client, name, tmp_path):
    table = create(cpu_client, name)
    before = table.changes().version
    table.erase([7])
    table.backup(tmp_path / "backup")
    table.erase([8])
    after = table.changes().version
    cpu_client.restore(name, tmp_path / "backup", replace=True)
    assert written_and_erased(table.changes(before)) == ({}, [7])
    with told_to_start_again():
        table.changes(after)


def test_versions_hold_on_a_follower_and_through_its_promotion(bin_dir):
    with ServerGroup(bin_dir) as group:
        primary = group.primary
        sessions = create_both(primary.client, "all", track_changes=True)
        copies = [Copy(), Copy()]
        for session, copy in zip(sessions, copies, strict=True):
            churn(session, 0)
            copy.catch_up(session)
            churn(session, 1)
        follower = group.follow()
        await_standby(follower)
        for step in (2, 3):
            for session in sessions:
                churn(session, step)
            await_same(follower, primary)
            if step == 3:
                primary.stop(signal.SIGKILL)
                follower.client.promote()
            for name, copy in zip(("all.table", "all.grid"), copies, strict=True):
                session = reopen(follower.client, name)
                assert copy.catch_up(session, page_rows=99) == scanned(session)


def test_a_follower_that_has_yet_to_reach_a_version_is_unavailable(bin_dir):
    with ServerGroup(bin_dir) as group:
        version = create(group.primary.client, "t").changes().version
        follower = group.follow()
        await_same(follower, group.primary)
        with follower.connect(retry_time=0) as client, pytest.raises(hashery.UnavailableError):
            client.table("t").changes(f"{version}0")


def test_a_table_that_does_not_ask_pays_nothing(cpu_client, name):
    plain = cpu_client.create_table(name, capacity=100_000)
    tracked = cpu_client.create_table(f"{name}.tracked", capacity=100_000, track_changes=True)
    extra = tracked.stats().row_bytes - plain.stats().row_bytes
    assert extra == pytest.approx(8 * 100_000, rel=0.35)
    assert [x.describe().track_changes for x in (plain, tracked)] == [False, True]
    with pytest.raises(hashery.FailedPreconditionError, match="takes track_changes"):
        plain.changes()
    with pytest.raises(hashery.AlreadyExistsError, match="track_changes"):
        cpu_client.create_table(name, track_changes=True, exist_ok=True)


@pytest.mark.parametrize("since", [5, "5", "yesterday", ".", "0" * 16 + "--1", b"", 1.5])
def test_a_malformed_version_is_refused(cpu_client, name, since):
    with pytest.raises(hashery.InvalidArgumentError, match=r"since: .*delta"):
        create(cpu_client, name).changes(since)


def test_shards_give_one_delta(cluster, name):
    table, copy = create(cluster.client, name), Copy()
    for step in range(3):
        table.erase(KEYS[step::7])
        table.insert(KEYS[step::5] + 50, {"n": KEYS[step::5]}, on_conflict="add")
        assert copy.catch_up(table, page_rows=9) == scanned(table)
    for page in table.changes():
        assert table.find(page.keys).rows.tolist() == page.rows.tolist()
    with told_to_start_again():
        table.changes(copy.version.split(".")[0])
    cluster.alone[1].clear(name)
    with cluster.blamed(hashery.OutOfRangeError, 1, "start again"):
        table.changes(copy.version)
