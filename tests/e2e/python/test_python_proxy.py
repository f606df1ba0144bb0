"""The Python client behind nginx, with the settings that the manual gives."""

import re
import signal
import subprocess
from pathlib import Path

import pytest
from installed_tools import needs, program
from server_process import PATIENCE_SECONDS, freeze
from waiting import wait_until

import hashery

pytestmark = needs("nginx")

MANUAL = Path(__file__).resolve().parents[3] / "docs" / "deploy.md"


@pytest.fixture
def proxied(cpu_deployment):
    """A client that reaches the deployment through nginx."""
    cpu_deployment.flags = ("--insecure",)
    cpu_deployment.restart()
    folder = cpu_deployment.folder
    front = folder / "proxy"
    (location,) = re.findall(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    location = location.replace("grpc://127.0.0.1:7411", f"grpc://{cpu_deployment.address}")
    temporary = "".join(
        f"{kind}_temp_path {folder};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"daemon off; user root; master_process off; pid {folder}/pid; events {{}}"
        f"http {{ access_log off; {temporary} server {{ listen unix:{front} http2; {location} }} }}"
    )
    command = [program("nginx"), "-p", folder, "-c", folder / "nginx.conf", "-e", folder / "log"]
    with subprocess.Popen(command) as nginx:
        try:
            wait_until(lambda: front.exists() or nginx.poll() is not None, "nginx to listen")
            options = {"transport": "grpc", "timeout": PATIENCE_SECONDS}
            with hashery.connect(f"unix:{front}", **options) as client:
                yield client
        finally:
            nginx.terminate()


def test_a_pipeline_rides_through_a_restart_behind_the_proxy(cpu_deployment, proxied):
    table = proxied.create_table("table", columns={"n": "int64"})
    with proxied.pipeline() as pipeline:

        def add():
            return pipeline.submit(table.insert, [1], {"n": [1]}, on_conflict="add")

        add().result()
        freeze(cpu_deployment.server.process)
        for _ in range(20):
            add()
        cpu_deployment.restart(signal.SIGKILL)
    assert table.find([1])["n"].tolist() == [21]


def test_large_calls_and_streams_pass_the_proxy(proxied):
    table = proxied.create_table("table", durability="none")
    assert table.insert(range(500_000)).inserted.all()
    assert sum(map(len, table.scan())) == 500_000
