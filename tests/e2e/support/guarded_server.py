"""A server with a token file, and raw callers that show it their tokens."""

import contextlib
import tempfile
from pathlib import Path

from server_process import ServerProcess
from wire_grpc import Connection, RefusedError
from wire_socket import Socket

from hashery._protocol import message

# Every token has this in it, so that one search finds any of them.
SECRET = "s3cr3t"
ROOT = f"root-{SECRET}"


class GuardedServer(contextlib.ExitStack):
    """Has `lines` and ROOT's in its file. It closes its callers, and checks the log, at its end."""

    def __init__(self, bin_dir, lines, *flags):
        super().__init__()
        self._connections, self._offers = {}, {}
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="hashery-")))
        self.token_file = self.folder / "tokens"
        self.write_tokens(lines)
        self.process = self.enter_context(
            ServerProcess(bin_dir, "--tokens", self.token_file, *flags)
        )
        self.callback(self._check_end)
        self.root = self.connection(ROOT)

    def write_tokens(self, lines):
        """Replaces the file in one step."""
        draft = self.token_file.with_suffix(".new")
        draft.write_text("".join(f"{line}\n" for line in [f"{ROOT} admin *", *lines]))
        draft.replace(self.token_file)

    def connect(self, token):
        return self.enter_context(Connection(self.process.address, token=token))

    def connection(self, token):
        """The same one each time."""
        if token not in self._connections:
            self._connections[token] = self.connect(token)
        return self._connections[token]

    def offer(self, token):
        """The SameHost that it first got. Whoever gets none makes up a key for the socket."""
        if token not in self._offers:
            try:
                self._offers[token] = self.connection(token).info().same_host
            except RefusedError:
                real = self.offer(ROOT)
                key = bytes(len(real.key) if token else 0)
                return message("SameHost", socket=real.socket, key=key)
        return self._offers[token]

    def socket(self, token, **options):
        return self.enter_context(Socket(self.offer(token), **options))

    def sessions(self):
        """All that the server says of them. Its counters show even a read."""
        return list(self.root.run("list_sessions").sessions)

    def delete_sessions(self):
        for session in self.sessions():
            self.root.run("delete_session", name=session.name)

    def _check_end(self):
        assert self.process.stop() == 0, self.process.log
        assert SECRET not in self.process.log
