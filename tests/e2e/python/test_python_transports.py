"""The Python client picks its transport, and looks after its sockets and buffers."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from deployment import each_stop, each_transport
from numpy.testing import assert_array_equal
from relay import Relay
from server_process import PATIENCE_SECONDS, ServerProcess, freeze
from waiting import wait_until

import hashery
from hashery import _threads, _transports
from hashery._protocol import message
from hashery._transport import attachments, loans, same_host, same_host_socket, staging
from hashery._transport.socket_pool import SocketPool

# Enough for a request and its reply to go through a buffer.
KEYS = np.arange(20_000)


@pytest.fixture(scope="module")
def own_server(bin_dir):
    with ServerProcess(bin_dir) as process:
        yield process


@pytest.fixture
def usage(own_server):
    """Gives the server's usage. It checks that all is given back by the end of the test."""
    with hashery.connect(own_server.address, transport="grpc") as watcher:
        yield lambda: watcher.info().usage

        def is_anything_held():
            held = watcher.info().usage
            return held.queued_bytes or held.streams or held.sockets or held.buffers

        wait_until(lambda: not is_anything_held(), "the server to hold nothing")


def filled(client, name):
    table = client.create_table(name, columns={"double": "int64"}, durability="async")
    table.insert(KEYS, {"double": 2 * KEYS})
    return table


def assert_serves(table):
    assert_array_equal(table.find(KEYS[::-1])["double"], 2 * KEYS[::-1])


def test_on_the_servers_host_calls_leave_grpc(cpu_server, name):
    with closing(Relay(cpu_server.address)) as relay, hashery.connect(relay.address) as client:
        assert client.transport == "same_host"
        table = filled(client, name)
        assert_serves(table)
        assert sum(map(len, table.scan())) == len(KEYS)
        table.snapshot()
        assert set(relay.requests) == {"GetServerInfo", "Snapshot"}


def test_grpc_can_be_asked_for(own_server, usage, name):
    with hashery.connect(own_server.address, transport="grpc") as client:
        assert_serves(filled(client, name))
        assert (client.transport, usage().sockets) == ("grpc", 0)


@pytest.mark.parametrize(("where", "cause"), [("off", "switched off"), ("gone", "cannot connect")])
def test_a_channel_out_of_reach_leaves_grpc_or_an_error(bin_dir, cpu_deployment, where, cause):
    path = cpu_deployment.folder / "same-host"
    with ServerProcess(bin_dir, "--same-host-socket", path if where == "gone" else "off") as server:
        path.unlink(missing_ok=True)
        with hashery.connect(server.address) as client:
            assert client.transport == "grpc"
            assert_serves(filled(client, "table"))
        with pytest.raises(hashery.FailedPreconditionError, match=f"no same-host .*{cause}"):
            hashery.connect(server.address, transport="same_host")


def test_warm_calls_share_one_socket_and_their_buffers(own_server, usage, name):
    with hashery.connect(own_server.address) as client:
        table = client.create_table(name, durability="none")
        table.insert(KEYS[:1024])
        assert (usage().sockets, usage().buffers) == (1, 0)
        first = table.find(KEYS)
        # The second is lent to the large results. One that was outgrown counts until the server's
        # threads have let go of it.
        for size, buffers in [(10**4, 1), (10**6, 2), (10**5, 2), (10**6, 2)]:
            assert table.find(np.arange(size)[::-1]).found.sum() == 1024
            wait_until(lambda count=buffers: usage().buffers == count, f"{buffers} buffers")
            assert usage().sockets == 1
    assert_array_equal(first.found, KEYS < 1024)


def test_an_idle_client_keeps_only_so_much(own_server, usage, name, monkeypatch):
    monkeypatch.setattr(staging, "_MOST_IDLE_BYTES", 2**23)
    for module in (staging, loans):
        monkeypatch.setattr(module, "MOST_LENT_HOST_BYTES", 2**22)
    with hashery.connect(own_server.address) as client:
        client.create_table(name).find(np.arange(10**6))
        wait_until(lambda: usage().buffer_bytes == 0, "the buffers to be freed")


def test_a_dropped_client_gives_everything_back(own_server, usage, name):
    table = filled(hashery.connect(own_server.address), name)
    assert usage().buffers == 1
    del table
    wait_until(lambda: usage().sockets == 0, "the socket to close")


def test_threads_get_their_own_answers_whether_or_not_they_poll(cpu_server, name, monkeypatch):
    def look_up(seed):
        keys = np.random.default_rng(seed).choice(KEYS, [10, 5000, 50_000][seed % 3])
        return np.array_equal(table.find(keys)["double"], 2 * keys)

    for cores in (1, 16):
        monkeypatch.setattr(same_host_socket, "usable_cores", lambda cores=cores: cores)
        with hashery.connect(cpu_server.address) as client, ThreadPoolExecutor(8) as pool:
            table = filled(client, f"{name}.{cores}")
            assert all(pool.map(look_up, range(100)))


