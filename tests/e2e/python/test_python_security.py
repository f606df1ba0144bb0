"""The Python client's TLS, client certificates and tokens."""

import os
import pickle
import socket
import subprocess
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from certificates import SERVER_NAME
from deployment import each_transport
from server_process import PATIENCE_SECONDS, ServerProcess
from test_python_processes import fork
from waiting import attempts

import hashery
from hashery import Tls
from hashery._protocol import message
from hashery._transport import grpc_process

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:os.fork")

ADMIN, READER = "secret-of-admin", "secret-of-reader"
TOKENS = f"{ADMIN} admin *\n{READER} read test-*\n"


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for variable in list(os.environ):
        if variable.startswith(("HASHERY_TOKEN", "HASHERY_TLS")) or "proxy" in variable.lower():
            monkeypatch.delenv(variable)


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    path = tmp_path_factory.mktemp("tokens") / "tokens"
    path.write_text(TOKENS)
    return path


@pytest.fixture(scope="module")
def mutual(certificates):
    return Tls(ca=certificates.ca, cert=certificates.client.cert, key=certificates.client.key)


def tls_flags(certificates):
    return "--tls-cert", certificates.server.cert, "--tls-key", certificates.server.key


@pytest.fixture(scope="module")
def tls_server(bin_dir, certificates):
    with ServerProcess(bin_dir, *tls_flags(certificates)) as server:
        yield server


@pytest.fixture(scope="module")
def token_server(bin_dir, tokens):
    with ServerProcess(bin_dir, "--tokens", tokens) as server:
        yield server


@pytest.fixture(scope="module")
def strict_server(bin_dir, certificates, tokens):
    """It wants a certificate and a token, and makes a client split its calls."""
    flags = ("--tls-client-ca", certificates.ca, "--tokens", tokens, "--max-message-size", "64KiB")
    with ServerProcess(bin_dir, *tls_flags(certificates), *flags) as server:
        yield server


def connect(address, **options):
    return hashery.connect(address, timeout=PATIENCE_SECONDS, **options)


def refusal(kind, address, **options):
    """The error's message. Neither it nor its causes may show a secret."""
    with pytest.raises(kind) as raised:
        connect(address, **options)
    shown = "".join(traceback.format_exception(raised.value))
    assert "secret" not in shown
    return str(raised.value)


def take_every_path(client, name, folder):
    table, keys = client.create_table(name, durability="none"), np.arange(30_000)
    table.insert(keys, allow_split=True)
    assert table.find(keys).found.all()
    assert sum(map(len, table.scan(page_rows=1000))) == len(keys)
    with client.pipeline() as pipeline:
        pipeline.submit(table.erase, [0])
    table.backup(folder / name)
    assert client.restore(f"{name}.copy", folder / name).size == len(keys) - 1


@each_transport
def test_every_path_has_the_certificate_and_the_token(
    strict_server, mutual, transport, name, tmp_path
):
    with connect(strict_server.address, token=ADMIN, tls=mutual, transport=transport) as client:
        take_every_path(client, name, tmp_path)
        assert client.transport == transport
        assert ADMIN not in repr([client, client.table(name), client.pipeline()])


@each_transport
def test_a_forked_child_has_them_too_and_its_helper_does_not_show_them(
    strict_server, mutual, transport, name, tmp_path
):
    def work():
        take_every_path(client, name, tmp_path)
        assert client.transport == transport
        for shown in ("cmdline", "environ"):
            helper = Path(f"/proc/{grpc_process._PROCESS._process.pid}")
            assert ADMIN.encode() not in (helper / shown).read_bytes()

    with connect(strict_server.address, token=ADMIN, tls=mutual, transport=transport) as client:
        fork(work)()


def test_a_pickle_has_the_token_but_not_the_key(strict_server, mutual, name, monkeypatch):
    monkeypatch.chdir(mutual.ca.parent)
    relative = Tls(ca=mutual.ca.name, cert=mutual.cert.name, key=mutual.key.name)
    with connect(strict_server.address, token=ADMIN, tls=relative) as client:
        pickled = pickle.dumps(client.create_table(name))
    monkeypatch.chdir("/")
    monkeypatch.setenv("HASHERY_TOKEN", READER)
    assert pickle.loads(pickled).insert([5]).rows.tolist() == [0]
    assert b"PRIVATE KEY" not in pickled


