"""TLS, tokens and `hashery token new`."""

import re

from certificates import SERVER_NAME
from cli_process import Cli
from server_process import ServerProcess


def serving(pair):
    return ["--tls-cert", pair.cert, "--tls-key", pair.key]


def test_a_new_token_needs_no_server_and_is_never_the_same(offline):
    lines = {offline.run("token", "new", "read", "a.*").stdout for _ in range(2)}
    assert len(lines) == 2
    assert all(re.fullmatch(r"[0-9a-f]{64} read a\.\*\n", line) for line in lines)
    made = offline.json("token", "new", "admin", "*", "--memory", "1.5GiB")
    token = made.pop("token")
    line = f"{token} admin * memory=1536MiB"
    assert made == {"rights": "admin", "pattern": "*", "memory_bytes": 3 << 29, "line": line}


def test_new_tokens_give_their_rights_and_are_never_shown(bin_dir, offline, tmp_path):
    lines = [
        offline.run("token", "new", *grant.split()).stdout
        for grant in ("admin a.* --memory 1GiB", "read *")
    ]
    (tmp_path / "tokens").write_text("".join(lines))
    admin, reader = (line.split()[0] for line in lines)
    (tmp_path / "mine").write_text(admin + "\n")
    (tmp_path / "line").write_text(lines[0])
    as_reader = {"HASHERY_TOKEN": reader}
    with ServerProcess(bin_dir, "--tokens", tmp_path / "tokens") as server:
        cli = Cli(bin_dir, server.address, tmp_path)
        for transport in ("grpc", "same_host"):
            words = ["--transport", transport, "table", "create", f"a.{transport}"]
            refusal = cli.error(*words, env=as_reader)
            assert "hashery token new" in refusal
            assert reader not in refusal
            cli.run(*words, "--token-file", "mine", env=as_reader)
        assert len(cli.json("ls", env=as_reader)) == 2
        assert "HASHERY_TOKEN" in cli.error("ls")
        assert admin[1:] not in cli.error("ls", env={"HASHERY_TOKEN": admin[1:]})
        message = cli.error("ls", "--token-file", "line", status=2)
        assert "first word" in message
        assert admin not in message
        assert reader not in cli.run("--help", env=as_reader).stdout


def test_a_token_leaves_loopback_unencrypted_only_with_insecure(bin_dir, cpu_server, tmp_path):
    # This reaches the test's own server, by an address that is not loopback.
    cli = Cli(bin_dir, cpu_server.address.replace("127.0.0.1", "0.0.0.0"), tmp_path)
    env = {"HASHERY_TOKEN": "secret"}
    assert "--insecure" in cli.error("ls", env=env, status=2)
    cli.run("ls", "--insecure", env=env)


def test_tls_checks_the_servers_authority_and_name(bin_dir, certificates, strangers, tmp_path):
    pair = certificates.issue("named", f"DNS:{SERVER_NAME}")
    addresses = ("127.0.0.1:0", f"unix:{tmp_path}/plain")
    with ServerProcess(bin_dir, *serving(pair), listen=addresses) as server:
        cli = Cli(bin_dir, server.address, tmp_path)
        named = ["info", "--transport", "grpc", "--tls-server-name", SERVER_NAME]
        cli.run(*named, "--tls-ca", certificates.ca)
        assert "the CA that signed" in cli.error(*named)
        assert "the CA that signed" in cli.error(*named, "--tls-ca", strangers.ca)
        assert "TLS server name" in cli.error("info", "--tls-ca", certificates.ca)
        assert "if the server has TLS" in cli.error("info")
        cli.run("info", "--tls", "--server", addresses[1])


def test_mutual_tls_needs_a_trusted_certificate(bin_dir, certificates, strangers, tmp_path):
    flags = [*serving(certificates.server), "--tls-client-ca", certificates.ca]
    with ServerProcess(bin_dir, *flags) as server:
        cli = Cli(bin_dir, server.address, tmp_path)
        info, own = ["info", "--tls-ca", certificates.ca], certificates.client
        cli.run(*info, *serving(own))
        files = {"CA": certificates.ca, "CLIENT_CERT": own.cert, "CLIENT_KEY": own.key}
        cli.run("info", env={f"HASHERY_TLS_{name}": str(path) for name, path in files.items()})
        assert "client certificate" in cli.error(*info)
        assert "client certificate" in cli.error(*info, *serving(strangers.client))
        mismatched = serving(own._replace(key=strangers.client.key))
        assert "the key is the certificate's" in cli.error(*info, *mismatched, status=2)


def test_tls_against_a_plain_server_says_so(bin_dir, cpu_server, certificates, tmp_path):
    cli = Cli(bin_dir, cpu_server.address, tmp_path)
    for message in (cli.error("ls", "--tls"), cli.error("ls", env={"HASHERY_TLS": "1"})):
        assert message.startswith("hashery: ")
        assert "the server has no TLS" in message
    cli.run("ls", env={"HASHERY_TLS": "0", "HASHERY_TLS_CA": str(certificates.ca)})


def test_unsound_tls_settings_are_named(bin_dir, cpu_server, certificates, tmp_path):
    cli = Cli(bin_dir, cpu_server.address, tmp_path)
    own = certificates.client
    assert 'TLS CA "none": cannot read it' in cli.error("ls", "--tls-ca", "none", status=2)
    assert "CERTIFICATE block" in cli.error("ls", "--tls-ca", own.key, status=2)
    assert "expected both" in cli.error("ls", "--tls-cert", own.cert, status=2)
    assert "expected 1 or 0" in cli.error("ls", env={"HASHERY_TLS": "maybe"}, status=2)
