"""Who can reach a server: TLS, addresses beyond loopback, and the modes of its files."""

import os
import stat
import tempfile
from pathlib import Path

import grpc
import pytest
from every_call import TABLE, create_sessions
from guarded_server import ROOT
from server_process import ServerProcess, failed_start
from wire_grpc import Connection, refused
from wire_socket import Socket

from hashery._protocol import message

EVERY_INTERFACE = "0.0.0.0:0"


@pytest.fixture
def folder():
    # pytest's own folders can be longer than a socket's path may be.
    with tempfile.TemporaryDirectory(prefix="hashery-") as path:
        yield Path(path)


@pytest.fixture
def flags(certificates, folder):
    """The flags for some of the words tls, mutual, tokens and insecure."""
    (folder / "tokens").write_text(f"{ROOT} admin *")
    known = {
        "tls": ["--tls-cert", certificates.server.cert, "--tls-key", certificates.server.key],
        "mutual": ["--tls-client-ca", certificates.ca],
        "tokens": ["--tokens", folder / "tokens"],
        "insecure": ["--insecure"],
    }
    return lambda words: [flag for word in words.split() for flag in known[word]]


def trusting(authority, pair=None):
    own = (pair.key.read_bytes(), pair.cert.read_bytes()) if pair else ()
    return grpc.ssl_channel_credentials(authority.ca.read_bytes(), *own)


def info_of(address, **options):
    with Connection(address, **options) as connection:
        return connection.info()


def test_tls_covers_every_tcp_address_and_no_unix_socket(
    bin_dir, flags, certificates, strangers, folder
):
    listen = ["127.0.0.1:0", "127.0.0.1:0", f"unix:{folder}/socket"]
    with ServerProcess(bin_dir, *flags("tls"), listen=listen) as server:
        *ports, unix = server.addresses
        for address in ports:
            for tls in (None, trusting(strangers)):
                with refused("UNAVAILABLE"):
                    info_of(address, tls=tls)
            assert info_of(address, tls=trusting(certificates)).device == "cpu"
        with Socket(info_of(unix).same_host) as channel:
            assert channel.run("get_server_info").device == "cpu"
        assert server.stop() == 0


def test_mutual_tls_needs_a_certificate_from_the_authority(bin_dir, flags, certificates, strangers):
    with ServerProcess(bin_dir, *flags("tls mutual")) as server:
        for tls in (None, trusting(certificates), trusting(certificates, strangers.client)):
            with refused("UNAVAILABLE"):
                info_of(server.address, tls=tls)
        with Connection(
            server.address, tls=trusting(certificates, certificates.client)
        ) as connection:
            connection.restore("copy", create_sessions(connection))
            (copy,), (original,) = connection.scan(name="copy"), connection.scan(name=TABLE)
            assert copy.keys == original.keys


def test_a_certificate_does_not_stand_in_for_a_token(bin_dir, flags, certificates):
    with ServerProcess(bin_dir, *flags("tls mutual tokens")) as server:
        with refused("UNAUTHENTICATED"):
            info_of(server.address, tls=trusting(certificates, certificates.client))
        with refused("UNAVAILABLE"):
            info_of(server.address, tls=trusting(certificates), token=ROOT)
        assert (
            info_of(
                server.address, tls=trusting(certificates, certificates.client), token=ROOT
            ).device
            == "cpu"
        )


@pytest.mark.parametrize("fault", ["missing", "empty", "text", "other kind"])
@pytest.mark.parametrize("flag", ["--tls-cert", "--tls-key", "--tls-client-ca"])
def test_a_bad_tls_file_is_named_by_its_flag(bin_dir, flags, certificates, folder, flag, fault):
    other_kind = certificates.server.cert if flag == "--tls-key" else certificates.server.key
    contents = {"empty": "", "text": "hello\n", "other kind": other_kind.read_text()}
    if fault in contents:
        (folder / "file").write_text(contents[fault])
    words = flags("tls mutual")
    words[words.index(flag) + 1] = folder / "file"
    error = failed_start(bin_dir, *words)
    assert error.returncode == 2
    assert flag in error.log
    assert certificates.server.key.read_text().splitlines()[1] not in error.log


def test_tls_flags_that_do_not_fit_together_are_refused(bin_dir, certificates):
    for words, named in (
        (
            ["--tls-cert", certificates.server.cert, "--tls-key", certificates.client.key],
            "--tls-key",
        ),
        (["--tls-cert", certificates.server.cert], "--tls-key"),
        (["--tls-key", certificates.server.key], "--tls-cert"),
        (["--tls-client-ca", certificates.ca], "--tls-cert"),
    ):
        error = failed_start(bin_dir, *words)
        assert error.returncode == 2
        assert named in error.log


@pytest.mark.parametrize("words", ["", "tls", "tokens"])
def test_an_address_beyond_loopback_needs_both_tls_and_authentication(bin_dir, flags, words):
    error = failed_start(bin_dir, *flags(words), listen=["127.0.0.1:0", EVERY_INTERFACE])
    assert error.returncode == 2
    for named in ("0.0.0.0", "--insecure", "--tokens" if words == "tls" else "--tls-cert"):
        assert named in error.log


@pytest.mark.parametrize("words", ["tls tokens", "tls mutual", "insecure tokens"])
def test_a_server_beyond_loopback_still_checks_its_callers(bin_dir, flags, certificates, words):
    has_tls = "tls" in words
    with ServerProcess(bin_dir, *flags(words), listen=[EVERY_INTERFACE]) as server:
        address = server.address.replace("0.0.0.0", "127.0.0.1")
        with refused("UNAVAILABLE" if "mutual" in words else "UNAUTHENTICATED"):
            info_of(address, tls=trusting(certificates) if has_tls else None)
        tls = trusting(certificates, certificates.client) if has_tls else None
        assert info_of(address, tls=tls, token=ROOT).device == "cpu"


def test_files_and_sockets_are_closed_to_others_whatever_the_umask(bin_dir, folder):
    data, sockets = folder / "data", [folder / "grpc", folder / "same-host"]
    words = ["--data-dir", data, "--same-host-socket", sockets[1]]
    umask = os.umask(0)
    try:
        server = ServerProcess(bin_dir, *words, listen=[f"unix:{sockets[0]}"])
    finally:
        os.umask(umask)
    with server, Connection(server.address) as connection:
        connection.restore("copy", create_sessions(connection))
        connection.call("Snapshot", message("SnapshotRequest", name=TABLE))
        assert [path.stat().st_mode & 0o007 for path in sockets] == [0, 0]
        assert server.stop() == 0
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in [data, *data.rglob("*")]}
    assert {".log", ".snapshot"} <= {path.suffix for path in modes}
    assert modes == {path: 0o700 if path.is_dir() else 0o600 for path in modes}
