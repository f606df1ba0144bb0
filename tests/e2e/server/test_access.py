"""A server with default flags lets in its own user and root, and its clients give nothing away."""

import copy
import fcntl
import multiprocessing
import os
import pickle
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import pytest
import wire
from cli_process import Cli
from deployed_server import mode_of
from guarded_server import ROOT, SECRET, GuardedServer
from impostor import GrpcImpostor, SocketImpostor
from server_process import PATIENCE_SECONDS, ServerProcess, failed_start
from waiting import wait_until
from wire_grpc import Connection, refused
from wire_metrics import get
from wire_socket import LENGTH, Socket

import hashery
from hashery._protocol import message

OWNER, STRANGER, TEAM = 61001, 61002, 61003
each_kind = pytest.mark.parametrize(
    "listen", ["127.0.0.1:0", "unix:{}/socket"], ids=["tcp", "unix"]
)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


@pytest.fixture
def folder():
    """Open to all, as /tmp is, and short enough for a socket."""
    with tempfile.TemporaryDirectory(prefix="hashery-") as path:
        Path(path).chmod(0o1777)
        yield Path(path)


@pytest.fixture(scope="module")
def programs(bin_dir):
    """Copies that any user can run, wherever the build is."""
    with tempfile.TemporaryDirectory(prefix="hashery-") as path:
        Path(path).chmod(0o755)
        for name in ("hashery", "hasheryd"):
            shutil.copy(bin_dir / name, path)
        yield Path(path)


def as_user(user, *groups):
    return {"user": user, "group": user, "extra_groups": groups, "cwd": "/", "env": {}}


def list_as(user, programs, address, *groups):
    command = [programs / "hashery", "ls", "--server", address]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, **as_user(user, *groups)
    )


def start_as_owner(stack, programs, folder, listen, *flags):
    """Returns the address."""
    command = [programs / "hasheryd", "--device=cpu", f"--data-dir={folder}/data", *flags]
    command.append(f"--listen={listen.format(folder)}")
    server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **as_user(OWNER, TEAM))
    stack.enter_context(server)
    stack.callback(server.terminate)
    return server.stdout.readline().removeprefix("listening on ").strip()


def token_file(server):
    return Path(re.findall(r'can read "(.*)"', server.log)[-1])


def run_python(code, **environment):
    """With no variables but these."""
    path = str(Path(hashery.__file__).parents[1])
    command = [sys.executable, "-c", f"import sys; sys.path.insert(0, {path!r}); {code}"]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, env=environment
    )


@each_kind
def test_a_call_needs_the_token_from_a_private_file_and_probes_do_not(bin_dir, folder, listen):
    flags = ("--metrics-listen", "127.0.0.1:0")
    with ServerProcess(bin_dir, *flags, listen=[listen.format(folder)]) as server:
        file = token_file(server)
        token = file.read_text().strip()
        assert mode_of(file) == 0o600
        # These come from the server's own user, as they would through that user's proxy.
        for wrong in ("", "0" * len(token), token[:-1]):
            with (
                Connection(server.address, token=wrong) as caller,
                refused("UNAUTHENTICATED", "hashery token show"),
            ):
                caller.run("list_sessions")
        with Connection(server.address, token=token) as caller:
            assert not caller.run("list_sessions").sessions
        with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
            assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", 60) == b"\x08\x01"
        assert get(server.metrics_address, "/metrics").status == 200
        assert server.stop() == 0
        assert token not in server.log
        assert not file.exists()


def test_the_command_line_shows_the_token_for_other_programs(cli, offline, cpu_server):
    token = token_file(cpu_server).read_text()
    assert cli.run("token", "show").stdout == token
    assert cli.json("token", "show") == {"token": token.strip()}
    assert "none runs there" in offline.error("token", "show")
    assert "one address" in cli.error("token", "show", "--server", "unix:a,unix:b")


def test_insecure_lets_anyone_in(bin_dir):
    with (
        ServerProcess(bin_dir, "--insecure") as server,
        Connection(server.address, token="") as caller,
    ):
        assert not caller.run("list_sessions").sessions


