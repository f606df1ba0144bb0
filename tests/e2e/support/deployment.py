"""A data directory and an address that outlive the server processes that use them."""

import base64
import signal
import tempfile
from pathlib import Path

import pytest
from server_process import PATIENCE_SECONDS, ServerProcess

import hashery

each_stop = pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM], ids=lambda s: s.name)
each_transport = pytest.mark.parametrize("transport", ["grpc", "same_host"])
# For tests that reach the server only through `client` or `cpu_client`.
also_in_process = pytest.mark.parametrize("transport", ["auto", "in_process"])


class Deployment:
    """Starts a server at once. Its `client` stays usable through restarts."""

    def __init__(self, bin_dir, device, *, data_dir=None, transport="auto", flags=()):
        self._bin_dir = bin_dir
        self._device = device
        # For every start.
        self.flags = flags
        self._defaults = {"timeout": PATIENCE_SECONDS, "transport": transport}
        # pytest's own folders can be longer than a socket's path may be.
        self._folder = tempfile.TemporaryDirectory(prefix="hashery-")
        self.folder = Path(self._folder.name)
        self.data_dir = data_dir or self.folder / "data"
        self.socket_path = self.folder / "socket"
        self.address = f"unix:{self.socket_path}"
        self.server = None
        self.start()
        self.client = self.connect()

    def connect(self, **options):
        return hashery.connect(self.address, **self._defaults | options)

    def start(self, *flags, device=None, wait=True):
        assert self.server is None
        self.server = ServerProcess(
            self._bin_dir,
            *("--data-dir", self.data_dir, *self.flags, *flags),
            listen=[self.address],
            device=device or self._device,
            wait=wait,
        )

    def stop(self, stop=signal.SIGTERM):
        """Checks that the server ends because of this signal, and for no reason of its own."""
        with self.server as server:
            self.server = None
            server.process.send_signal(stop)
            status = server.process.wait(PATIENCE_SECONDS)
            assert status == (-stop if stop == signal.SIGKILL else 0), server.log

    def restart(self, stop=signal.SIGTERM, *flags, device=None):
        self.stop(stop)
        self.start(*flags, device=device)

    def files_of(self, name, pattern="*"):
        """A session's files, oldest first."""
        prefix = base64.b32encode(name.encode()).decode().rstrip("=")
        (folder,) = (
            folder
            for folder in (self.data_dir / "sessions").iterdir()
            if folder.name.split(".")[0].upper() == prefix
        )
        return sorted(folder.glob(pattern), key=lambda path: (len(path.stem), path.name))

    def bytes_of(self, name):
        return {path: path.read_bytes() for path in self.files_of(name)}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        try:
            if self.server:
                self.stop()
        finally:
            self._folder.cleanup()
