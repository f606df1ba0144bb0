"""Runs the real hasheryd for a test."""

import os
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

PATIENCE_SECONDS = 60
READY_PREFIX = "listening on "
METRICS_PREFIX = "metrics on "


class StartError(Exception):
    """The server ended before it listened."""

    def __init__(self, returncode, log):
        super().__init__(f"hasheryd ended with status {returncode}: {log.strip()}")
        self.returncode = returncode
        self.log = log


def clean_environment(**overrides):
    """The tests' own environment, without the settings that a developer's shell may hold."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith("HASHERY_")}
    return kept | overrides


def freeze(process):
    """Returns once the process has stopped. On a busy machine it runs on after the signal."""
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


class ServerProcess:
    """A running server, stopped at the end of a `with` block.

    `listen` and `device` become flags; give `()` and `None` to leave those flags out. With
    `wait=False` it may still be starting, until `await_ready` returns. `prefix` is a command
    that becomes the server, as `nsenter` does.
    """

    def __init__(
        self, bin_dir, *flags, listen=("127.0.0.1:0",), device="cpu", env=None, wait=True, prefix=()
    ):
        self.device = device
        command = [*prefix, Path(bin_dir) / "hasheryd", *flags]
        command += [word for address in listen for word in ("--listen", address)]
        command += ["--device", device] if device else []
        self._folder = tempfile.TemporaryDirectory(prefix="hashery-")
        self._log_path = Path(self._folder.name) / "stderr"
        with self._log_path.open("wb") as log:
            self.process = subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                cwd=self._folder.name,
                env=clean_environment(**(env or {})),
            )
        self._address_count = max(len(listen), 1)
        self._has_metrics = "--metrics-listen" in flags
        if wait:
            self.await_ready()

    def await_ready(self):
        watchdog = threading.Timer(PATIENCE_SECONDS, self.process.kill)
        watchdog.start()
        try:
            self.addresses = [self._read_address() for _ in range(self._address_count)]
            if self._has_metrics:
                self.metrics_address = self._read_address(METRICS_PREFIX)
        except BaseException:
            self.close()
            raise
        finally:
            watchdog.cancel()
        self.address = self.addresses[0]

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    def stop(self):
        """Sends SIGTERM and returns the exit status."""
        self.process.terminate()
        return self.process.wait(PATIENCE_SECONDS)

    def close(self):
        try:
            self.stop()
        finally:
            self.process.kill()
            self.process.wait()
            self.process.stdout.close()
            self._folder.cleanup()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _read_address(self, prefix=READY_PREFIX):
        line = self.process.stdout.readline()
        if not line:
            raise StartError(self.process.wait(), self.log)
        assert line.startswith(prefix), line
        return line.removeprefix(prefix).rstrip("\n")


def failed_start(bin_dir, *flags, **options):
    """The StartError of a server that must not start."""
    try:
        ServerProcess(bin_dir, *flags, **options).close()
    except StartError as error:
        return error
    raise AssertionError(f"the server started with {flags} and {options}")
