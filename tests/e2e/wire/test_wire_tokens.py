"""The token file: its form, reloading it, and its memory quotas."""

import contextlib
import queue
import signal

import numpy as np
import pytest
from every_call import (
    KEYS,
    OPENINGS,
    OPERATIONS,
    TABLE,
    call_for,
    create_sessions,
    prepare_request,
    ways,
)
from guarded_server import ROOT, SECRET, GuardedServer
from server_process import PATIENCE_SECONDS, ServerProcess, failed_start
from waiting import wait_until
from wire import array, tensor
from wire_grpc import (
    KIB,
    MIB,
    Connection,
    RefusedError,
    drained,
    grid_spec,
    refused,
    table_spec,
)

from hashery._protocol import message

OLD, NEW, DEMOTED, SMALL = (f"{word}-{SECRET}" for word in ("old", "new", "demoted", "small"))
QUOTA = 16 * MIB
QUOTA_LINE = f"{SMALL} admin small-* memory=16MiB"


def is_known(connection):
    with contextlib.suppress(RefusedError):
        return bool(connection.info())
    return False


def blocks(capacity=0, **options):
    return table_spec({"block": ("uint8", 4 * KIB)}, capacity=capacity, **options)


def over_quota():
    return refused("RESOURCE_EXHAUSTED", "quota|memory=")


@pytest.mark.parametrize(
    "line",
    [
        SECRET,
        f"{SECRET} read",
        f"{SECRET} owner *",
        f"read * {SECRET}",
        f"token {SECRET} *",
        f"token read * {SECRET}",
        f"token read {SECRET}*a",
        f"token read {SECRET}/*",
        f"token read * memory={SECRET}",
        f"{SECRET} read **",
        f"{SECRET} read * memory=",
        f"{SECRET} read * memory=-1",
        f"{SECRET} read * memory=1GiB more",
        f"{SECRET}\N{LATIN SMALL LETTER E WITH ACUTE} read *",
        f"{SECRET}\0 read *",
    ],
    ids=ascii,
)
def test_a_bad_line_is_named_by_its_number_and_never_by_its_text(bin_dir, tmp_path, line):
    path = tmp_path / "tokens"
    path.write_text(f"# A comment\n\n{ROOT} admin *\n{line}\n", encoding="utf-8")
    error = failed_start(bin_dir, "--tokens", path)
    assert error.returncode == 2
    assert "--tokens" in error.log
    assert "line 4" in error.log
    assert SECRET not in error.log


@pytest.mark.parametrize("file_name", ["missing", "."])
def test_a_token_file_that_cannot_be_read_stops_the_start(bin_dir, tmp_path, file_name):
    error = failed_start(bin_dir, "--tokens", tmp_path / file_name)
    assert error.returncode == 2
    assert "--tokens" in error.log


def test_a_file_from_any_editor_is_read(bin_dir, tmp_path):
    symbols = "a+b/c=~!$%&'\"\\#"
    path = tmp_path / "tokens"
    path.write_bytes(
        f"\ufeff{ROOT}\tadmin\t*\r\n\r\n \t\r\n  # {OLD} admin *\r\n"
        f"  {SMALL}  admin \t small-*\tmemory=16MiB \r{symbols} read a".encode()
    )
    with ServerProcess(bin_dir, env={"HASHERY_TOKENS": str(path)}) as server:
        for token, known in ((ROOT, True), (SMALL, True), (symbols, True), (OLD, False)):
            with Connection(server.address, token=token) as connection:
                assert is_known(connection) == known
        with Connection(server.address, token=SMALL) as connection, over_quota():
            connection.run("create_session", name="small-a", table=blocks(5000))


def test_a_server_without_tokens_ignores_one(bin_dir):
    with (
        ServerProcess(bin_dir, "--insecure") as server,
        Connection(server.address, token=OLD) as connection,
    ):
        assert connection.info().device == "cpu"


