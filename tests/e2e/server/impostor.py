"""Listens where a server should, and keeps all that it is sent."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc


class GrpcImpostor(grpc.GenericRpcHandler):
    """Speaks gRPC, so that clients connect to it. `calls` has the method of each call."""

    def __init__(self, address):
        self.calls = []
        self._server = grpc.server(ThreadPoolExecutor(2), [self])
        self._server.add_insecure_port(address)
        self._server.start()

    def service(self, details):
        self.calls.append(details.method)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()


class SocketImpostor:
    """Answers whatever comes to a Unix socket with `answer`. `received` has those bytes."""

    def __init__(self, path, answer):
        self.received = b""
        self._answer = answer
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen()
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        while True:
            try:
                peer = self._listener.accept()[0]
            except OSError:
                return
            with peer, suppress(OSError):
                while data := peer.recv(2**16):
                    self.received += data
                    peer.sendall(self._answer)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
