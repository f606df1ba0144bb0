"""Connections and descriptors are bounded, and the probes say whether new clients can get in."""

import contextlib
import resource
import signal
import socket
import struct
import time

import pytest
import wire
from server_process import PATIENCE_SECONDS, ServerProcess
from simulated_host import peak_resident_bytes
from waiting import wait_until
from wire import array, tensor
from wire_grpc import KIB, MIB, Connection, operation, refused, reply_in, table_spec
from wire_http2 import send_and_read_nothing, tcp_socket
from wire_metrics import Metrics, get

from hashery._protocol import message

METRICS = ("--metrics-listen", "127.0.0.1:0")
SERVING, NOT_SERVING = [1], [2]


@contextlib.contextmanager
def idle_connections(address, count):
    with contextlib.ExitStack() as sockets:
        yield [sockets.enter_context(tcp_socket(address)) for _ in range(count)]


def await_close(raw):
    raw.settimeout(PATIENCE_SECONDS)
    with contextlib.suppress(ConnectionResetError):
        while raw.recv(KIB):
            pass


def limit_descriptors(server, count):
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (count, count))


def probes(server):
    return [get(server.metrics_address, path).status for path in ("/healthz", "/readyz")]


def test_idle_connections_cannot_take_the_last_descriptors(bin_dir):
    with ServerProcess(bin_dir, *METRICS) as server, Connection(server.address) as connection:
        limit_descriptors(server, 256)
        for name in ("kept", "deleted"):
            connection.run("create_session", name=name, table=table_spec())
        with idle_connections(server.address, 276) as sockets:
            await_close(sockets[-1])
            info = connection.info()
            assert 200 < info.usage.connections < info.usage.descriptors < info.limits.descriptors
            connection.run("delete_session", name="deleted")
            connection.run("insert", name="kept", keys=tensor([1]))
            connection.call("Snapshot", message("SnapshotRequest", name="kept"))
            with refused("RESOURCE_EXHAUSTED", "ulimit -n"):
                connection.run("create_session", name="new", table=table_spec())
            assert Metrics(server.metrics_address).one("max_descriptors") == 256
        connection.await_usage(connections=1)
        with Connection(server.address) as newcomer:
            newcomer.run("create_session", name="new", table=table_spec())
        assert server.log.count("refusing connections") == 1


def test_connections_that_are_reset_before_they_are_accepted_keep_no_descriptor(bin_dir):
    with ServerProcess(bin_dir) as server:
        server.process.send_signal(signal.SIGSTOP)
        with idle_connections(server.address, 20) as sockets:
            for raw in sockets:
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        server.process.send_signal(signal.SIGCONT)
        with Connection(server.address) as connection:
            connection.await_usage(connections=1)


def test_sessions_leave_descriptors_for_the_client_that_deletes_one(bin_dir):
    with ServerProcess(bin_dir) as server, Connection(server.address) as connection:
        limit_descriptors(server, 64)
        creates = (
            connection.run("create_session", name=f"t{x}", table=table_spec()) for x in range(64)
        )
        with refused("RESOURCE_EXHAUSTED", "ulimit -n"):
            list(creates)
        with Connection(server.address) as newcomer:
            newcomer.run("delete_session", name="t0")


def test_the_server_accepts_again_after_it_had_no_descriptor_at_all(bin_dir):
    with ServerProcess(bin_dir) as server:
        pid, kind = server.process.pid, resource.RLIMIT_NOFILE
        usual = resource.prlimit(pid, kind)
        resource.prlimit(pid, kind, (3, usual[1]))
        with idle_connections(server.address, 5):
            time.sleep(0.2)  # For the server to try them, and fail.
        resource.prlimit(pid, kind, usual)
        wait_until(lambda: wire.check_health(server.address, "") == SERVING, "an answer")


