"""The same-host channel's sockets: hellos, frames, scans, and callers that misbehave."""

import contextlib
import os
import socket
import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from server_process import ServerProcess, StartError
from wire import array, tensor
from wire_gpu import gpu_uuid
from wire_grpc import KIB, MIB, Connection, joined, on_cpu, operation, refused, table_spec
from wire_socket import HOST, LENGTH, Socket, frame


@pytest.fixture
def offer(connection):
    """ServerInfo.same_host."""
    return connection.info().same_host


@pytest.fixture
def table(connection, name):
    """Key k has row k, up to 10."""
    connection.run("create_session", name=name, table=table_spec())
    connection.run("insert", name=name, keys=tensor(np.arange(10)))
    return name


@pytest.fixture
def socket_path():
    # pytest's own folders can be longer than a socket's path may be.
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "same-host.sock"


def offer_of(server):
    with Connection(server.address) as connection:
        return connection.info().same_host


def assert_serves(channel, table):
    assert array(channel.run("find", name=table, keys=tensor([3, 99])).rows).tolist() == [3, -1]


def test_the_offer_names_an_abstract_socket_and_the_gpu(offer, server):
    assert offer.socket.startswith("@")
    assert len(offer.key) >= 16
    assert offer.gpu_uuid == (b"" if server.device == "cpu" else gpu_uuid())


@on_cpu
def test_a_hello_with_another_key_is_refused(offer):
    one_bit_off = offer.key[:-1] + bytes([offer.key[-1] ^ 1])
    for key in (b"", offer.key[:-1], offer.key + b"\0", one_bit_off):
        with Socket(offer, hello=False) as channel:
            with refused("UNAUTHENTICATED", "key"):
                channel.ask(hello={"key": key, "client": channel.client})
            assert channel.is_closed_by_server()


@on_cpu
@pytest.mark.parametrize("length", [0, 15, 17])
def test_a_hello_needs_a_client_of_16_bytes(offer, length):
    with Socket(offer, hello=False) as channel:
        with refused("INVALID_ARGUMENT", "client"):
            channel.ask(hello={"key": offer.key, "client": os.urandom(length)})
        assert channel.is_closed_by_server()


@on_cpu
def test_nothing_is_done_before_a_hello(connection, offer, table):
    for request in (
        {"operation": operation("clear_session", name=table)},
        {"allocate": {"kind": HOST, "bytes": 1}},
        {"scan": {"name": table}},
        {},
    ):
        with Socket(offer, hello=False) as channel:
            with refused("UNAUTHENTICATED", "hello"):
                channel.ask(**request)
            assert channel.is_closed_by_server()
    assert_serves(connection, table)


@on_cpu
def test_a_second_hello_is_refused(offer, same_host):
    with refused("FAILED_PRECONDITION", "hello"):
        same_host.ask(hello={"key": offer.key, "client": os.urandom(16)})


@on_cpu
def test_a_failed_request_leaves_the_socket_usable(same_host, table):
    with refused("NOT_FOUND", "absent"):
        same_host.run("find", name="absent", keys=tensor([1]))
    with refused("NOT_FOUND", "absent"):
        same_host.ask(scan={"name": "absent"})
    for empty in ({}, {"operation": {}}):
        with refused("INVALID_ARGUMENT"):
            same_host.ask(**empty)
    assert_serves(same_host, table)


@on_cpu
def test_frames_may_come_in_any_pieces(same_host, table):
    frames = [
        frame(operation=operation("find", name=table, keys=tensor(np.full(count, key))))
        for key, count in enumerate([1, 1, 5000, 1])
    ]
    for byte in frames[0]:
        same_host.raw.sendall(bytes([byte]))
    same_host.raw.sendall(b"".join(frames[1:]))
    assert [array(same_host.receive().outcome.find.rows)[-1] for _ in frames] == [0, 1, 2, 3]


@on_cpu
@pytest.mark.parametrize("hello", [False, True], ids=["before hello", "after hello"])
def test_a_bad_frame_is_told_why_and_its_socket_is_closed(connection, offer, table, hello):
    too_long = connection.info().max_message_bytes + 1
    for code, bad in (
        ("INVALID_ARGUMENT", LENGTH.pack(9) + b"\xff" * 9),
        ("RESOURCE_EXHAUSTED", LENGTH.pack(too_long)),
        ("RESOURCE_EXHAUSTED", LENGTH.pack(2**32 - 1)),
    ):
        with Socket(offer, hello=hello) as channel:
            channel.raw.sendall(bad)
            with refused(code if hello else "UNAUTHENTICATED"):
                channel.receive()
            assert channel.is_closed_by_server()
    assert_serves(connection, table)


