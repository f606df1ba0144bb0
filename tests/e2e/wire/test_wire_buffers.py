"""Staging buffers: who may name them, which bytes of them, and when they are freed."""

import fcntl
import mmap
import os
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from wire import array, tensor, tensors_in
from wire_grpc import KIB, MIB, on_cpu, operation, refused, table_spec
from wire_socket import GPU, HOST, Socket

KEYS = np.arange(100) + 1000


@pytest.fixture
def table(connection, name):
    connection.run("create_session", name=name, table=table_spec({"block": ("uint8", 100)}))
    return name


@pytest.fixture
def buffer(same_host, buffer_kind):
    return same_host.allocate(64 * KIB, buffer_kind)


def at(fields, **place):
    return fields | {"staged": fields["staged"] | place}


def test_a_buffer_is_rounded_up_and_counted_until_it_is_freed(connection, same_host, buffer_kind):
    unit = 2 * MIB if buffer_kind == GPU else mmap.PAGESIZE
    buffers = [same_host.allocate(size, buffer_kind) for size in (1, unit, unit + 1)]
    assert [buffer.size for buffer in buffers] == [unit, unit, 2 * unit]
    connection.await_usage(buffers=3, buffer_bytes=4 * unit)
    same_host.free(buffers[2])
    connection.await_usage(buffers=2, buffer_bytes=2 * unit)
    buffers.append(same_host.allocate(1, buffer_kind))
    assert len({0, *(buffer.number for buffer in buffers)}) == 5


