"""The server reads large messages with a parser of its own, which must agree with protobuf's."""

import contextlib
import random

import grpc
import numpy as np
import pytest
from google.protobuf.message import DecodeError
from numpy.testing import assert_array_equal
from wire import array, bytes_field, number_field, tensor, varint
from wire_grpc import KIB, MIB, RefusedError, column, on_cpu, refused, reply_in, table_spec
from wire_socket import LENGTH, Socket

from hashery._protocol import DTYPES, message

pytestmark = on_cpu
each_size = pytest.mark.parametrize("count", [8, 5000, 40_000])

GROUP_START, GROUP_END = varint(90 << 3 | 3), varint(90 << 3 | 4)
UNKNOWN_FIELDS = b"".join(
    [
        number_field(91, 2**64 - 1),
        varint(92 << 3 | 1) + bytes(8),
        varint(93 << 3 | 5) + bytes(4),
        bytes_field(2**29 - 1, b"\xff\xff"),
        GROUP_START + bytes_field(3, b"not the data") + GROUP_END,
    ]
)


class Parts:
    """The encoded fields of a FindRequest, and of its keys."""

    def __init__(self, name, count):
        self.name = bytes_field(1, name.encode())
        self.dtype = number_field(1, DTYPES["int64"])
        self.count = count
        self.shape = bytes_field(2, varint(count))
        self.elements = np.arange(count).tobytes()
        self.data = bytes_field(3, self.elements)
        self.type = self.dtype + self.shape
        self.keys = keys(self.type + self.data)
        self.whole = self.name + self.keys

    def with_keys(self, *fields):
        return self.name + keys(b"".join(fields))


def keys(fields):
    return bytes_field(2, fields)


def padded_varint(number):
    return bytes(number >> shift & 0x7F | 0x80 for shift in range(0, 28, 7)) + b"\0"


LEGAL = {
    "fields in reverse": lambda p: keys(p.data + p.shape + p.dtype) + p.name,
    "shape not packed": lambda p: p.with_keys(p.dtype, number_field(2, p.count), p.data),
    "name twice": lambda p: bytes_field(1, b"other") + p.keys + p.name,
    "large data overridden": lambda p: p.with_keys(p.type, bytes_field(3, bytes(MIB)), p.data),
    "small data overridden": lambda p: p.with_keys(p.type, bytes_field(3, b"x"), p.data),
    "staged overridden": lambda p: p.with_keys(p.type, bytes_field(4, number_field(1, 9)), p.data),
    "tensor in pieces": lambda p: keys(p.data) + keys(p.dtype) + p.name + keys(p.shape) + keys(b""),
    "unknown fields": lambda p: UNKNOWN_FIELDS + p.whole + UNKNOWN_FIELDS,
    "unknown tensor fields": lambda p: p.with_keys(p.type, p.data, UNKNOWN_FIELDS),
    "large unknown field": lambda p: p.with_keys(p.type, p.data, bytes_field(99, bytes(MIB))),
    "data of another wire type": lambda p: p.with_keys(p.type, p.data, number_field(3, 1)),
    "padded length": lambda p: p.with_keys(
        p.type, p.data[:1], padded_varint(len(p.elements)), p.elements
    ),
}