@pytest.mark.parametrize(
    ("quota", "cores"), [("250000 100000", 3), ("9000000 100000", 16), ("max 100000", 16)]
)
def test_a_containers_quota_limits_the_cores_in_use(tmp_path, monkeypatch, quota, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr(_threads, "_CPU_QUOTA", tmp_path / "cpu.max")
    (tmp_path / "cpu.max").write_text(f"{quota}\n")
    assert _threads.usable_cores() == cores


def test_calls_go_on_without_a_buffer_or_another_socket(bin_dir):
    flags = ("--max-buffer-bytes", "4KiB", "--max-sockets", "1")
    with ServerProcess(bin_dir, *flags) as server, hashery.connect(server.address) as client:
        table = filled(client, "table")
        assert_serves(table)
        with closing(table.scan(page_rows=1)) as pages:
            next(pages)
            assert_serves(table)
            assert sum(map(len, table.scan())) == len(KEYS)
            assert (client.info().usage.sockets, client.info().usage.buffers) == (1, 0)
        assert client.transport == "same_host"


def test_a_client_that_was_refused_a_socket_tries_again_later(bin_dir, monkeypatch):
    monkeypatch.setattr(_transports, "_SECONDS_BETWEEN_GREETINGS", 0.05)
    with ServerProcess(bin_dir, "--max-sockets", "1") as server:
        with hashery.connect(server.address):
            late = hashery.connect(server.address)
            assert late.transport == "grpc"
        with late:
            wait_until(lambda: late.info() and "same_host" in repr(late), "the client to move")


def test_a_scan_left_early_does_not_cost_later_calls_their_buffers(own_server, usage, name):
    with hashery.connect(own_server.address) as client:
        table = filled(client, name)
        for _ in range(3):
            assert next(table.scan()).keys[-1] == KEYS[-1]
            assert_serves(table)
        wait_until(lambda: (usage().streams, usage().buffers) == (0, 1), "the scans to end")


@each_stop
def test_a_client_finds_the_channel_of_a_restarted_server(cpu_deployment, stop):
    with cpu_deployment.connect(retry_time=0) as client:
        table = filled(client, "table")
        cpu_deployment.restart(stop)
        assert_serves(table)
        assert (client.transport, client.info().usage.buffers) == ("same_host", 1)


@each_transport
def test_a_call_that_times_out_or_is_interrupted_does_not_spoil_the_next(cpu_deployment):
    table = filled(cpu_deployment.client, "table")
    process = cpu_deployment.server.process
    freeze(process)
    try:
        with pytest.raises(hashery.DeadlineExceededError, match=r"timeout of 0\.05 s; the outcome"):
            table.with_timeout(0.05).insert(KEYS)
        threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            table.find(-KEYS)
    finally:
        process.send_signal(signal.SIGCONT)
    assert_serves(table)
    wait_until(lambda: cpu_deployment.client.info().usage.buffers <= 1, "old buffers to be freed")


@each_transport
def test_closing_a_client_ends_a_call_in_flight(cpu_deployment):
    table = filled(cpu_deployment.client, "table")
    process = cpu_deployment.server.process
    freeze(process)
    try:
        with ThreadPoolExecutor(1) as pool:
            call = pool.submit(table.find, [1])
            time.sleep(0.05)
            cpu_deployment.client.close()
            with pytest.raises(hashery.Error, match="closed"):
                call.result(PATIENCE_SECONDS)
    finally:
        process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    "damage",
    [
        lambda rows: setattr(rows.staged, "offset", 2**40),
        lambda rows: setattr(rows.staged, "offset", -256),
        lambda rows: setattr(rows.staged, "offset", 0),
        lambda rows: setattr(rows.staged, "buffer", rows.staged.buffer + 1),
        lambda rows: setattr(rows.staged, "buffer", 0),
        lambda rows: rows.shape.append(2**40),
        lambda rows: rows.shape.extend([-1, -1]),
        lambda rows: setattr(rows, "data", b"short"),
    ],
    ids=["far", "negative", "input", "other buffer", "no buffer", "long", "shape", "short"],
)
def test_a_reply_that_points_outside_its_room_is_an_error(cpu_client, name, monkeypatch, damage):
    table = filled(cpu_client, name)

    def decode_damaged(reply_class, payload):
        reply, attached = attachments.decode(reply_class, payload)
        damage(reply.outcome.find.rows)
        return reply, attached

    with monkeypatch.context() as patch:
        patch.setattr(same_host, "decode", decode_damaged)
        with pytest.raises(hashery.Error, match="malformed"):
            table.find(KEYS)
    assert_serves(table)


def test_a_reply_that_comes_a_byte_at_a_time_is_read_whole(cpu_client, name, monkeypatch):
    table = filled(cpu_client, name)
    monkeypatch.setattr(same_host_socket, "_FIRST_READ_BYTES", 1)
    assert table.find([3, -3]).rows.tolist() == [3, -1]
    assert table.find(np.arange(10**6)).found.sum() == len(KEYS)


def test_attached_tensors_are_encoded_as_protobuf_would():
    blobs = [np.random.default_rng(size).bytes(size) for size in (2**15, 3, 2**21 + 1)]
    columns = [{"name": "c", "values": {"shape": [len(blob)], "data": blob}} for blob in blobs]
    plain = message("ImportRowsRequest", batch={"columns": columns}, request_id={"client": 7})
    detached, attached = attachments.decode(type(plain), plain.SerializeToString())
    assert [bytes(view) for view in attached] == [blobs[0], blobs[2]]
    assert detached.ByteSize() < 100
    assert attachments.encode(detached, attached) == plain.SerializeToString()
    with pytest.raises(hashery.Error, match="malformed"):
        attachments.decode(type(plain), plain.SerializeToString()[:-100])


@pytest.mark.parametrize("transport", ["grpc", "same_host"])
def test_a_restart_before_a_socket_is_opened_is_retried(cpu_deployment, transport, monkeypatch):
    """Under "grpc" the first socket is the one that maps the table."""
    cpu_deployment.client.create_table("t").freeze()
    take = SocketPool.take

    def restart_and_take(pool, deadline):
        monkeypatch.setattr(SocketPool, "take", take)
        cpu_deployment.restart(signal.SIGKILL)
        return take(pool, deadline)

    monkeypatch.setattr(SocketPool, "take", restart_and_take)
    with cpu_deployment.connect(transport=transport) as client, client.table("t").map() as view:
        assert not view.find([1]).found.any()
    assert SocketPool.take is take
