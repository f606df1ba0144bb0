"""The image's scripts and variables, with its server run outside any container."""

import os
import re
import shutil

import pytest
from cli_process import Cli
from deployed_server import DEPLOY, DeployedServer, Root, mode_of
from installed_tools import needs
from server_process import StartError
from wire_metrics import get

import hashery

DOCKERFILE = (DEPLOY.parent / "Dockerfile").read_text()
VARIABLES = dict(re.findall(r"(HASHERY_\w+)=(\S+)", DOCKERFILE))

pytestmark = needs("openssl")


class Container(Root):
    def __init__(self, bin_dir):
        self._bin_dir = bin_dir

    def __enter__(self):
        super().__enter__()
        self.secrets = self.mount("/data") / "secrets"
        (entry_point,) = re.findall(r'ENTRYPOINT \["/usr/local/lib/hashery/(.*)"\]', DOCKERFILE)
        # DeployedServer runs what is called hasheryd.
        start = self.mount("/start") / "hasheryd"
        start.write_text(f'#!/bin/sh\nexec "{DEPLOY / entry_point}" "$@"\n')
        start.chmod(0o755)
        shutil.copy(DEPLOY / "container/hashery.sh", self.mount("/bin") / "hashery")
        self.mount("/libexec/hashery", self._bin_dir / "hashery")
        return self

    def run(self, *args, **variables):
        variables = VARIABLES | {"HASHERY_DEVICE": "cpu"} | variables
        return DeployedServer(self.path("/start"), self, variables, args)

    def command(self, server, *words):
        """As `docker exec NAME hashery` runs it."""
        cli = Cli(self.path("/bin"), server.address, None)
        return cli.run(*words, env={"HASHERY_DATA_DIR": str(self.path("/data"))})


@pytest.fixture
def container(bin_dir, monkeypatch):
    monkeypatch.setenv("PATH", f"{bin_dir}{os.pathsep}{os.environ['PATH']}")
    with Container(bin_dir) as made:
        yield made


def test_the_first_start_makes_secrets_that_later_ones_keep(container):
    with container.run(HASHERY_TLS_NAMES="gpu1.test,192.0.2.1") as server:
        token = (container.secrets / "token").read_text()
        tls = hashery.Tls(ca=shutil.copy(container.secrets / "ca.crt", container.path("/copy")))
        assert {mode_of(path) for path in container.secrets.rglob("*")} == {0o600, 0o700}
        assert get(server.metrics_address, "/readyz").status == 200
        with pytest.raises(hashery.UnauthenticatedError):
            hashery.connect(server.address, tls=tls)
        with pytest.raises(hashery.UnavailableError):
            hashery.connect(server.address, token=token)
        named = hashery.Tls(ca=tls.ca, server_name="gpu1.test")
        hashery.connect(server.address, tls=named, token=token).create_table("kept")
        assert server.stop() == 0
        assert token.strip() not in server.log
    with container.run() as server:
        assert len(hashery.connect(server.address, tls=tls, token=token).list()) == 1
        assert "kept" in container.command(server, "ls").stdout


@pytest.mark.parametrize(
    ("args", "variables"), [(["--insecure"], {}), ([], {"HASHERY_INSECURE": "true"})]
)
def test_insecure_does_without_the_secrets_of_an_earlier_start(container, args, variables):
    container.run().close()
    with container.run(*args, **variables) as server:
        hashery.connect(server.address).close()
        container.command(server, "ls")


def test_secrets_of_the_users_own_are_not_replaced(container):
    with pytest.raises(StartError, match="--tokens: cannot read"):
        container.run(HASHERY_TOKENS="/missing")
    assert not container.secrets.exists()


def test_the_readme_runs_it_closed_and_with_time_to_stop():
    (line,) = re.findall("docker run .*", (DEPLOY.parent / "README.md").read_text())
    assert "--stop-timeout" in line
    assert "--insecure" not in line