def test_the_environment_gives_what_the_arguments_leave_out(
    strict_server, cpu_server, mutual, monkeypatch
):
    monkeypatch.setenv("HASHERY_TOKEN", f"{ADMIN}\n")
    monkeypatch.setenv("HASHERY_TLS_CA", str(mutual.ca))
    monkeypatch.setenv("HASHERY_TLS_CLIENT_CERT", str(mutual.cert))
    monkeypatch.setenv("HASHERY_TLS_CLIENT_KEY", str(mutual.key))
    connect(strict_server.address).close()
    assert "HASHERY_TOKEN" in refusal(hashery.UnauthenticatedError, strict_server.address, token="")
    connect(cpu_server.address, tls=False).close()
    monkeypatch.setenv("HASHERY_TLS", "0")
    connect(cpu_server.address).close()
    monkeypatch.setenv("HASHERY_TLS", "maybe")
    assert "expected 1 or 0" in refusal(hashery.InvalidArgumentError, cpu_server.address)


def test_without_a_ca_the_systems_authorities_count(tls_server, certificates, monkeypatch):
    assert "hashery.Tls" in refusal(hashery.UnavailableError, tls_server.address, tls=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates.ca))
    monkeypatch.delenv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", raising=False)
    connect(tls_server.address, tls=True).close()
    monkeypatch.setenv("HASHERY_TLS", "1")
    connect(tls_server.address).close()


def test_the_servers_certificate_must_have_the_name_given(tls_server, certificates):
    connect(tls_server.address, tls=Tls(ca=certificates.ca, server_name=SERVER_NAME)).close()
    other = Tls(ca=certificates.ca, server_name="other.test")
    assert "server_name" in refusal(hashery.UnavailableError, tls_server.address, tls=other)


def test_a_mismatch_of_tls_says_what_to_do(cpu_server, tls_server, strict_server, certificates):
    trusting = Tls(ca=certificates.ca)
    assert "pass tls=True" in refusal(hashery.UnavailableError, tls_server.address)
    plain = refusal(hashery.UnavailableError, cpu_server.address, tls=trusting)
    assert "does not use TLS" in plain or "check that it uses TLS" in plain
    assert "cert and key" in refusal(hashery.UnavailableError, strict_server.address, tls=trusting)


def test_a_unix_socket_stays_plain(cpu_deployment):
    with cpu_deployment.connect(tls=True, token=ADMIN) as client:
        assert client.list() == []


def test_wrong_settings_are_named_and_not_shown(cpu_server, mutual, certificates, tmp_path):
    locked = tmp_path / "locked.key"
    command = ["openssl", "pkey", "-in", mutual.key, "-aes128", "-passout", "pass:word"]
    subprocess.run([*command, "-out", locked], check=True)
    for options, cause in (
        ({"token": "secret with spaces"}, "token: expected"),
        ({"token": b"secret"}, "token: expected"),
        ({"tls": "secret"}, "expected True, False or a hashery.Tls"),
        ({"tls": Tls(ca=tmp_path / "absent")}, "tls ca: cannot read"),
        ({"tls": Tls(ca=mutual.key)}, "holds no PEM certificate"),
        ({"tls": Tls(cert=mutual.cert, key=certificates.server.key)}, "certificate and its key"),
        ({"tls": Tls(cert=mutual.cert, key=locked)}, "has a password"),
    ):
        assert cause in refusal(hashery.InvalidArgumentError, cpu_server.address, **options)
    with pytest.raises(hashery.InvalidArgumentError, match="both or neither"):
        Tls(cert=mutual.cert)
    for content in (mutual.key.read_text(), mutual.key.read_bytes()):
        with pytest.raises(hashery.InvalidArgumentError, match=r"^tls key: expected the path"):
            Tls(cert=mutual.cert, key=content)


