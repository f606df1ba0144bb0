"""Speaks the same-host channel by the letter of same_host.proto, with no client in between."""

import mmap
import os
import socket
import struct

import wire
from server_process import PATIENCE_SECONDS
from wire_gpu import GpuMapping
from wire_grpc import operation, reply_in

from hashery._protocol import message

HOST, GPU = 1, 2
LENGTH = struct.Struct("<I")


def frame(**request):
    payload = message("SameHostRequest", **request).SerializeToString()
    return LENGTH.pack(len(payload)) + payload


class HostMapping:
    def __init__(self, descriptor, size):
        self._memory = mmap.mmap(descriptor, size)

    def write(self, offset, data):
        self._memory[offset : offset + len(data)] = data

    def read(self, offset, size):
        return self._memory[offset : offset + size]

    def close(self):
        self._memory.close()


class Buffer:
    """A staging buffer, mapped until `close`."""

    def __init__(self, granted, kind, descriptor):
        self.number, self.size, self.descriptor = granted.buffer, granted.bytes, descriptor
        self._mapping = (HostMapping if kind == HOST else GpuMapping)(descriptor, self.size)
        self.write, self.read = self._mapping.write, self._mapping.read

    def stage(self, values, element="int64", offset=0):
        """Writes the values, and returns the fields of a Tensor that names them."""
        fields = wire.tensor(values, element)
        self.write(offset, fields.pop("data"))
        return fields | {"staged": {"buffer": self.number, "offset": offset}}

    def room(self, offset=0, size=None):
        size = self.size - offset if size is None else size
        return {"buffer": self.number, "offset": offset, "bytes": size}

    def unstage(self, reply):
        """Turns the reply's tensors that are in this buffer into `data`."""
        for tensor in wire.tensors_in(reply):
            if tensor.HasField("staged"):
                assert tensor.staged.buffer == self.number
                assert tensor.staged.offset % 256 == 0
                assert 0 <= tensor.staged.offset <= self.size - wire.byte_count(tensor)
                tensor.data = self.read(tensor.staged.offset, wire.byte_count(tensor))
        return reply

    def close(self):
        if self.descriptor is not None:
            self._mapping.close()
            os.close(self.descriptor)
            self.descriptor = None


class Socket:
    """`same_host` is from ServerInfo. It says hello unless told not to."""

    def __init__(self, same_host, *, client=None, hello=True):
        self.client = client or os.urandom(16)
        self._buffers = []
        # The descriptors that have come for mapped tables, until `close`.
        self.table_descriptors = []
        self._expects_piece = False
        self.raw = socket.socket(socket.AF_UNIX)
        self.raw.settimeout(PATIENCE_SECONDS)
        path = same_host.socket
        try:
            self.raw.connect("\0" + path[1:] if path.startswith("@") else path)
            if hello:
                reply = self.ask(hello={"key": same_host.key, "client": self.client})
                assert reply.proof == same_host.proof != b""
        except BaseException:
            self.raw.close()
            raise

    def send(self, **request):
        self._expects_piece = "next_piece" in request
        self.raw.sendall(frame(**request))

    def receive(self, *, may_fail=False):
        first, self._descriptors, _, _ = socket.recv_fds(self.raw, 1, 4)
        assert first, "the server closed the socket without a reply"
        (length,) = LENGTH.unpack(first + self._read(LENGTH.size - 1))
        reply = message("SameHostReply").FromString(self._read(length))
        is_of_table = reply.HasField("map") or (self._expects_piece and not reply.outcome.code)
        assert len(self._descriptors) == (is_of_table or reply.HasField("buffer"))
        self.table_descriptors += self._descriptors if is_of_table else []
        if not may_fail:
            reply_in(reply.outcome, reply.outcome.WhichOneof("reply"))
        return reply

    def ask(self, **request):
        self.send(**request)
        return self.receive()

    def run(self, kind, reply_room=None, **request):
        reply = self.ask(operation=operation(kind, **request), reply_room=reply_room)
        return reply_in(reply.outcome, kind)

    def pages(self, reply_room=None, **start):
        reply = self.ask(**start, reply_room=reply_room)
        while field := reply.WhichOneof("reply"):
            yield getattr(reply, field)
            reply = self.ask(next_page={}, reply_room=reply_room)

    def scan(self, **request):
        return list(self.pages(scan=request))

    def scan_voxels(self, **request):
        return list(self.pages(scan_voxels=request))

    def allocate(self, size, kind=HOST):
        granted = self.ask(allocate={"kind": kind, "bytes": size}).buffer
        self._buffers.append(Buffer(granted, kind, *self._descriptors))
        return self._buffers[-1]

    def free(self, buffer):
        buffer.close()
        self.ask(free=buffer.number)

    def is_closed_by_server(self):
        try:
            return self.raw.recv(1) == b""
        except ConnectionResetError:  # It closed with some of our bytes unread.
            return True

    def close(self):
        self.raw.close()
        while self._buffers:
            self._buffers.pop().close()
        while self.table_descriptors:
            os.close(self.table_descriptors.pop())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _read(self, size):
        data = bytearray()
        while len(data) < size:
            piece = self.raw.recv(size - len(data))
            assert piece, f"the socket closed after {len(data)} of {size} bytes"
            data += piece
        return bytes(data)


class StagingRoute:
    """Puts every tensor of a request and of its reply in staging buffers.

    A request's tensors start `skew` bytes after a multiple of 256.
    """

    def __init__(self, channel, kind, size, skew=0):
        self._channel, self._skew = channel, skew
        self._requests, self._replies = channel.allocate(size, kind), channel.allocate(size, kind)
        self._room = self._replies.room(skew)

    def run(self, kind, **request):
        staged, end = operation(kind, **request), 0
        for tensor in wire.tensors_in(staged):
            data, offset = tensor.data, end + -end % 256 + self._skew
            self._requests.write(offset, data)
            tensor.staged.buffer, tensor.staged.offset = self._requests.number, offset
            end = offset + len(data)
        reply = self._channel.ask(operation=staged, reply_room=self._room)
        return self._unstage(reply_in(reply.outcome, kind))

    def scan(self, **request):
        return list(map(self._unstage, self._channel.pages(self._room, scan=request)))

    def scan_voxels(self, **request):
        return list(map(self._unstage, self._channel.pages(self._room, scan_voxels=request)))

    def _unstage(self, reply):
        assert not any(tensor.data for tensor in wire.tensors_in(reply)), "the room went unused"
        return self._replies.unstage(reply)