@pytest.mark.parametrize(
    ("listen", "called"),
    [
        ("127.0.0.1:0", "127.0.0.1:{port}"),
        ("127.0.0.1:0", "0.0.0.0:{port}"),
        ("127.0.0.1:0", "[::ffff:127.0.0.1]:{port}"),
        ("localhost:0", "localhost:{port}"),
        ("unix:{}/socket", "unix:{folder}/link"),
    ],
)
def test_the_owner_needs_no_set_up_in_an_empty_environment(bin_dir, folder, listen, called):
    (folder / "link").symlink_to("socket")
    with ServerProcess(bin_dir, listen=[listen.format(folder)]) as server:
        address = called.format(port=server.address.rpartition(":")[2], folder=folder)
        done = run_python(f"import hashery; hashery.connect({address!r}).create_table('made')")
        assert done.returncode == 0, done.stderr
        command = [bin_dir / "hashery", "ls", "--server", address]
        assert "made" in subprocess.check_output(command, env={}, text=True)


def test_a_socket_in_a_deep_folder_is_reached_by_its_short_name(bin_dir, folder, monkeypatch):
    deep = folder / ("deep" * 30)
    deep.mkdir()
    (folder / "link").symlink_to(deep)
    monkeypatch.chdir(deep)
    with ServerProcess(bin_dir, listen=[f"unix:{folder}/link/socket"]):
        hashery.connect("unix:socket").create_table("made")
        assert "made" in Cli(bin_dir, "unix:socket", deep).run("ls").stdout


@each_kind
def test_a_token_that_a_cleaner_removes_comes_back(bin_dir, folder, listen):
    with (
        ServerProcess(bin_dir, listen=[listen.format(folder)]) as server,
        hashery.connect(server.address, transport="grpc", retry_time=0) as earlier,
    ):
        removed = token_file(server)
        removed.unlink()
        earlier.create_table("made")
        wait_until(lambda: server.log.count("can read") == 2, "a new file")
        assert mode_of(token_file(server)) == 0o600
        assert "made" in Cli(bin_dir, server.address, folder).run("ls").stdout
        assert len(earlier.list()) == 1
        assert server.stop() == 0
        assert not token_file(server).exists()
        assert removed.parent == folder or not removed.parent.exists()


def test_a_server_that_lost_its_socket_leaves_the_token_of_the_next(bin_dir, folder):
    listen = [f"unix:{folder}/socket"]
    with ServerProcess(bin_dir, listen=listen) as first:
        (folder / "socket").unlink()
        with ServerProcess(bin_dir, listen=listen) as second:
            assert first.stop() == 0
            hashery.connect(second.address).close()
            assert second.log.count("can read") == 1


def test_clients_share_one_descriptor_for_a_token(cpu_server):
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(hashery.connect(cpu_server.address))
        open_files = [Path(os.path.realpath(link)) for link in Path("/proc/self/fd").iterdir()]
        assert open_files.count(token_file(cpu_server).resolve()) == 1


def test_the_local_token_goes_in_place_of_one_for_another_server(cpu_server, cli):
    hashery.connect(cpu_server.address, token="elsewhere").close()
    cli.run("info", env={"HASHERY_TOKEN": "elsewhere"})


def test_tls_alone_keeps_the_local_token_and_checks_the_name_that_was_called(bin_dir, certificates):
    flags = ("--tls-cert", certificates.server.cert, "--tls-key", certificates.server.key)
    with ServerProcess(bin_dir, *flags) as server:
        address = server.address.replace("127.0.0.1", "localhost")
        tls = hashery.Tls(ca=certificates.ca)
        hashery.connect(address, tls=tls).close()
        Cli(bin_dir, address, None).run("ls", "--tls-ca", certificates.ca)
        trust = grpc.ssl_channel_credentials(certificates.ca.read_bytes())
        with Connection(address, token="", tls=trust) as caller, refused("UNAUTHENTICATED"):
            caller.info()


@needs_root
@each_kind
@pytest.mark.parametrize("flags", [[], [f"--group={TEAM}"]], ids=["alone", "group"])
def test_only_the_owner_root_and_a_named_group_get_in(programs, folder, listen, flags):
    with ExitStack() as stack:
        address = start_as_owner(stack, programs, folder, listen, *flags)
        hashery.connect(address, transport="same_host").create_table("private")
        assert "private" in list_as(OWNER, programs, address).stdout
        assert "private" in list_as(0, programs, address).stdout
        assert list_as(STRANGER, programs, address).returncode == 1
        # The owner's primary group may open a socket file, and still has no token.
        assert list_as(STRANGER, programs, address, OWNER).returncode == 1
        assert list_as(STRANGER, programs, address, TEAM).returncode == (0 if flags else 1)


def test_an_unknown_group_stops_the_start(bin_dir):
    error = failed_start(bin_dir, "--group", "no-such-group")
    assert (error.returncode, "--group" in error.log) == (2, True)


