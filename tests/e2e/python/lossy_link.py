"""Carries a client's bytes to a server's Unix socket, and loses the replies when a test says so."""

import os
import socket
import threading
from contextlib import contextmanager, suppress


class LossyLink:
    def __init__(self, server_path):
        self._server_path = str(server_path)
        self._ends, self._muted = [], set()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"{server_path}.link")
        self._listener.listen()
        # Clients look for a local token beside the socket that they call.
        with suppress(FileNotFoundError):
            os.link(f"{server_path}.token", f"{server_path}.link.token")
        self.address = f"unix:{server_path}.link"
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def losing_replies(self):
        """On the connections that are open now, which break at the end of the block."""
        pairs = list(self._ends)
        self._muted.update(client for client, _ in pairs)
        try:
            yield
        finally:
            for client, _ in pairs:
                _shut(client)

    def close(self):
        for end in (self._listener, *(end for pair in self._ends for end in pair)):
            _shut(end)
            end.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                pair = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
                self._ends.append(pair)
                pair[1].connect(self._server_path)
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, target):
        with suppress(OSError):
            while data := source.recv(2**16):
                if target not in self._muted:
                    target.sendall(data)
        _shut(target)


def _shut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
