"""A follower has its primary's sessions and rows, whatever happens to either."""

import queue
import shutil
import signal
import time

import numpy as np
import pytest
from cli_process import Cli
from contents import churn, create_both
from deployment import Deployment, each_stop
from server_group import (
    ServerGroup,
    await_same,
    keys_in,
    restored_aside,
    standing_of,
    versions_on,
)
from server_process import ServerProcess, failed_start, freeze
from waiting import wait_until
from wire_grpc import Connection, refused
from wire_metrics import Metrics, get

import hashery
from hashery._protocol import message

DURABILITIES = ("replicated", "sync", "async", "snapshot", "none")
WIDE = {"block": ("uint8", 1024)}


@pytest.fixture
def group(bin_dir):
    with ServerGroup(bin_dir) as servers:
        yield servers


def create_every_kind(client):
    return [x for each in DURABILITIES for x in create_both(client, each, durability=each)]


def insert_blocks(table, first, count):
    keys = np.arange(first, first + count)
    table.insert(keys, {"block": np.broadcast_to(keys[:, None] % 251, (count, 1024)).astype("u1")})


def folders_of(server):
    """A session that is copied anew gets a folder with another name."""
    return {folder.name for folder in (server.data_dir / "sessions").iterdir()}


@pytest.mark.parametrize("primary_is_on_cpu", [False, True])
def test_a_follower_has_the_same_rows_through_every_change(bin_dir, server, primary_is_on_cpu):
    if primary_is_on_cpu and server.device == "cpu":
        pytest.skip("it needs a GPU")
    with ServerGroup(bin_dir, "cpu" if primary_is_on_cpu else server.device) as group:
        client, live = group.primary.client, group.follow(device=server.device)
        sessions = create_every_kind(client)
        for seed, session in enumerate(sessions):
            churn(session, seed)
        late = group.follow(device=server.device)
        for seed, table in enumerate(sessions[::2]):
            table.add_column("added", "float32", default=hashery.Normal(seed=seed))
            table.set_index("cuckoo")
            table.move_column("vector", "host")
            churn(table, seed + 10)
            table.update(
                np.arange(300), np.ones((300, 3), "f4"), hashery.Adam(0.1), column="vector"
            )
            table.drop_column("unset")
            table.shrink()
        sessions[3].clear()
        churn(sessions[3], 20)
        client.rename("sync.table", "async.table", replace=True)
        client.rename("replicated.grid", "moved")
        client.delete("none.grid")
        client.backup("snapshot.table", group.primary.folder / "backup")
        client.restore("snapshot.grid", group.primary.folder / "backup", replace=True)
        await_same(live, group.primary)
        await_same(late, group.primary)


def test_a_follower_has_the_same_occupancy_map(bin_dir, server):
    def cells_on(machine):
        pages = list(machine.client.occupancy("space").scan())
        assert pages
        return [(page.coords.tobytes(), page.log_odds.tobytes()) for page in pages]

    with ServerGroup(bin_dir, server.device) as group:
        live = group.follow(device=server.device)
        space = group.primary.client.create_occupancy("space", 0.5, durability="replicated")
        for seed in range(3):
            space.insert(np.random.default_rng(seed).normal(0, 5, (300, 3)), max_range=20)
        space.erase(inside=hashery.Sphere([1, 1, 1], 2))
        late = group.follow()
        wait_until(lambda: versions_on(late) == versions_on(group.primary), "the copy")
        assert cells_on(live) == cells_on(late) == cells_on(group.primary)


def test_a_copy_under_writes_is_of_one_moment(group):
    tables = [
        group.primary.client.create_table(each, columns=WIDE, durability=each)
        for each in ("async", "none")
    ]
    for table in tables:
        insert_blocks(table, 0, 20_000)
    follower = group.follow()
    follower.stop()
    shutil.rmtree(follower.data_dir)
    follower.start(wait=False)
    step = 0
    while "following" not in follower.server.log or step % 20:
        step += 1
        for table in tables:
            table.erase(np.arange(step, 20_000, 997))
            insert_blocks(table, 20_000 + 30 * step, 30)
    follower.server.await_ready()
    await_same(follower, group.primary)