@needs_root
def test_a_token_that_another_user_left_is_not_used(bin_dir, cli):
    with GuardedServer(bin_dir, []) as guarded, ExitStack() as stack:
        address = guarded.process.address
        network = Path("/proc/self/ns/net").stat().st_ino
        prefix = f"hashery-token-{network}-{address.rpartition(':')[2]}-127.0.0.1-"
        planted = stack.enter_context(tempfile.TemporaryDirectory(prefix=prefix, dir="/tmp"))
        file = stack.enter_context(Path(planted, "token").open("w"))
        print("a" * 64, file=file, flush=True)
        fcntl.flock(file, fcntl.LOCK_EX)
        assert wire.local_token(address) == "a" * 64
        os.fchown(file.fileno(), STRANGER, STRANGER)
        assert wire.local_token(address) is None
        cli.run("ls", "--server", address, env={"HASHERY_TOKEN": ROOT})


@needs_root
def test_a_token_file_that_another_user_made_first_is_never_written(programs, folder):
    planted = folder / "socket.token"
    planted.touch()
    planted.chmod(0o666)
    os.chown(planted, STRANGER, STRANGER)
    command = [programs / "hasheryd", f"--listen=unix:{folder}/socket", f"--data-dir={folder}/data"]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, **as_user(OWNER)
    )
    assert (done.returncode, str(planted) in done.stderr) == (1, True)
    assert planted.read_text() == ""


@needs_root
def test_a_socket_that_becomes_another_users_gets_no_more_calls(bin_dir, folder):
    with (
        ServerProcess(bin_dir, listen=[f"unix:{folder}/socket"]) as server,
        hashery.connect(server.address, transport="grpc", retry_time=0) as client,
    ):
        os.chown(folder / "socket", STRANGER, STRANGER)
        with pytest.raises(hashery.UnavailableError):
            client.list()
        assert "only the user" in Cli(bin_dir, server.address, folder).error("ls")


@each_kind
@pytest.mark.parametrize("transport", ["grpc", "auto"])
def test_a_listener_between_two_runs_of_the_server_gets_no_call(bin_dir, folder, listen, transport):
    data = f"--data-dir={folder}/data"
    with ServerProcess(bin_dir, data, listen=[listen.format(folder)]) as first:
        client = hashery.connect(first.address, transport=transport, retry_time=0.3)
        table = client.create_table("kept")
        table.insert([7])
        old_file, old_token = token_file(first), wire.local_token(first.address)
        first.process.kill()
    with GrpcImpostor(first.address) as impostor:
        for call in (lambda: table.insert([8]), lambda: list(table.scan()), table.snapshot):
            with pytest.raises(hashery.UnavailableError):
                call()
        assert impostor.calls == []
    with client, ServerProcess(bin_dir, data, listen=[first.address]) as second:
        assert table.find([7, 8]).rows.tolist() == [0, -1]
        assert old_file == token_file(second) or not old_file.parent.exists()
        with Connection(second.address, token=old_token) as late, refused("UNAUTHENTICATED"):
            late.info()


@pytest.fixture
def ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("no IPv6 loopback")


def test_localhost_is_the_server_on_ipv6_only_if_there_is_none_on_ipv4(bin_dir, folder, ipv6):
    with ServerProcess(bin_dir, listen=["[::1]:0"]) as other:
        address = other.address.replace("[::1]", "localhost")
        hashery.connect(address).create_table("other")
        cli = Cli(bin_dir, address, folder)
        assert "other" in cli.run("ls").stdout
        with ServerProcess(bin_dir, listen=[address]):
            hashery.connect(address).create_table("usual")
            assert "usual" in cli.run("ls").stdout
            assert [each.name for each in hashery.connect(other.address).list()] == ["other"]


def test_a_listener_at_another_address_of_localhost_gets_no_call(cpu_server, cli, ipv6):
    port = cpu_server.address.rpartition(":")[2]
    with GrpcImpostor(f"[::1]:{port}") as impostor:
        hashery.connect(f"localhost:{port}").close()
        cli.run("ls", "--server", f"localhost:{port}")
        assert impostor.calls == []
    assert wire.local_token(f"[::1]:{port}") is None


def test_a_shard_that_starts_after_its_client_is_found(bin_dir, cpu_server, folder, name):
    late = f"unix:{folder}/socket"
    with (
        hashery.connect([cpu_server.address, late]) as client,
        ServerProcess(bin_dir, listen=[late]),
    ):
        client.create_table(name).insert(range(100))
        assert len(client.shards[1].list()) == 1
        client.delete(name)