def test_a_reload_reaches_open_streams_and_sockets(bin_dir):
    with GuardedServer(bin_dir, [f"{OLD} admin team-*", f"{DEMOTED} admin team-*"]) as guarded:
        root, old, new = guarded.root, guarded.connect(OLD), guarded.connect(NEW)
        backup = create_sessions(root)
        root.run("create_session", name="team-large", table=blocks(durability="DURABILITY_NONE"))
        root.run("insert", name="team-large", keys=tensor(np.arange(6000)))

        pipeline = guarded.enter_context(old.pipeline())
        pipeline.run("find", **KEYS)
        requests = [
            prepare_request(guarded.socket(OLD), kind)
            for route, kind in ways()
            if route == "socket" and kind not in OPENINGS
        ]
        # Each has a connection of its own, and far more to send than that takes in unread.
        downloads = [
            guarded.connect(OLD).stream("Scan", name="team-large", page_rows=100),
            guarded.connect(OLD).stream("Backup", name="team-large"),
        ]
        for download in downloads:
            next(download)
        pieces = queue.SimpleQueue()
        guarded.callback(pieces.put, None)
        streams = root.info().usage.streams
        pieces.put(message("RestoreRequest", name="team-restored", data=backup[:10]))
        restore = old.stub("Restore").future(iter(pieces.get, None), PATIENCE_SECONDS)
        root.await_usage(streams=streams + 1)
        demoted = guarded.connect(DEMOTED)
        demoted_routes = [demoted, guarded.enter_context(demoted.pipeline())]
        demoted_routes.append(guarded.socket(DEMOTED))
        for route in demoted_routes:
            route.run("insert", name=TABLE, keys=tensor([1]))
        assert not is_known(new)

        guarded.write_tokens([f"{NEW} admin team-* memory=16MiB", f"{DEMOTED} read team-*"])
        wait_until(lambda: is_known(new), "the new token")

        before = [(x.name, x.size, x.capacity) for x in guarded.sessions()]
        requests += [old.info, lambda: guarded.socket(OLD)]
        requests += [lambda x=x: drained(x) for x in downloads]
        requests += [
            lambda x=x: pipeline.run(x, **call_for("pipeline", x).request) for x in OPERATIONS
        ]
        for request in requests:
            with refused("UNAUTHENTICATED"):
                request()
        pieces.put(message("RestoreRequest", data=backup[10:]))
        pieces.put(None)
        assert restore.code().name == "UNAUTHENTICATED"
        for route in demoted_routes:
            with refused("PERMISSION_DENIED"):
                route.run("insert", **KEYS)
            assert array(route.run("find", **KEYS).rows).tolist() == [0, -1]
        # The sessions are over the new quota, which takes nothing away.
        with over_quota():
            new.run("reserve", name=TABLE, capacity=100_000)
        assert array(new.run("find", name="team-large", keys=tensor([5999])).rows) == [5999]
        assert [(x.name, x.size, x.capacity) for x in guarded.sessions()] == before


def test_a_bad_file_is_ignored_on_reload_until_it_is_mended(bin_dir):
    with GuardedServer(bin_dir, [f"{OLD} read *"]) as guarded:
        old, new = guarded.connect(OLD), guarded.connect(NEW)
        guarded.write_tokens([f"{NEW} read *", f"{NEW} {SECRET} *"])
        wait_until(lambda: is_known(old) and "line 3" in guarded.process.log, "the complaint")
        assert (is_known(old), is_known(new)) == (True, False)
        # In place this time, and with no token left: that locks everybody out, and nobody in.
        guarded.token_file.write_text("# Nobody\n")
        wait_until(lambda: not is_known(old), "the revocation")
        assert not is_known(guarded.connect(None))


@pytest.fixture(scope="module")
def quota_server(bin_dir):
    with GuardedServer(bin_dir, [QUOTA_LINE]) as server:
        yield server


@pytest.fixture
def root(quota_server):
    """A quota holds whoever writes, so the tests use a token that has none."""
    yield quota_server.root
    quota_server.delete_sessions()


def memory_under_quota(root):
    sessions = root.run("list_sessions").sessions
    return sum(x.memory_bytes for x in sessions if x.name.startswith("small-"))


def test_sessions_grow_only_until_together_they_reach_the_quota(root):
    unlogged = {"durability": "DURABILITY_NONE"}
    root.run("create_session", name="small-a", table=blocks(2000, **unlogged))
    root.run("create_session", name="small-grid", grid=grid_spec(**unlogged))
    for name in ("small-b", "free"):
        root.run("create_session", name=name, table=blocks(**unlogged))
    keys = tensor(np.arange(2500))
    points = tensor(np.outer(np.arange(200_000), [1, 0, 0]), "float32")
    for kind, request in (
        ("insert", {"name": "small-b", "keys": keys}),
        ("reserve", {"name": "small-b", "capacity": 2500}),
        (
            "import_rows",
            {"name": "small-b", "batch": {"rows": tensor([2500]), "keys": tensor([1])}},
        ),
        ("insert_points", {"name": "small-grid", "points": points}),
        ("create_session", {"name": "small-c", "table": blocks(2500)}),
    ):
        with over_quota() as raised:
            root.run(kind, **request)
        assert SECRET not in str(raised.value)
        assert memory_under_quota(root) <= QUOTA
    assert [x.size for x in root.run("list_sessions").sessions] == [0] * 4
    root.run("insert", name="free", keys=tensor(np.arange(5000)))
    root.run("delete_session", name="small-a")
    assert array(root.run("insert", name="small-b", keys=keys).inserted).all()


