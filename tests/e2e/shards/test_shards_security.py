"""Shards on TCP ports, each of which wants TLS, a client's certificate and a token."""

import contextlib
import pickle
import re

import pytest
from cluster import KEYS, SHARDS, assert_has_counts, create_counts
from deployment import each_transport
from server_process import PATIENCE_SECONDS, ServerProcess

import hashery

ADMIN, READER = "secret-of-admin", "secret-of-reader"
# Shard 1 gives the first of these only the right to read, and does not know the second.
UNEVEN, PARTIAL = "secret-of-uneven", "secret-of-partial"


@pytest.fixture(scope="module")
def addresses(bin_dir, certificates, tmp_path_factory):
    flags = ["--tls-cert", certificates.server.cert, "--tls-key", certificates.server.key]
    flags += ["--tls-client-ca", certificates.ca]
    with contextlib.ExitStack() as stack:
        servers = []
        for shard in range(SHARDS):
            own = f"{UNEVEN} read *" if shard == 1 else f"{UNEVEN} admin *\n{PARTIAL} admin *"
            tokens = tmp_path_factory.mktemp("tokens") / "tokens"
            tokens.write_text(f"{ADMIN} admin *\n{READER} read *\n{own}\n")
            servers.append(stack.enter_context(ServerProcess(bin_dir, *flags, "--tokens", tokens)))
        yield [server.address for server in servers]


@pytest.fixture
def connect(addresses, certificates, transport):
    pair = certificates.client
    tls = hashery.Tls(ca=certificates.ca, cert=pair.cert, key=pair.key)
    options = {"tls": tls, "transport": transport, "timeout": PATIENCE_SECONDS, "retry_time": 0}
    with contextlib.ExitStack() as stack:
        yield lambda token, servers=addresses: stack.enter_context(
            hashery.connect(servers, token=token, **options)
        )


def blamed(kind, addresses, shard, cause=""):
    where = re.escape(f"shard {shard} of {SHARDS} ({addresses[shard]}): ")
    return pytest.raises(kind, match=f"^(?!.*secret){where}.*{cause}")


@each_transport
def test_the_certificate_and_the_token_reach_every_shard_by_every_path(connect, name):
    client = connect(ADMIN)
    table = create_counts(client, name)
    assert_has_counts(pickle.loads(pickle.dumps(table)))
    assert sum(map(len, table.scan())) == len(KEYS)
    with client.pipeline() as pipeline:
        found = pipeline.submit(table.find, KEYS)
    assert found.result()["n"].tolist() == KEYS.tolist()
    assert sum(shard.describe(name).size for shard in client.shards) == len(KEYS)


def test_a_token_that_a_shard_refuses_is_blamed_on_that_shard(connect, addresses, name):
    with blamed(hashery.UnauthenticatedError, addresses, 0, "pass token="):
        connect("")
    with blamed(hashery.UnauthenticatedError, addresses, 1, "--tokens file"):
        connect(PARTIAL)
    create_counts(connect(ADMIN), name)
    table = connect(READER).table(name)
    with blamed(hashery.PermissionDeniedError, addresses, 0, "no shard applied its part$"):
        table.erase(KEYS)
    assert_has_counts(table)


def test_a_shard_without_tls_is_named_and_never_used(connect, addresses, cpu_server, name):
    mixed = [*addresses[:2], cpu_server.address]
    with blamed(hashery.UnavailableError, mixed, 2, "TLS"):
        connect(ADMIN, mixed).create_table(name)
    assert name not in [info.name for info in connect(ADMIN).list()]


def test_a_delete_that_one_shard_refuses_says_how_to_finish_it(connect, addresses, name):
    client = connect(ADMIN)
    create_counts(client, name)
    with blamed(hashery.PermissionDeniedError, addresses, 1, "shards 0, 2; delete it again"):
        connect(UNEVEN).delete(name)
    client.delete(name)
    assert not create_counts(client, name).describe().problem