def test_a_new_buffer_holds_nothing_of_an_earlier_one(connection, same_host, buffer_kind):
    with Socket(connection.info().same_host) as other:
        other.allocate(2 * MIB, buffer_kind).write(0, b"secret!!" * (MIB // 4))
    connection.await_usage(buffers=0)
    assert same_host.allocate(2 * MIB, buffer_kind).read(0, 2 * MIB).count(0) == 2 * MIB


def test_a_buffer_of_no_size_or_kind_or_of_too_many_bytes_is_refused(same_host, buffer_kind):
    for size in (0, -1, -(2**63)):
        with refused("INVALID_ARGUMENT", "bytes"):
            same_host.allocate(size, buffer_kind)
    for size in (2**50, 2**63 - 1):
        with refused("RESOURCE_EXHAUSTED"):
            same_host.allocate(size, buffer_kind)
    for kind in (0, 3):
        with refused("INVALID_ARGUMENT", "kind"):
            same_host.allocate(1, kind)


@on_cpu
def test_a_server_on_the_cpu_has_no_gpu_buffers(same_host):
    with refused("FAILED_PRECONDITION", "GPU"):
        same_host.allocate(1, GPU)


def test_a_host_buffer_cannot_be_resized_or_sealed_further(same_host):
    buffer = same_host.allocate(MIB, HOST)
    assert os.fstat(buffer.descriptor).st_size == buffer.size
    for size in (0, 2 * MIB):
        with pytest.raises(PermissionError):
            os.ftruncate(buffer.descriptor, size)
    with pytest.raises(PermissionError):
        fcntl.fcntl(buffer.descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)


def test_a_tensor_may_lie_at_any_offset_up_to_the_last_byte(same_host, buffer, table):
    same_host.run("insert", name=table, keys=tensor(KEYS))
    for offset in (0, 1, 2, 4, 8, 255, buffer.size - KEYS.nbytes - 1, buffer.size - KEYS.nbytes):
        got = same_host.run("find", name=table, keys=buffer.stage(KEYS, offset=offset))
        assert_array_equal(array(got.rows), np.arange(100), f"offset {offset}")


def test_a_tensor_that_leaves_its_buffer_is_refused(same_host, buffer, table):
    keys = buffer.stage(KEYS)
    last = buffer.size - KEYS.nbytes
    offsets = (-1, -8, -(2**63), last + 1, buffer.size, 2**32, 2**63 - 1, 2**63 - KEYS.nbytes)
    shapes = ([buffer.size // 8 + 1], [2**61], [2**61 + 1], [2**63 - 1], [-1], [2**32, 2**32])
    for bad in [at(keys, offset=x) for x in offsets] + [keys | {"shape": x} for x in shapes]:
        with refused("INVALID_ARGUMENT"):
            same_host.run("insert", name=table, keys=bad)
    assert same_host.run("get_session", name=table).size == 0


def test_every_tensor_of_every_request_is_checked(same_host, buffer, table):
    grid = f"{table}-grid"
    same_host.run("create_session", name=grid, grid={"voxel_size": [1, 1, 1]})
    keys, points, cells = tensor([0]), tensor([[0, 0, 0]], "float32"), tensor([[0, 0, 0]], "int32")
    values = [{"name": "block", "values": tensor(np.zeros((1, 100)), "uint8")}]
    lookup = {"name": table, "keys": keys}
    for request in (
        operation("import_rows", name=table, batch={"rows": keys, "keys": keys, "columns": values}),
        operation("insert", **lookup, columns=values),
        operation("find", **lookup),
        operation("find_many", finds=[lookup, lookup]),
        operation("read_rows", name=table, rows=keys),
        operation("erase", **lookup),
        operation(
            "voxelize", points=points, row_splits=tensor([0, 1]), settings={"voxel_size": [1]}
        ),
        operation("insert_points", name=grid, points=points),
        operation("find_voxels", name=grid, points=points),
        operation("find_voxels", name=grid, cells=cells),
        operation("find_nearest", name=grid, points=points),
        operation("erase_voxels", name=grid, cells=cells),
    ):
        for each in tensors_in(request):
            data = each.data
            each.staged.buffer, each.staged.offset = buffer.number, buffer.size - len(data) + 1
            with refused("INVALID_ARGUMENT", "buffer"):
                same_host.ask(operation=request)
            each.data = data
        same_host.ask(operation=request)


def test_a_columns_default_cannot_be_staged(same_host, buffer, name):
    spec = table_spec({"label": ("int64",)})
    spec["columns"][0]["default_value"] = {"constant": buffer.stage(-7)}
    with refused("INVALID_ARGUMENT", "default.*staged"):
        same_host.run("create_session", name=name, table=spec)


def test_reply_room_that_leaves_its_buffer_is_refused_before_the_write(same_host, buffer, table):
    size = buffer.size
    ranges = [(-1, 256), (0, -1), (0, size + 1), (size, 1), (size + 1, 0), (-256, 512)]
    for offset, length in [*ranges, (2**63 - 1, 2), (2, 2**63 - 1), (-(2**63), 2**63 - 1)]:
        with refused("INVALID_ARGUMENT", "reply_room"):
            same_host.run("insert", buffer.room(offset, length), name=table, keys=tensor(KEYS))
    assert same_host.run("get_session", name=table).size == 0


@pytest.mark.parametrize(
    ("offset", "length", "staged"),
    [
        (0, 0, []),
        (0, 799, []),
        (256, 800, [800]),
        (1, 800, []),
        (1, 255 + 800, [800]),
        (512, 1024 + 9999, [800]),
        (512, 1024 + 10_000, [800, 10_000]),
    ],
)
def test_what_fits_the_reply_room_is_staged_and_no_byte_outside_is_touched(
    same_host, buffer, table, offset, length, staged
):
    expected = same_host.run("find", name=table, keys=tensor(KEYS))
    buffer.write(0, b"\xaa" * 16 * KIB)
    got = same_host.run("find", buffer.room(offset, length), name=table, keys=tensor(KEYS))
    is_staged = [each.HasField("staged") for each in tensors_in(got)]
    assert is_staged == [size in staged for size in (800, 10_000)]
    assert buffer.unstage(got) == expected
    after = buffer.read(0, 16 * KIB)
    assert set(after[:offset] + after[offset + length :]) == {0xAA}


def test_a_request_and_its_reply_may_share_a_buffer(same_host, buffer, table):
    done = same_host.run("insert", buffer.room(KIB), name=table, keys=buffer.stage(KEYS))
    assert_array_equal(array(buffer.unstage(done).rows), np.arange(100))
    assert buffer.read(0, KEYS.nbytes) == KEYS.tobytes()


def test_only_the_clients_own_live_buffers_can_be_named(connection, same_host, buffer_kind, table):
    freed = same_host.allocate(KIB, buffer_kind)
    keys = freed.stage(KEYS)
    same_host.ask(free=freed.number)
    assert freed.read(0, KEYS.nbytes) == KEYS.tobytes()
    with Socket(connection.info().same_host) as stranger:
        foreign = stranger.allocate(KIB, buffer_kind)
        foreign.stage(KEYS)
        for number in (0, freed.number, foreign.number, 2**64 - 1):
            with refused("INVALID_ARGUMENT", "buffer"):
                same_host.run("insert", name=table, keys=at(keys, buffer=number))
            with refused("INVALID_ARGUMENT", "buffer"):
                same_host.run(
                    "insert", freed.room() | {"buffer": number}, name=table, keys=tensor([1])
                )
            with refused("INVALID_ARGUMENT", "buffer"):
                same_host.ask(free=number)
        done = stranger.run("insert", name=table, keys=at(keys, buffer=foreign.number))
        assert_array_equal(array(done.rows), np.arange(100))


def test_buffer_zero_does_not_name_another_tensor_of_the_request(same_host, table):
    keys = tensor(np.arange(5000))
    alias = {"dtype": keys["dtype"], "shape": keys["shape"], "staged": {"buffer": 0, "offset": 0}}
    with refused("INVALID_ARGUMENT", "buffer"):
        same_host.run("find_many", finds=[{"name": table, "keys": x} for x in (keys, alias)])


def test_a_clients_sockets_share_its_buffers_until_the_last_closes(connection, buffer_kind, table):
    offer = connection.info().same_host
    with Socket(offer) as first, Socket(offer, client=first.client) as second:
        keys = first.allocate(KIB, buffer_kind).stage(KEYS)
        first.raw.close()
        connection.await_usage(sockets=1, buffers=1)
        assert array(second.run("insert", name=table, keys=keys).inserted).all()
    connection.await_usage(sockets=0, buffers=0, buffer_bytes=0)
    with Socket(offer, client=first.client) as later, refused("INVALID_ARGUMENT"):
        later.run("find", name=table, keys=keys)


@on_cpu
@pytest.mark.parametrize("way", ["free", "close"])
def test_a_freed_buffer_keeps_its_contents_and_counts_while_it_is_mapped(connection, way):
    with Socket(connection.info().same_host) as channel:
        buffer = channel.allocate(MIB)
        buffer.write(0, b"a result")
        channel.ask(free=buffer.number) if way == "free" else channel.raw.close()
        connection.await_usage(sockets=way == "free")
        assert connection.info().usage.buffer_bytes == MIB
        assert buffer.read(0, 8) == b"a result"
    connection.await_usage(buffers=0, buffer_bytes=0)


def test_a_buffer_may_be_freed_while_a_call_uses_it(connection, same_host, buffer_kind, name):
    connection.run("create_session", name=name, table=table_spec())
    keys = np.arange(200_000)
    with Socket(connection.info().same_host, client=same_host.client) as other:
        for _ in range(5):
            buffer = same_host.allocate(4 * MIB, buffer_kind)
            request = operation("insert", name=name, keys=buffer.stage(keys))
            same_host.send(operation=request, reply_room=buffer.room(2 * MIB))
            other.ask(free=buffer.number)
            outcome = same_host.receive(may_fail=True).outcome
            if outcome.code:
                assert "buffer" in outcome.message
            else:
                assert_array_equal(array(buffer.unstage(outcome.insert).rows), keys)
            buffer.close()
    connection.await_usage(buffers=0)


def test_the_buffers_of_a_client_killed_in_mid_call_are_freed(connection, buffer_kind, name):
    connection.run("create_session", name=name, table=table_spec())
    count = 500_000
    with Socket(connection.info().same_host) as channel:
        buffer = channel.allocate(16 * MIB, buffer_kind)
        request = operation("insert", name=name, keys=buffer.stage(np.arange(count)))
        heir = subprocess.Popen(["sleep", "600"], pass_fds=[channel.raw.fileno()])
        try:
            connection.await_usage(sockets=1, buffers=1, buffer_bytes=16 * MIB)
            channel.send(operation=request, reply_room=buffer.room(8 * MIB))
            channel.close()
        finally:
            heir.kill()
            heir.wait()
    connection.await_usage(sockets=0, buffers=0, buffer_bytes=0, queued_bytes=0)
    rows = array(connection.run("find", name=name, keys=tensor(np.arange(count))).rows)
    assert (rows == -1).all() or (rows == np.arange(count)).all()