WRONG_PROOF = message("SameHostReply", proof=bytes(32)).SerializeToString()


@pytest.mark.parametrize(
    "answer",
    [b"", LENGTH.pack(len(WRONG_PROOF)) + WRONG_PROOF, LENGTH.pack(2**31 - 1)],
    ids=["silent", "wrong", "endless"],
)
def test_another_listener_at_the_same_host_socket_gets_no_secret(bin_dir, folder, answer):
    path = folder / "channel"
    with (
        ServerProcess(bin_dir, "--same-host-socket", path) as server,
        Connection(server.address) as connection,
    ):
        offer = connection.info().same_host
        path.unlink()
        with SocketImpostor(path, answer) as impostor:
            with hashery.connect(server.address) as client:
                assert (client.transport, client.list()) == ("grpc", [])
            assert Cli(bin_dir, server.address, folder).json("info")["transport"] == "grpc"
        assert impostor.received
        for secret in (offer.key, offer.proof, wire.local_token(server.address).encode()):
            assert secret not in impostor.received


def test_a_challenge_is_answered_only_for_someone_with_a_key(connection):
    with Socket(connection.info().same_host, hello=False) as raw, refused("UNAUTHENTICATED"):
        raw.ask(challenge={"nonce": bytes(16), "signature": bytes(32)})


def test_a_proof_that_was_passed_on_from_another_network_fails(cpu_server, monkeypatch):
    monkeypatch.setattr("hashery._transport.socket_pool.network_namespace", lambda: "1")
    with pytest.raises(hashery.FailedPreconditionError, match="is not the server"):
        hashery.connect(cpu_server.address, transport="same_host")


@pytest.fixture(scope="module")
def guarded_table(bin_dir):
    with (
        GuardedServer(bin_dir, []) as guarded,
        hashery.connect(guarded.process.address, token=ROOT) as client,
    ):
        table = client.create_table("guarded")
        table.insert([5])
        yield table


def test_a_pickle_has_no_token_and_another_process_uses_its_own(guarded_table, tmp_path):
    pickled = pickle.dumps(guarded_table)
    assert SECRET.encode() not in pickled
    assert len(pickle.loads(pickled)) == len(copy.deepcopy(guarded_table)) == 1
    (tmp_path / "file").write_bytes(pickled)
    load = f"import pickle; print(len(pickle.load(open({str(tmp_path / 'file')!r}, 'rb'))))"
    assert "UnauthenticatedError" in run_python(load).stderr
    assert run_python(load, HASHERY_TOKEN=ROOT).stdout == "1\n"


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_a_worker_process_gets_the_token(guarded_table, start):
    with ProcessPoolExecutor(1, multiprocessing.get_context(start)) as pool:
        assert pool.submit(len, guarded_table).result(PATIENCE_SECONDS) == 1


def test_a_worker_calls_no_other_listener_once_the_server_has_gone(bin_dir):
    with ServerProcess(bin_dir) as server:
        table = hashery.connect(server.address, retry_time=0).create_table("t")
    with (
        GrpcImpostor(server.address) as impostor,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        with pytest.raises(hashery.UnavailableError):
            pool.submit(len, table).result(PATIENCE_SECONDS)
        assert impostor.calls == []


def test_a_checkpoint_has_no_token(guarded_table, tmp_path):
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(1, 1)
    model.table = guarded_table
    torch.save(model, tmp_path / "model.pt")
    assert SECRET.encode() not in (tmp_path / "model.pt").read_bytes()


def test_backups_and_the_servers_files_are_private(cpu_deployment, bin_dir, tmp_path):
    cpu_deployment.client.create_table("t").insert([1])
    cpu_deployment.client.table("t").snapshot()
    cli = Cli(bin_dir, cpu_deployment.address, tmp_path)
    before = os.umask(0o022)
    try:
        for older in ("python-again", "cli-again"):
            (tmp_path / older).write_text("an older backup, which all may read")
        for ending in ("", "-again"):
            cpu_deployment.client.backup("t", tmp_path / f"python{ending}")
            cli.run("backup", "t", "-o", f"cli{ending}")
        with (tmp_path / "redirected").open("wb") as file:
            assert cli.start("backup", "t", "-o", "-", stdout=file).wait(PATIENCE_SECONDS) == 0
    finally:
        os.umask(before)
    assert [mode_of(path) for path in tmp_path.iterdir()] == [0o600] * 5
    assert {mode_of(path) for path in cpu_deployment.data_dir.rglob("*")} == {0o600, 0o700}