def test_a_session_takes_its_memory_along_when_renamed_or_restored(root):
    for name in ("small-a", "free"):
        root.run("create_session", name=name, table=blocks(2500, durability="DURABILITY_NONE"))
    backup = root.backup("free")
    with over_quota():
        root.run("rename_session", name="free", new_name="small-b")
    with over_quota():
        root.restore("small-b", backup)
    assert [x.name for x in root.run("list_sessions").sessions] == ["free", "small-a"]

    root.run("rename_session", name="small-a", new_name="small-b")
    root.run("rename_session", name="free", new_name="small-b", replace=True)
    with over_quota():
        root.run("reserve", name="small-b", capacity=5000)
    root.run("rename_session", name="small-b", new_name="free")
    root.run("reserve", name="free", capacity=5000)
    root.restore("small-a", backup)
    assert QUOTA // 2 < memory_under_quota(root) <= QUOTA


def test_sessions_that_grow_at_once_do_not_pass_the_quota(root):
    names = [f"small-{number}" for number in range(6)]
    for name in names:
        root.run("create_session", name=name, table=blocks(durability="DURABILITY_NONE"))
    calls = [root.start("reserve", name=name, capacity=2200) for name in names]
    assert sorted(call.code().name for call in calls) == ["OK"] + ["RESOURCE_EXHAUSTED"] * 5
    assert memory_under_quota(root) <= QUOTA


def test_quotas_and_a_tokens_request_ids_hold_after_a_restart(cpu_deployment):
    path = cpu_deployment.folder / "tokens"
    path.write_text(QUOTA_LINE)
    write = {"name": "small-a", "keys": tensor([1]), "request_id": {"client": 7, "sequence": 1}}
    cpu_deployment.restart(signal.SIGKILL, "--tokens", path)
    with Connection(cpu_deployment.address, token=SMALL) as connection:
        connection.run("create_session", name="small-a", table=blocks(2500))
        connection.run("insert", **write)
    path.write_text(f"{ROOT} admin *\n{QUOTA_LINE}")
    cpu_deployment.restart(signal.SIGKILL, "--tokens", path)
    for token, is_repeat in ((SMALL, True), (ROOT, False)):
        with Connection(cpu_deployment.address, token=token) as connection:
            assert array(connection.run("insert", **write).inserted) == [is_repeat]
            with over_quota():
                connection.run("create_session", name="small-b", table=blocks(2500))
    stored = b"".join(cpu_deployment.bytes_of("small-a").values())
    assert SECRET.encode() not in stored


def test_clearing_a_shrunk_table_does_not_take_it_past_the_quota(root):
    names = [f"small-{number}" for number in range(5)]
    for name in names:
        root.run("create_session", name=name, table=table_spec(capacity=200_000))
        root.run("shrink", name=name)
    for name in names:
        root.run("clear_session", name=name)
    assert QUOTA // 4 < memory_under_quota(root) <= QUOTA


def test_a_scan_ends_when_its_session_is_renamed_out_of_reach(bin_dir):
    with GuardedServer(bin_dir, [f"{OLD} read team-*"]) as guarded:
        guarded.root.run("create_session", name="team-a", table=table_spec())
        guarded.root.run("insert", name="team-a", keys=tensor([1, 2]))
        reader = guarded.socket(OLD)
        assert array(reader.ask(scan={"name": "team-a", "page_rows": 1}).rows.rows) == [0]
        guarded.root.run("rename_session", name="team-a", new_name="private")
        with refused("PERMISSION_DENIED"):
            reader.ask(next_page={})


@pytest.mark.parametrize("flag", ["--tokens", "--tls-cert", "--tls-key", "--tls-client-ca"])
def test_an_empty_setting_does_not_turn_a_guard_off(bin_dir, flag):
    variable = "HASHERY" + flag[1:].replace("-", "_").upper()
    for error in (failed_start(bin_dir, flag, ""), failed_start(bin_dir, env={variable: ""})):
        assert error.returncode == 2
        assert f"{flag}: it or {variable} is empty" in error.log