@on_cpu
@pytest.mark.parametrize("count", [10, 10_000])
def test_a_frame_that_is_cut_short_does_nothing(connection, offer, table, count):
    whole = frame(operation=operation("erase", name=table, keys=tensor(np.arange(count))))
    for length in (2, 4, len(whole) // 2, len(whole) - 1):
        with Socket(offer) as channel:
            channel.raw.sendall(whole[:length])
            assert_serves(connection, table)
        connection.await_usage(sockets=0, queued_bytes=0)
    assert_serves(connection, table)


@on_cpu
def test_descriptors_that_a_caller_sends_are_not_kept(same_host, table):
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            request = frame(operation=operation("get_session", name=table))
            socket.send_fds(same_host.raw, [request], [theirs.fileno()])
        assert same_host.receive().outcome.get_session.size == 10
        ours.settimeout(60)
        assert ours.recv(1) == b""


def test_a_caller_that_never_reads_stalls_nobody(connection, offer, same_host, name):
    connection.run("create_session", name=name, table=table_spec({"block": ("uint8", 4 * KIB)}))
    request = frame(operation=operation("find", name=name, keys=tensor(np.arange(KIB))))
    with Socket(offer) as deaf:
        deaf.raw.sendall(request * 8)
        assert deaf.raw.recv(1, socket.MSG_PEEK)
        for key, route in enumerate([connection, same_host] * 10):
            assert array(route.run("insert", name=name, keys=tensor([key])).rows) == [key]
        assert connection.session(name).counters.requests == 21
        assert connection.info().usage.queued_bytes < 5 * MIB
        connection.run("delete_session", name=name)


def test_a_scan_gives_its_pages_and_then_ends(same_host, table):
    pages = same_host.scan(name=table, page_rows=4)
    assert [page.keys.shape for page in pages] == [[4], [4], [2]]
    assert_array_equal(joined(pages, "keys"), np.arange(10))
    with refused("FAILED_PRECONDITION", "scan"):
        same_host.ask(next_page={})
    same_host.run("clear_session", name=table)
    assert same_host.scan(name=table) == []


@on_cpu
def test_a_scan_lasts_through_allocate_and_free_but_no_other_request(connection, same_host, table):
    same_host.ask(scan={"name": table, "page_rows": 2})
    same_host.ask(free=same_host.allocate(1).number)
    assert array(same_host.ask(next_page={}).rows.keys).tolist() == [2, 3]
    assert array(same_host.ask(scan={"name": table, "page_rows": 1}).rows.keys).tolist() == [0]
    connection.await_usage(streams=1)
    assert_serves(same_host, table)
    connection.await_usage(streams=0)
    with refused("FAILED_PRECONDITION", "scan"):
        same_host.ask(next_page={})


@on_cpu
def test_a_scan_belongs_to_its_socket_and_ends_with_it(connection, offer, same_host, table):
    with Socket(offer, client=same_host.client) as scanning:
        scanning.ask(scan={"name": table, "page_rows": 2})
        with refused("FAILED_PRECONDITION", "scan"):
            same_host.ask(next_page={})
        assert array(scanning.ask(next_page={}).rows.keys).tolist() == [2, 3]
    connection.await_usage(streams=0, sockets=1)


def test_a_stopping_server_closes_every_socket_and_leaves_mappings_valid(bin_dir, server):
    with ServerProcess(bin_dir, device=server.device) as stopping, contextlib.ExitStack() as stack:
        offer = offer_of(stopping)
        stack.enter_context(Socket(offer, hello=False))
        idle, halfway = (stack.enter_context(Socket(offer)) for _ in range(2))
        buffer = idle.allocate(KIB)
        buffer.write(0, b"still here")
        halfway.raw.sendall(LENGTH.pack(MIB) + b"\x0a")
        assert stopping.stop() == 0, stopping.log
        assert idle.is_closed_by_server()
        assert buffer.read(0, 10) == b"still here"


def test_the_socket_and_its_key_change_at_each_start(cpu_deployment):
    first = offer_of(cpu_deployment)
    cpu_deployment.restart()
    second = offer_of(cpu_deployment)
    assert first.socket != second.socket
    assert first.key != second.key


def test_the_socket_may_be_a_path_which_a_killed_server_leaves_usable(bin_dir, socket_path):
    with ServerProcess(bin_dir, "--same-host-socket", socket_path) as killed:
        stale = offer_of(killed)
        killed.process.kill()
    assert stale.socket == str(socket_path)
    with ServerProcess(bin_dir, env={"HASHERY_SAME_HOST_SOCKET": str(socket_path)}) as server:
        with refused("UNAUTHENTICATED"):
            Socket(stale)
        with Socket(offer_of(server)) as channel:
            assert channel.run("get_server_info").device == "cpu"
    assert not socket_path.exists()


def test_a_relative_socket_path_is_offered_in_full(bin_dir):
    with ServerProcess(bin_dir, "--same-host-socket", "near.sock") as server:
        path = Path(offer_of(server).socket)
        assert path.is_absolute()
        assert path.is_socket()


def test_a_socket_path_that_is_taken_is_left_alone(bin_dir, socket_path):
    def assert_does_not_start():
        with pytest.raises(StartError, match=socket_path.name) as raised:
            ServerProcess(bin_dir, "--same-host-socket", socket_path).close()
        assert raised.value.returncode == 1

    with ServerProcess(bin_dir, "--same-host-socket", socket_path) as first:
        assert_does_not_start()
        Socket(offer_of(first)).close()
    socket_path.write_text("precious")
    assert_does_not_start()
    assert socket_path.read_text() == "precious"


def test_the_channel_can_be_turned_off(bin_dir):
    with (
        ServerProcess(bin_dir, "--same-host-socket", "off") as server,
        Connection(server.address) as connection,
    ):
        assert not connection.info().HasField("same_host")
