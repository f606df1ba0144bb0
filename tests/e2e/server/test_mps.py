"""A server under CUDA MPS. The daemon is the test's own, and no setting of the card changes."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from cli_process import Cli
from server_process import PATIENCE_SECONDS, ServerProcess, clean_environment
from waiting import wait_until

import hashery

CONTROL = "nvidia-cuda-mps-control"
TRAINER = """
import sys, torch, hashery
table = hashery.connect(sys.argv[1], transport="same_host").table("ids")
keys = torch.arange(100_000, device="cuda") * 7919
table.insert(keys, {"twice": 2 * keys})
found = table.find(keys.flip(0))["twice"]
assert found.is_cuda and torch.equal(found, 2 * keys.flip(0))
print("done", flush=True)
sys.stdin.read()
"""


class Daemon:
    def __init__(self, folder):
        self.variables = {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
        self.environment = clean_environment(**self.variables)
        self.process = subprocess.Popen(
            [CONTROL, "-f"], env=self.environment, start_new_session=True
        )

    def ask(self, command):
        options = {"capture_output": True, "text": True, "timeout": PATIENCE_SECONDS}
        return subprocess.run([CONTROL], input=f"{command}\n", env=self.environment, **options)

    def count_clients(self):
        (server,) = self.ask("get_server_list").stdout.split()
        return len(self.ask(f"get_client_list {server}").stdout.split())

    def close(self):
        try:
            self.ask("quit")
            self.process.wait(PATIENCE_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)


@pytest.fixture
def daemon(cuda_server):
    if not shutil.which(CONTROL):
        pytest.skip(f"no {CONTROL}, which comes with the NVIDIA driver")
    # A socket's path must be short.
    with (
        tempfile.TemporaryDirectory(prefix="mps-") as folder,
        contextlib.closing(Daemon(folder)) as started,
    ):
        wait_until(lambda: Path(folder, "control").exists(), "the MPS daemon's socket")
        yield started


def what_info_says(bin_dir, server, folder):
    cli = Cli(bin_dir, server.address, folder)
    (line,) = (line for line in cli.run("info").stdout.splitlines() if line.startswith("MPS "))
    with hashery.connect(server.address) as client:
        return client.info().uses_mps, cli.json("info")["uses_mps"], line.split(maxsplit=1)[1]


def test_a_folder_with_no_daemon_is_not_taken_for_mps(bin_dir, server, tmp_path):
    variables = {"CUDA_MPS_PIPE_DIRECTORY": str(tmp_path / "none")}
    with ServerProcess(bin_dir, device=server.device, env=variables) as alone:
        assert what_info_says(bin_dir, alone, tmp_path) == (False, False, "not in use")


def test_a_server_and_a_trainer_share_gpu_tensors_under_mps(bin_dir, daemon, tmp_path):
    pytest.importorskip("torch")
    with (
        ServerProcess(bin_dir, device="cuda:0", env=daemon.variables) as server,
        hashery.connect(server.address) as client,
    ):
        assert what_info_says(bin_dir, server, tmp_path) == (True, True, "in use")
        table = client.create_table("ids", key="int64", columns={"twice": "int64"})
        command = [sys.executable, "-c", TRAINER, server.address]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=daemon.environment, **pipes) as trainer:
            assert trainer.stdout.readline() == "done\n"
            assert daemon.count_clients() == 2
        assert table.find([7919])["twice"].tolist() == [2 * 7919]
        assert server.stop() == 0
