"""A gRPC caller that writes its calls by hand, and never reads from its socket."""

import contextlib
import socket
import struct

import wire
from wire_grpc import METHODS

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, SETTINGS, WINDOW_UPDATE = 0, 1, 4, 8
END_STREAM, END_HEADERS = 1, 4
INITIAL_WINDOW_SIZE = 4
WIDE_WINDOW = 2**30
BURST = 500


def tcp_socket(address):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)))


def _frame(kind, flags, stream, payload):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def _literal(text):
    return bytes([len(text)]) + text.encode()


def send_and_read_nothing(address, method_name, request, count, *, wide_window, pace):
    """Returns the open socket, once the calls are sent or the server has stopped taking them.

    With a wide window the replies stall in the socket, and otherwise in gRPC's flow control.
    `pace` is called between bursts, since gRPC 1.51 sets up every call that is in the socket before
    the server sees one.
    """
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": METHODS[method_name].path,
        ":authority": "test",
        "content-type": "application/grpc",
        "te": "trailers",
    } | dict(wire.bearer(wire.local_token(address)))
    head = b"".join(b"\0" + _literal(name) + _literal(value) for name, value in headers.items())
    payload = request.SerializeToString()
    body = struct.pack(">BI", 0, len(payload)) + payload
    window = struct.pack(">HI", INITIAL_WINDOW_SIZE, WIDE_WINDOW) if wide_window else b""
    raw = tcp_socket(address)
    raw.settimeout(2)
    with contextlib.suppress(TimeoutError, ConnectionError):
        raw.sendall(PREFACE + _frame(SETTINGS, 0, 0, window))
        raw.sendall(_frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", WIDE_WINDOW)))
        for stream in range(1, 2 * count, 2):
            call = _frame(HEADERS, END_HEADERS, stream, head)
            raw.sendall(call + _frame(DATA, END_STREAM, stream, body))
            if stream % (2 * BURST) == 1:
                pace()
    return raw
