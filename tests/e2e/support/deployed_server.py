"""Runs the real hasheryd as a file of deploy/ says, with a folder for its root and on loopback."""

import contextlib
import os
import re
import tempfile
from pathlib import Path

from installed_tools import run_tool
from server_process import ServerProcess, failed_start

DEPLOY = Path(__file__).resolve().parents[3] / "deploy"
# What container runtimes give a process.
CONTAINER_UMASK = 0o022


def make_secrets(folder, *names, status=0):
    return run_tool(str(DEPLOY / "make_secrets.sh"), folder, *names, status=status)


def mode_of(path):
    return path.stat().st_mode & 0o777


class Root:
    """Stands for a container's or a machine's file system. It is short, as a socket's path is."""

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="hashery-")
        return self

    def __exit__(self, *_):
        self._folder.cleanup()

    def path(self, inside):
        return Path(self._folder.name + inside)

    def mount(self, inside, source=None):
        """Puts a file or folder there, or else an empty folder."""
        place = self.path(inside)
        place.parent.mkdir(parents=True, exist_ok=True)
        place.symlink_to(source) if source else place.mkdir()
        return place

    def move_paths(self, text):
        return re.sub(r"(^|[=:])/", rf"\1{self._folder.name}/", text)

    def redirect(self, text):
        return re.sub(r"\b[\d.]{7,}:\d+", "127.0.0.1:0", self.move_paths(text))


@contextlib.contextmanager
def _umask(mask):
    before = os.umask(mask)
    try:
        yield
    finally:
        os.umask(before)


class DeployedServer(ServerProcess):
    """It has no flag or variable but those given."""

    def __init__(self, bin_dir, root, variables, args=(), umask=CONTAINER_UMASK, wait=True):
        env = {name: root.redirect(value) for name, value in variables.items()}
        with _umask(umask):
            flags = map(root.redirect, args)
            super().__init__(bin_dir, *flags, listen=(), device=None, env=env, wait=False)
        self._address_count = len(env["HASHERY_LISTEN"].split(","))
        self._has_metrics = True
        if wait:
            self.await_ready()


def assert_only_a_gpu_is_missing(bin_dir, root, variables):
    """The server judges the real addresses here, and ends before it listens on them."""
    assert variables["HASHERY_DEVICE"] == "cuda:0"
    env = {name: root.move_paths(value) for name, value in variables.items()}
    error = failed_start(bin_dir, listen=(), device=None, env=env | {"CUDA_VISIBLE_DEVICES": ""})
    assert (error.returncode, "cuda" in error.log.lower()) == (1, True), error.log
