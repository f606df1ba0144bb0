"""A message may be cut anywhere into HTTP/2 frames, which reach the server as separate slices."""

import socket

import pytest
from server_process import PATIENCE_SECONDS, ServerProcess
from wire import bytes_field

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, SETTINGS = 0, 1, 4
END_STREAM, END_HEADERS = 1, 4
REQUEST_HEADERS = {
    b":method": b"POST",
    b":scheme": b"http",
    b":path": b"/hashery.v1.SessionService/GetSession",
    b":authority": b"test",
    b"content-type": b"application/grpc",
    b"te": b"trailers",
}
REQUEST = bytes_field(1, b"a-name-that-spans-many-frames-of-a-few-bytes")


def frame(kind, flags, payload, stream=1):
    head = len(payload).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big")
    return head + payload


def trailers_for(address, request, frame_bytes):
    """Still in HPACK, where gRPC leaves its error message as plain text."""
    headers = b"".join(
        bytes([0, len(name), *name, len(value), *value]) for name, value in REQUEST_HEADERS.items()
    )
    body = b"\0" + len(request).to_bytes(4, "big") + request
    frames = [frame(SETTINGS, 0, b"", stream=0), frame(HEADERS, END_HEADERS, headers)]
    frames += [frame(DATA, 0, body[i : i + frame_bytes]) for i in range(0, len(body), frame_bytes)]
    host, port = address.split(":")
    with (
        socket.create_connection((host, port), PATIENCE_SECONDS) as raw,
        raw.makefile("rb") as file,
    ):
        raw.sendall(b"".join([PREFACE, *frames, frame(DATA, END_STREAM, b"")]))
        while head := file.read(9):
            payload = file.read(int.from_bytes(head[:3], "big"))
            if head[3] == HEADERS and head[4] & END_STREAM:
                return payload
    raise AssertionError("the server closed the connection")


@pytest.mark.parametrize("stray_tag", [b"\x00", b"\x0c"], ids=["zero", "end_of_group"])
def test_a_message_in_small_frames_is_refused_for_a_stray_tag_and_read_without(bin_dir, stray_tag):
    with ServerProcess(bin_dir, "--insecure") as server:
        for frame_bytes in (1, 4, 9, 17, 1000):
            for damaged in (stray_tag + REQUEST, REQUEST + stray_tag + REQUEST):
                assert b"not a well-formed" in trailers_for(server.address, damaged, frame_bytes)
            assert REQUEST[2:] in trailers_for(server.address, REQUEST, frame_bytes)
        assert server.stop() == 0