def test_keys_are_evicted_and_expire_only_as_on_the_primary(group):
    follower = group.follow()
    cache = group.primary.client.create_table("cache", max_rows=4, when_full="evict")
    brief = group.primary.client.create_table("brief", ttl=1)
    cache.insert([1, 2, 3, 4])
    await_same(follower, group.primary)
    follower.client.table("cache").find([1])
    cache.insert([5])
    brief.insert([1])
    wait_until(lambda: len(follower.client.table("brief")) == 1, "the insert")
    freeze(group.primary.server.process)
    time.sleep(1.1)
    assert follower.client.table("brief").find([1]).found.all()
    group.primary.server.process.send_signal(signal.SIGCONT)
    wait_until(lambda: follower.client.describe("brief").expired == 1, "the expiry")
    assert keys_in(follower.client.table("cache")) == [2, 3, 4, 5]


@each_stop
def test_a_follower_catches_up_after_either_side_restarts(group, stop):
    primary, follower = group.primary, group.follow()
    primary.client.close()
    primary.client = primary.connect(on_data_loss="ignore")
    sessions = create_every_kind(primary.client)
    for session in sessions:
        churn(session, 1)
    await_same(follower, primary)
    logged = {
        name for name in folders_of(follower) if list(follower.data_dir.glob(f"*/{name}/*.log"))
    }

    follower.stop(stop)
    for session in sessions[2:]:
        churn(session, 2)
    follower.start()
    await_same(follower, primary)
    primary.restart(stop)
    for session in sessions:
        churn(session, 3)
    await_same(follower, primary)
    assert len(logged) == 6
    assert logged <= folders_of(follower), "a log makes a new copy needless"


def test_a_follower_that_was_away_gets_swapped_names_and_a_session_whose_log_was_cut(group):
    client, follower = group.primary.client, group.follow()
    for key, name in enumerate(("a", "b", "c", "gone")):
        client.create_table(name).insert([key])
    await_same(follower, group.primary)
    follower.stop()
    for name, new_name in (("a", "spare"), ("b", "a"), ("spare", "b"), ("c", "d")):
        client.rename(name, new_name)
    client.table("d").insert([9])
    client.snapshot("d")
    client.delete("gone")
    client.create_table("c")
    follower.start()
    await_same(follower, group.primary)
    follower.restart(signal.SIGKILL)
    await_same(follower, group.primary)
    assert not (follower.data_dir / "aside").exists()


def test_writes_that_a_restart_of_the_primary_lost_are_kept_aside(bin_dir, group):
    follower = group.follow()
    group.primary.client.create_table("model", durability="snapshot").insert([1, 2])
    await_same(follower, group.primary)
    seen = follower.client.table("model")
    group.primary.restart(signal.SIGKILL)
    await_same(follower, group.primary)
    assert restored_aside(bin_dir, follower, "model") == [1, 2]
    with pytest.raises(hashery.DataLossError):
        seen.find([1])


def test_readers_of_a_follower_see_a_published_table_whole(group):
    client, follower = group.primary.client, group.follow()
    client.create_table("model", columns=WIDE).insert(np.arange(5000))
    await_same(follower, group.primary)
    model = follower.client.table("model")
    for _ in range(3):
        insert_blocks(client.create_table("next", columns=WIDE, durability="none"), 0, 5000)
        client.rename("next", "model", replace=True)
        while versions_on(follower) != versions_on(group.primary):
            assert model.find([0, 4999]).found.all()


def test_a_follower_refuses_writes_with_the_address_of_the_primary(group):
    follower = group.follow()
    group.primary.client.create_table("t").insert([1])
    await_same(follower, group.primary)
    client, table = follower.client, follower.client.table("t")
    client.backup("t", follower.folder / "backup")
    for write in (
        lambda: table.insert([2]),
        lambda: table.erase([1]),
        lambda: table.reserve(100),
        lambda: table.add_column("x", "int8"),
        table.clear,
        lambda: client.create_table("u"),
        lambda: client.rename("t", "u"),
        lambda: client.delete("t"),
        lambda: client.restore("u", follower.folder / "backup"),
    ):
        with pytest.raises(hashery.FailedPreconditionError, match="read-only follower") as error:
            write()
        assert f"the primary is at {group.primary.address}" in str(error.value)
    await_same(follower, group.primary)