def test_a_token_goes_unencrypted_only_to_loopback_unless_the_user_insists(token_server):
    connect(token_server.address, token=ADMIN).close()
    # On Linux this reaches the same server, though it is not a loopback address.
    address = token_server.address.replace("127.0.0.1", "0.0.0.0")
    assert "insecure=True" in refusal(hashery.InvalidArgumentError, address, token=ADMIN)
    connect(address, token=ADMIN, insecure=True).close()


def test_a_wrong_token_is_not_tried_again(token_server):
    options = {"token": "secret-of-nobody", "retry_time": float("inf")}
    assert "--tokens" in refusal(hashery.UnauthenticatedError, token_server.address, **options)


@each_transport
def test_a_weak_token_is_denied(token_server, transport, name):
    with connect(token_server.address, token=ADMIN) as admin:
        admin.create_table(name).insert([1])
    with connect(token_server.address, token=READER, transport=transport) as client:
        table = client.table(name)
        with pytest.raises(hashery.PermissionDeniedError, match="use a token that"):
            table.insert([2])
        with pytest.raises(hashery.PermissionDeniedError), client.pipeline() as pipeline:
            pipeline.submit(table.erase, [1])
        assert table.find([1, 2]).found.tolist() == [True, False]


@pytest.mark.parametrize("proof", [b"", bytes(16)], ids=["none", "wrong"])
def test_another_listener_at_the_channels_name_gets_no_token_and_no_call(bin_dir, tokens, proof):
    def pose_as_server():
        with listener.accept()[0] as peer, peer.makefile("rb") as incoming:
            hello = incoming.read(int.from_bytes(incoming.read(4), "little"))
            reply = message("SameHostReply", proof=proof).SerializeToString()
            peer.sendall(len(reply).to_bytes(4, "little") + reply)
            return hello, incoming.read(1)

    with (
        tempfile.TemporaryDirectory(prefix="hashery-") as folder,
        ServerProcess(bin_dir, "--tokens", tokens, "--same-host-socket", f"{folder}/s") as server,
        socket.socket(socket.AF_UNIX) as listener,
        ThreadPoolExecutor(1) as pool,
    ):
        Path(folder, "s").unlink()
        listener.bind(f"{folder}/s")
        listener.listen()
        listener.settimeout(PATIENCE_SECONDS)
        heard = pool.submit(pose_as_server)
        with connect(server.address, token=ADMIN) as client:
            assert (client.transport, client.list()) == ("grpc", [])
        hello, later = heard.result()
        assert hello
        assert (ADMIN.encode() in hello, later) == (False, b"")


def test_revoking_a_token_reaches_a_connected_client(bin_dir, tmp_path):
    (tokens := tmp_path / "tokens").write_text(TOKENS)
    with (
        ServerProcess(bin_dir, "--tokens", tokens) as server,
        connect(server.address, token=ADMIN, transport="same_host") as client,
    ):
        table, pipeline = client.create_table("table"), client.pipeline()
        tokens.write_text(f"{READER} read *\n")
        for _ in attempts("the token to be revoked"):
            if error := pipeline.submit(table.find, [1]).exception():
                break
        assert isinstance(error, hashery.UnauthenticatedError)
        for call in (lambda: table.find([1]), lambda: next(table.scan()), table.snapshot):
            with pytest.raises(hashery.UnauthenticatedError):
                call()


@pytest.mark.parametrize("listen", [None, "127.0.0.1:0"])
def test_a_local_server_ignores_the_environments_settings(bin_dir, tokens, monkeypatch, listen):
    monkeypatch.setenv("HASHERY_TOKEN", "not a token")
    monkeypatch.setenv("HASHERY_TOKENS", str(tokens))
    monkeypatch.setenv("HASHERY_TLS", "1")
    for variable in ("CA", "CERT", "KEY", "CLIENT_CA", "CLIENT_CERT", "CLIENT_KEY"):
        monkeypatch.setenv(f"HASHERY_TLS_{variable}", str(tokens))
    with hashery.local(device="cpu", hasheryd=bin_dir / "hasheryd", listen=listen) as client:
        assert pickle.loads(pickle.dumps(client)).list() == client.list() == []
