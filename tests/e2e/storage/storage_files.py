"""Reads and writes frames as docs/storage-format.md describes them."""

import struct


def crc32c(data):
    state = 0xFFFFFFFF
    for byte in data:
        state ^= byte
        for _ in range(8):
            state = state >> 1 ^ (0x82F63B78 if state & 1 else 0)
    return state ^ 0xFFFFFFFF


def frames_of(data):
    """Each frame's type and payload."""
    offset, frames = 40, []
    while offset < len(data):
        length, number, kind, checksum, own = struct.unpack_from("<qIIII", data, offset)
        payload = data[offset + 24 : offset + 24 + length]
        assert (number, checksum) == (len(frames), crc32c(payload))
        assert own == crc32c(data[offset : offset + 20])
        frames.append((kind, payload))
        offset += 24 + length
    return frames


def with_frames(data, frames):
    """The header of `data`, and then these frames."""
    written = data[:40]
    for number, (kind, payload) in enumerate(frames):
        header = struct.pack("<qIII", len(payload), number, kind, crc32c(payload))
        written += header + struct.pack("<I", crc32c(header)) + payload
    return written