def test_a_follower_that_is_behind_a_receipt_is_unavailable(group):
    client, follower = group.primary.client, group.follow()
    client.create_table("old")
    client.create_table("replaced")
    await_same(follower, group.primary)
    follower.stop()
    client.table("old").insert([1])
    client.create_table("new")
    client.delete("replaced")
    client.create_table("replaced")
    receipts = {}
    with Connection(group.primary.address) as primary:
        for name in ("old", "new", "replaced"):
            receipts[name] = {"receipts": [primary.session(name).receipt]}
    group.primary.stop()
    follower.start()
    with Connection(follower.address) as connection:
        for name, expect in receipts.items():
            with refused("UNAVAILABLE", "is behind"):
                connection.run("get_session", name=name, expect=expect)
        with refused("NOT_FOUND"):
            connection.session("new")
        group.primary.start()
        await_same(follower, group.primary)
        for name, expect in receipts.items():
            assert connection.run("get_session", name=name, expect=expect).name == name


@pytest.mark.parametrize("durability", ["async", "none"])
def test_a_frozen_follower_holds_up_no_write_and_catches_up(bin_dir, durability):
    with ServerGroup(bin_dir, flags=("--max-queued-bytes", "16MiB")) as group:
        follower = group.follow()
        table = group.primary.client.create_table("t", columns=WIDE, durability=durability)
        insert_blocks(table, 0, 1)
        await_same(follower, group.primary)
        freeze(follower.server.process)
        for first in range(0, 40_000, 1000):
            insert_blocks(table, first, 1000)
        follower.server.process.send_signal(signal.SIGCONT)
        await_same(follower, group.primary)


def test_a_primary_that_stops_hangs_up_on_a_frozen_follower(bin_dir):
    with ServerProcess(bin_dir) as primary, hashery.connect(primary.address) as client:
        table = client.create_table("t", columns=WIDE, durability="none")
        with Deployment(bin_dir, "cpu", flags=("--follow", primary.address)) as follower:
            wait_until(follower.client.list, "the copy")
            freeze(follower.server.process)
            insert_blocks(table, 0, 30_000)
            primary.process.terminate()
            try:
                # The least that it would take to wait for a caller.
                assert primary.process.wait(10) == 0
            finally:
                follower.server.process.send_signal(signal.SIGCONT)


def test_a_session_that_does_not_fit_is_reported_and_the_others_go_on(group):
    client, follower = group.primary.client, group.follow(flags=("--memory-limit", "16MiB"))
    large, small = client.create_table("large", columns=WIDE), client.create_table("small")
    insert_blocks(large, 0, 20_000)
    wait_until(lambda: '"large"' in (standing_of(follower).problem or ""), "the problem")
    small.insert([1])
    wait_until(lambda: len(follower.client.table("small")) == 1, "the other session")
    large.clear()
    large.shrink()
    await_same(follower, group.primary)
    wait_until(lambda: standing_of(follower).problem is None, "the problem to pass")


def test_lag_shows_in_ls_the_metrics_and_readiness(bin_dir, group):
    metrics = ("--metrics-listen", "127.0.0.1:0")
    patient = group.follow(flags=metrics)
    strict = group.follow(flags=(*metrics, "--max-lag", "1s"))
    group.primary.client.create_table("t")

    def readiness(follower):
        return get(follower.server.metrics_address, "/readyz").status

    await_same(strict, group.primary)
    wait_until(lambda: readiness(strict) == 200, "readiness")
    assert {x.address for x in standing_of(group.primary).followers} == {
        patient.address,
        strict.address,
    }
    group.primary.stop()
    wait_until(lambda: readiness(strict) == 503, "the lag to count")
    assert readiness(patient) == 200
    scraped = Metrics(strict.server.metrics_address)
    assert scraped.one("replication_lag_seconds") > 1
    assert [scraped.one(x) for x in ("follower", "term", "primary_connected")] == [1, 1, 0]
    cli = Cli(bin_dir, strict.address, strict.folder)
    assert cli.json("ls")[0]["lag_seconds"] > 1
    assert "LAG" in cli.run("ls").stdout
    assert f"{group.primary.address} (not connected)" in cli.run("info").stdout

    new = group.follow(flags=metrics)
    assert readiness(new) == 503
    with Connection(new.address) as connection, refused("UNAVAILABLE", "is behind"):
        connection.session("t")