MALFORMED = {
    "last byte missing": lambda p: p.whole[:-1],
    "half missing": lambda p: p.whole[: len(p.whole) // 2],
    "data longer than its tensor": lambda p: p.with_keys(p.type, p.data[:-8]) + p.name * 4,
    "length of 2^31": lambda p: p.with_keys(p.type, p.data[:1], varint(2**31), p.elements),
    "length of 2^32 more": lambda p: p.with_keys(
        p.type, p.data[:1], varint(2**32 + len(p.elements)), p.elements
    ),
    "length of -1": lambda p: p.with_keys(p.type, p.data[:1], varint(2**64 - 1), p.elements),
    "tag without value": lambda p: p.whole + b"\x20",
    "endless number": lambda p: p.whole + b"\x20" + b"\xff" * 11,
    "zero tag": lambda p: p.whole + b"\0\0",
    "field zero": lambda p: p.with_keys(p.type, p.data, b"\x02\0"),
    "wire type 7": lambda p: p.whole + b"\x27\0",
    "group without end": lambda p: p.whole + GROUP_START,
    "group without start": lambda p: p.with_keys(p.type, p.data, GROUP_END),
    "groups too deep": lambda p: p.whole + GROUP_START * 50_000 + GROUP_END * 50_000,
    "name not UTF-8": lambda p: bytes_field(1, b"\xff") + p.keys,
}


@pytest.fixture
def table(connection, name):
    """Key k has row k // 2 if it is even, and is absent otherwise."""
    connection.run("create_session", name=name, table=table_spec(durability="DURABILITY_NONE"))
    connection.run("insert", name=name, keys=tensor(np.arange(0, 40_000, 2)))
    yield name
    connection.run("delete_session", name=name)


@pytest.fixture(params=["unary", "pipeline", "socket"])
def find(request, connection):
    """Sends an encoded FindRequest."""

    def by_pipeline(payload):
        try:
            (outcome,) = connection.stub("Run")(iter([bytes_field(1, payload)]))
        except grpc.RpcError as error:
            raise RefusedError(f"{error.code().name}: {error.details()}") from None
        return reply_in(outcome, "find")

    def by_socket(payload):
        with Socket(same_host) as channel:
            wrapped = bytes_field(1, bytes_field(1, payload))
            with contextlib.suppress(BrokenPipeError):  # It may be refused before it is all sent.
                channel.raw.sendall(LENGTH.pack(len(wrapped)) + wrapped)
            return channel.receive().outcome.find

    same_host = connection.info().same_host
    routes = {"pipeline": by_pipeline, "socket": by_socket}
    return routes.get(request.param, lambda payload: connection.call("Find", payload))


def assert_rows(reply, count):
    given = np.arange(count)
    assert_array_equal(array(reply.rows), np.where(given % 2, -1, given // 2))


def as_protobuf_reads(payload):
    request = message("FindRequest").FromString(payload)
    request.DiscardUnknownFields()
    return request.SerializeToString()


@each_size
def test_every_legal_encoding_of_a_request_means_the_same(find, table, count, subtests):
    parts = Parts(table, count)
    for case, encode in LEGAL.items():
        with subtests.test(case):
            assert as_protobuf_reads(encode(parts)) == parts.whole
            assert_rows(find(encode(parts)), count)


@each_size
def test_a_malformed_request_is_refused_and_the_next_is_answered(find, table, count, subtests):
    parts = Parts(table, count)
    for case, encode in MALFORMED.items():
        with subtests.test(case), refused("INVALID_ARGUMENT", "well-formed"):
            find(encode(parts))
    assert_rows(find(parts.whole), count)


@pytest.mark.parametrize("size", [32 * KIB, 64 * KIB, 256 * KIB, MIB])
def test_a_message_may_have_any_length_around_a_threshold(find, table, size):
    parts = Parts(table, 1000)
    lengths = set()
    for padding in range(size - len(parts.whole) - 16, size - len(parts.whole)):
        payload = bytes_field(99, bytes(padding)) + parts.whole
        assert_rows(find(payload), 1000)
        lengths.add(len(payload))
    assert {size - 9, size, size + 1} <= lengths


def test_a_damaged_request_is_read_as_protobuf_reads_it(find, table):
    def result(payload):
        try:
            return find(payload)
        except RefusedError as error:
            return str(error).partition(":")[0]

    parts, choices = Parts("x", 5000), random.Random(6)
    parts.name = bytes_field(1, table.encode())
    intact = keys(parts.type + parts.data + UNKNOWN_FIELDS) + parts.name
    structure = [*range(16), *range(-len(UNKNOWN_FIELDS + parts.name), -len(table))]
    answers = 0
    for _ in range(150):
        damaged = bytearray(intact)
        damaged[choices.choice(structure)] ^= 1 << choices.randrange(8)
        try:
            expected = result(as_protobuf_reads(bytes(damaged)))
        except DecodeError:
            expected = "INVALID_ARGUMENT"
        assert result(bytes(damaged)) == expected, (damaged[:16], damaged[-64:])
        answers += not isinstance(expected, str)
    assert 0 < answers < 150


@each_size
def test_data_of_another_length_than_the_shape_is_refused(find, table, count):
    parts = Parts(table, count)
    for elements in (parts.elements[:-1], parts.elements + bytes(8), b""):
        with refused("INVALID_ARGUMENT", "keys.*bytes"):
            find(parts.with_keys(parts.type, parts.data, bytes_field(3, elements)))


def test_a_compressed_request_is_refused(connection, table):
    payload = Parts(table, 40_000).whole
    for algorithm in (grpc.Compression.Gzip, grpc.Compression.Deflate):
        with refused("UNIMPLEMENTED", "is disabled"):
            connection.call("Find", payload, compression=algorithm)
    assert_rows(connection.call("Find", payload), 40_000)


@each_size
@pytest.mark.parametrize("is_piped", [False, True], ids=["unary", "pipeline"])
def test_a_staged_tensor_is_refused_over_grpc(connection, same_host, name, count, is_piped):
    connection.run("create_session", name=name, table=table_spec({"value": ("int64",)}))
    given = np.arange(count)
    staged = same_host.allocate(MIB).stage(given)
    with connection.pipeline() as pipeline:
        for place in (staged["staged"], {"buffer": 0, "offset": 0}, {"buffer": 0, "offset": 1}):
            with refused("INVALID_ARGUMENT", "staged|buffer: got 0"):
                (pipeline if is_piped else connection).run(
                    "insert",
                    name=name,
                    keys=staged | {"staged": place},
                    columns=[column("value", given, "int64")],
                )
    assert connection.session(name).size == 0
