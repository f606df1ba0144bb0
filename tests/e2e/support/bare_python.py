"""What a new user starts from: an empty Python environment, and a repository with nothing built."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from server_process import clean_environment

ROOT = Path(__file__).resolve().parents[3]
NO_NETWORK = "NewConnectionError|NameResolutionError|ConnectTimeoutError"


def run(*command, timeout=600, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    if result.returncode != 0 and re.search(NO_NETWORK, result.stderr):
        pytest.skip("pip cannot reach its package index")
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout


def make_repository(folder):
    """A git repository of the checkout's files as they are now."""
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("this is not a git checkout")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-verify", "--message=Test"]):
        run(*git, *arguments, cwd=folder)
    return folder


class BarePython:
    """A new environment in `folder`. Its PATH has only its own programs, and git."""

    def __init__(self, python, folder):
        self.folder = folder
        self.environment = folder / "venv"
        self.programs = self.environment / "bin"
        self.variables = clean_environment(PATH=str(self.programs), PYTHONPATH="")
        run(python, "-m", "venv", "--without-pip", self.environment)
        (self.programs / "git").symlink_to(shutil.which("git"))

    def run(self, *command, timeout=600, **variables):
        return run(*command, timeout=timeout, cwd=self.folder, env=self.variables | variables)

    def install(self, *arguments, **options):
        pip = [sys.executable, "-m", "pip", "--python", self.programs / "python", "install"]
        return self.run(*pip, "--no-compile", "--retries=2", *arguments, **options)

    def run_user_job(self, **variables):
        job = shutil.copy(ROOT / "tests/e2e/python/python_user_job.py", self.folder)
        # gRPC's slow poll of idle channels would hide a client that does not connect again.
        variables["GRPC_CLIENT_CHANNEL_BACKUP_POLL_INTERVAL_MS"] = "0"
        return json.loads(self.run(self.programs / "python", job, **variables))