def test_a_follower_uses_tls_and_a_token(bin_dir, certificates, tmp_path):
    (tmp_path / "tokens").write_text(
        "the-admin-token admin *\nthe-read-token read *\nteam read a*\n"
    )
    tls = ("--tls-cert", certificates.server.cert, "--tls-key", certificates.server.key)
    with ServerProcess(bin_dir, "--tokens", tmp_path / "tokens", *tls) as primary:

        def standing_with(token, *flags):
            (tmp_path / "token").write_text(f"{token}\n")
            flags += ("--follow", primary.address, "--follow-token-file", tmp_path / "token")
            with Deployment(bin_dir, "cpu", flags=flags) as follower:
                wait_until(lambda: (x := standing_of(follower)).is_ready or x.problem, "a try")
                return standing_of(follower)

        trust = ("--follow-tls-ca", certificates.ca)
        assert "TLS" in standing_with("the-admin-token").problem
        assert "token" in standing_with("wrong", *trust).problem
        assert "every session" in standing_with("team", *trust).problem
        reader, admin = (standing_with(x, *trust) for x in ("the-read-token", "the-admin-token"))
        assert (reader.is_ready, reader.is_standby) == (True, False)
        assert (admin.is_ready, admin.is_standby) == (True, True)


@pytest.fixture
def tokens(tmp_path):
    (tmp_path / "tokens").write_text("the-read-token read *\nthe-team-token read a*\n")
    return ("--tokens", tmp_path / "tokens")


def test_only_a_token_that_reads_every_session_is_told_a_followers_problem(bin_dir, group, tokens):
    insert_blocks(group.primary.client.create_table("secret", columns=WIDE), 0, 20_000)
    flags = ("--follow", group.primary.address, "--memory-limit", "16MiB", *tokens)
    with ServerProcess(bin_dir, *flags, "--data-dir", group.primary.folder / "f") as follower:

        def problem_for(token):
            with Connection(follower.address, token=token) as connection:
                return connection.info().replication.problem

        wait_until(lambda: "secret" in problem_for("the-read-token"), "the problem")
        assert problem_for("the-team-token").startswith("it cannot follow in full")


def test_a_follower_without_the_right_admin_cannot_claim_to_be_the_standby(bin_dir, tokens):
    with (
        ServerProcess(bin_dir, *tokens) as primary,
        Connection(primary.address, token="the-read-token") as connection,
    ):
        group_id = connection.info().replication.group_id
        standing = {"self": {"id": 7, "address": "unix:f"}, "group_id": group_id, "term": 1}
        unsent = queue.SimpleQueue()
        unsent.put(message("FollowRequest", purpose="FOLLOW", standing=standing))
        replies = connection.call("Follow", iter(unsent.get, None))
        next(replies)
        unsent.put(message("FollowRequest", mark=1, is_standby=True))
        # Its lag shows once the message before has been dealt with.
        unsent.put(message("FollowRequest", lag_seconds=1000))

        def follower():
            return connection.info().replication.followers[0]

        wait_until(lambda: follower().lag_seconds >= 1000, "the answer")
        assert not follower().is_standby
        unsent.put(None)


def test_a_server_with_sessions_of_its_own_does_not_follow(bin_dir, group):
    with Deployment(bin_dir, "cpu") as other:
        other.client.create_table("own").insert([1])
        other.restart(signal.SIGTERM, "--follow", group.primary.address)
        assert "another primary" in standing_of(other).problem
        other.restart()
        other.client.table("own").insert([2])
        assert keys_in(other.client.table("own")) == [1, 2]


def test_a_follower_that_is_started_without_the_flag_takes_no_writes(group):
    follower = group.follow()
    follower.flags = ()
    follower.restart()
    assert "--follow" in standing_of(follower).problem
    with pytest.raises(hashery.FailedPreconditionError, match="read-only follower"):
        follower.client.create_table("t")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--follow", "primary"), "--follow: server address"),
        (("--follow", ""), "--follow: it is empty"),
        (("--follow", "unix:a", "--peers", "unix:b"), "both --follow and --peers"),
        (("--follow", "unix:a", "--max-lag", "soon"), "--max-lag"),
        (("--follow", "unix:a", "--follow-token-file", "missing"), "--follow-token-file"),
    ],
)
def test_a_wrong_flag_is_named(bin_dir, flags, cause):
    error = failed_start(bin_dir, *flags)
    assert (error.returncode, cause in error.log) == (2, True), error.log