def test_connections_past_the_limit_are_closed_until_there_is_room(bin_dir):
    with (
        ServerProcess(bin_dir, "--max-connections", "3") as server,
        Connection(server.address) as connection,
    ):
        connection.await_usage(connections=1)
        with idle_connections(server.address, 3) as sockets:
            await_close(sockets[-1])
            assert connection.info().usage.connections == 3
        connection.await_usage(connections=1)
        assert wire.check_health(server.address, "") == SERVING


def test_the_probes_fail_when_an_address_can_no_longer_be_reached(bin_dir, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "socket"
    with ServerProcess(bin_dir, *METRICS, listen=["127.0.0.1:0", f"unix:{path}"]) as server:
        assert probes(server) == [200, 200]
        path.unlink()
        assert probes(server) == [503, 503]
        assert wire.check_health(server.address, "") == NOT_SERVING


@pytest.mark.parametrize("wide_window", [False, True])
def test_a_connection_that_reads_no_small_replies_holds_a_bounded_share(bin_dir, wide_window):
    find = {"name": "wide", "keys": tensor([1])}
    with (
        ServerProcess(bin_dir, "--max-queued-bytes", "16MiB") as server,
        Connection(server.address) as connection,
    ):
        connection.run("create_session", name="wide", table=table_spec({"b": ("uint8", 30_000)}))
        connection.run("create_session", name="other", table=table_spec({"b": ("uint8", 30_000)}))
        before, most = peak_resident_bytes(server), connection.info().limits.calls
        request, calls_seen = message("FindRequest", **find), []

        # A burst may fill its own session's queue for a moment.
        def find_beside_it():
            assert array(connection.run("find", name="other", keys=tensor([1])).rows) == [-1]
            calls_seen.append(connection.info().usage.calls)

        with send_and_read_nothing(
            server.address, "Find", request, 30_000, wide_window=wide_window, pace=find_beside_it
        ):
            find_beside_it()
        connection.await_usage(calls=1)
        assert most / 2 < max(calls_seen) <= most
        assert peak_resident_bytes(server) - before < 250 * MIB


def test_pipelines_wait_for_their_readers_when_calls_are_scarce(bin_dir):
    find = operation("find", name="wide", keys=tensor([1]))
    with (
        ServerProcess(bin_dir, "--max-calls", "40") as server,
        Connection(server.address) as connection,
    ):
        connection.run("create_session", name="wide", table=table_spec({"b": ("uint8", 30_000)}))
        with connection.pipeline() as pipeline:
            pipeline.send(*[find] * 600)
            wait_until(lambda: connection.info().usage.calls > 20, "unread replies")
            for _ in range(600):
                assert connection.info().usage.calls < 30
                reply_in(next(pipeline.outcomes), "find")


ENDLESS_REQUESTS = {
    "chunked body": b"POST /metrics HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n10000000\r\n",
    "body": b"PUT /metrics HTTP/1.1\r\n\r\n",
    "header": b"GET /metrics HTTP/1.1\r\nName: ",
    "path": b"GET /",
}


@pytest.mark.parametrize("start", ENDLESS_REQUESTS.values(), ids=ENDLESS_REQUESTS)
def test_the_metrics_port_refuses_an_endless_request_unread(bin_dir, start):
    with ServerProcess(bin_dir, *METRICS) as server, tcp_socket(server.metrics_address) as raw:
        raw.settimeout(PATIENCE_SECONDS)
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 64 * KIB)
        with pytest.raises(ConnectionError):
            raw.sendall(start + b"x" * 16 * MIB)
        assert probes(server) == [200, 200]


def test_idle_connections_to_the_metrics_port_hold_few_descriptors(bin_dir):
    with ServerProcess(bin_dir, *METRICS) as server, Connection(server.address) as connection:
        before = connection.info().usage.descriptors
        with idle_connections(server.metrics_address, 200) as sockets:
            await_close(sockets[-1])
            assert connection.info().usage.descriptors < before + 32
