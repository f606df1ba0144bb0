"""Metrics and probes, as Prometheus and Kubernetes see them."""

import functools
import re
import socket
import subprocess

import numpy as np
import pytest
from every_call import (
    FROZEN,
    GRID,
    KEYS,
    MAP,
    OPERATIONS,
    TABLE,
    call_for,
    call_method,
    create_sessions,
)
from file_lease import holding_up_readers
from guarded_server import ROOT, SECRET, GuardedServer
from held_queue import await_queued
from installed_tools import needs, program
from prometheus_process import Prometheus
from server_process import PATIENCE_SECONDS, ServerProcess, failed_start
from waiting import wait_until
from wire import tensor
from wire_grpc import KIB, MIB, Connection, code_of, operation, refused, table_spec
from wire_metrics import Metrics, get
from wire_socket import Socket

from hashery._protocol import message

READER = f"reader-{SECRET}"
METRICS_FLAGS = ("--metrics-listen", "127.0.0.1:0")


@pytest.fixture(scope="module")
def shared_server(bin_dir):
    with GuardedServer(bin_dir, [f"{READER} read *"], *METRICS_FLAGS) as server:
        yield server


@pytest.fixture(scope="module", autouse=True)
def prometheus(shared_server):
    return shared_server.enter_context(Prometheus([shared_server.process.metrics_address]))


@pytest.fixture
def guarded(shared_server):
    yield shared_server
    shared_server.delete_sessions()


@pytest.fixture
def scrape(guarded):
    return lambda: Metrics(guarded.process.metrics_address)


@pytest.fixture
def rise(scrape):
    """Gives a function for how much a metric has risen since."""

    def since():
        before = scrape()
        return lambda name, **labels: scrape().rise_since(before, name, **labels)

    return since


@pytest.mark.parametrize("kind", OPERATIONS)
def test_an_operation_is_counted_and_timed_once_on_each_route(guarded, scrape, kind):
    create_sessions(guarded.root)
    offer = guarded.offer(ROOT)
    before, codes = scrape(), []
    request = call_for("pipeline", kind).request
    codes.append(guarded.root.start(kind, **request).code().name)
    with guarded.root.pipeline() as pipeline, Socket(offer) as channel:
        codes.append(code_of(*pipeline.exchange(operation(kind, **request))))
        channel.send(operation=operation(kind, **request))
        codes.append(code_of(channel.receive(may_fail=True).outcome))
    risen = functools.partial(scrape().rise_since, before)
    assert codes[0] == ("FAILED_PRECONDITION" if kind == "set_standby" else "OK")
    for code in set(codes):
        assert risen("calls_total", operation=kind, code=code) == codes.count(code)
    assert risen("calls_total") == risen("call_seconds_count", operation=kind) == 3
    assert 0 < risen("call_seconds_sum", operation=kind) < PATIENCE_SECONDS


def test_storage_calls_and_each_page_of_a_scan_are_counted(guarded, rise):
    backup = create_sessions(guarded.root)
    for method in ("Snapshot", "Backup", "Restore"):
        risen = rise()
        call_method(guarded.root, method, backup)
        assert risen("calls_total", operation=method.lower(), code="OK") == 1
        assert risen("call_seconds_count", operation=method.lower()) == 1
    with Socket(guarded.root.info().same_host) as channel:
        for route in (guarded.root, channel):
            for kind, name in (("scan", TABLE), ("scan_voxels", GRID)):
                risen = rise()
                pages = len(getattr(route, kind)(name=name, page_rows=1))
                # Finding that there is no further page may count too.
                assert risen("calls_total", operation=kind, code="OK") in (pages, pages + 1)


def test_refusals_are_counted_by_code_and_leave_no_callers_text(guarded, rise, scrape):
    risen = rise()
    for token, code, name in (
        (None, "UNAUTHENTICATED", TABLE),
        (f"unknown-{SECRET}", "UNAUTHENTICATED", TABLE),
        (READER, "PERMISSION_DENIED", TABLE),
        (ROOT, "NOT_FOUND", SECRET),
        (ROOT, "(NOT_FOUND|INVALID_ARGUMENT)", f'"}} 1\n{SECRET}'),
    ):
        with refused(code):
            guarded.connection(token).run("insert", **KEYS | {"name": name})
    assert risen("calls_total", operation="insert", code="UNAUTHENTICATED") == 2
    assert risen("calls_total", operation="insert", code="PERMISSION_DENIED") == 1
    assert risen("calls_total", operation="insert") == 5
    for method, kind in (("Scan", "scan"), ("Backup", "backup"), ("Restore", "restore")):
        with refused("UNAUTHENTICATED"):
            call_method(guarded.connection(None), method, b"")
        assert risen("calls_total", operation=kind, code="UNAUTHENTICATED") == 1
    assert SECRET not in scrape().text


def test_the_engines_counters_follow_its_work(guarded, rise):
    root = guarded.root
    root.run("create_session", name=TABLE, table=table_spec())
    risen = rise()
    root.run("insert", name=TABLE, keys=tensor(np.arange(100)))
    root.run("find", **KEYS)
    counts = [risen(f"{x}_total") for x in ("requests", "launches", "elements", "log_syncs")]
    assert counts == [2, 2, 102, 1]
    assert risen("queue_seconds_count") == 2
    assert 0 <= risen("queue_seconds_sum") <= risen("call_seconds_sum")
    with root.pipeline() as pipeline, refused("DEADLINE_EXCEEDED"):
        pipeline.run("find", **KEYS, timeout_micros=1)
    root.call("Snapshot", message("SnapshotRequest", name=TABLE))
    assert (risen("dropped_total"), risen("snapshots_total")) == (1, 1)


def test_gauges_show_what_callers_hold_until_they_let_go(guarded, scrape):
    root, names = guarded.root, ("streams", "sockets", "buffers", "buffer_bytes", "queued_bytes")
    root.run("create_session", name=TABLE, table=table_spec({"block": ("uint8", 4 * KIB)}))
    with root.pipeline(), Socket(root.info().same_host) as deaf:
        for _ in range(2):
            deaf.allocate(MIB)
        deaf.send(operation=operation("find", name=TABLE, keys=tensor(np.arange(KIB))))
        await_queued(root, 4 * MIB)
        root.await_usage(streams=1, sockets=1)
        *counts, queued = map(scrape().one, names)
        assert counts == [1, 1, 2, 2 * MIB]
        assert 4 * MIB <= queued < 5 * MIB
    wait_until(lambda: not any(map(scrape().one, names)), "gauges of 0")
    metrics, info = scrape(), root.info()
    assert metrics.one("sessions") == 1
    assert metrics.one("memory_bytes") == info.memory_bytes > 0
    assert metrics.one("memory_limit_bytes") == info.memory_limit_bytes


def test_a_sessions_metrics_follow_it_and_go_with_it(guarded, scrape):
    root = guarded.root
    create_sessions(root)
    metrics = scrape()
    for session in guarded.sessions():
        for name, value in (
            ("rows", session.size),
            ("memory_bytes", session.memory_bytes),
            ("disk_bytes", session.disk_bytes),
            ("serving", 1),
        ):
            assert metrics.one(f"session_{name}", session=session.name) == value
    root.run("rename_session", name=TABLE, new_name="renamed")
    for name in (FROZEN, GRID, MAP):
        root.run("delete_session", name=name)
    assert scrape().samples("session_rows") == [({"session": "renamed"}, 3)]
    assert "team-" not in scrape().text


def test_lag_rises_with_writes_and_falls_with_a_flush_or_a_snapshot(guarded, scrape):
    root = guarded.root
    root.run("create_session", name=TABLE, table=table_spec(durability="DURABILITY_ASYNC"))

    def lag(name):
        return scrape().one(f"session_{name}", session=TABLE)

    def is_unflushed_after_a_write():
        root.run("insert", **KEYS, on_conflict="ON_CONFLICT_REPLACE")
        return lag("unflushed_bytes") > 0

    for key in range(3):
        root.run("insert", name=TABLE, keys=tensor([key + 100]))
    assert lag("writes_since_snapshot") == 3
    wait_until(is_unflushed_after_a_write, "unflushed bytes")
    wait_until(lambda: lag("unflushed_bytes") == 0, "the flush")
    wait_until(lambda: lag("snapshot_age_seconds") >= 1, "an older snapshot")
    age = lag("snapshot_age_seconds")
    root.call("Snapshot", message("SnapshotRequest", name=TABLE))
    assert 0 <= lag("snapshot_age_seconds") < age < PATIENCE_SECONDS
    assert lag("writes_since_snapshot") == 0


def test_a_histograms_buckets_add_up_to_its_count(guarded, scrape):
    create_sessions(guarded.root)
    metrics = scrape()
    for name, labels in (("call_seconds", {"operation": "insert"}), ("queue_seconds", {})):
        buckets = [(float(x["le"]), n) for x, n in metrics.samples(f"{name}_bucket", **labels)]
        bounds, counts = map(list, zip(*buckets, strict=True))
        assert (bounds, counts) == (sorted(set(bounds)), sorted(counts))
        assert buckets[-1] == (np.inf, metrics.one(f"{name}_count", **labels))
        assert counts[-2] > 0


def test_odd_http_callers_do_not_hold_up_a_probe(guarded):
    address = guarded.process.metrics_address
    host, port = address.split(":")
    assert get(address, "/metrics?a=b").getheader("Content-Type").startswith("text/plain")
    assert get(address, "/other").status == 404
    with (
        socket.create_connection((host, port)),
        socket.create_connection((host, port)) as halfway,
        socket.create_connection((host, port)) as garbled,
    ):
        halfway.sendall(b"GET /metr")
        garbled.sendall(b"\x16\x03\x01\0\xff\r\n\r\n")
        assert get(address, "/healthz").status == 200
        halfway.sendall(b"ics HTTP/1.1\r\nHost: a\r\n\r\n")
        # Had the probe waited for it, the server would have given up on this one first.
        assert halfway.makefile("rb").readline().split()[1] == b"200"


def test_a_recovering_server_is_alive_but_not_ready(cpu_deployment):
    with Connection(cpu_deployment.address) as connection:
        create_sessions(connection)
    cpu_deployment.stop()
    damaged = cpu_deployment.files_of(GRID, "*.snapshot")[-1]
    damaged.write_bytes(damaged.read_bytes()[:-1])
    with holding_up_readers(cpu_deployment.files_of(TABLE, "*.snapshot")[-1]) as is_awaited:
        cpu_deployment.start(*METRICS_FLAGS, wait=False)
        wait_until(is_awaited, "the server to open the snapshot")
        address = re.search(r"metrics are at \S*?(127[\d.:]+)", cpu_deployment.server.log)[1]
        assert [get(address, x).status for x in ("/healthz", "/readyz")] == [200, 503]
        assert Metrics(address).total("session_serving", session=TABLE) == 0
    cpu_deployment.server.await_ready()
    assert cpu_deployment.server.metrics_address == address
    assert [get(address, x).status for x in ("/healthz", "/readyz")] == [200, 200]
    metrics = Metrics(address)
    assert [metrics.one("session_serving", session=x) for x in (GRID, TABLE)] == [0, 1]


def test_a_stopping_server_is_alive_but_not_ready(bin_dir):
    with ServerProcess(bin_dir, *METRICS_FLAGS) as server, Connection(server.address) as connection:
        connection.run("create_session", name=TABLE, table=table_spec({"a": ("uint8", 4 * KIB)}))
        with connection.pipeline() as unread:
            unread.send(operation("find", name=TABLE, keys=tensor(np.arange(4 * KIB))))
            await_queued(connection, 16 * MIB)
            server.process.terminate()
            wait_until(lambda: get(server.metrics_address, "/readyz").status == 503, "not ready")
            assert get(server.metrics_address, "/healthz").status == 200
        connection.close()
        assert server.process.wait(PATIENCE_SECONDS) == 0


def test_a_metrics_address_that_is_wrong_or_taken_stops_the_start(bin_dir, guarded):
    error = failed_start(bin_dir, "--metrics-listen", "127.0.0.1")
    assert (error.returncode, "--metrics-listen" in error.log) == (2, True)
    taken = guarded.process.metrics_address
    error = failed_start(bin_dir, "--metrics-listen", taken)
    assert (error.returncode, taken in error.log) == (1, True)


@needs("promtool")
def test_promtool_finds_no_fault_in_the_text(guarded, scrape):
    create_sessions(guarded.root)
    command = [program("promtool"), "check", "metrics"]
    checked = subprocess.run(command, input=scrape().text, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


@needs("prometheus")
def test_a_real_prometheus_scrapes_the_server(guarded, prometheus):
    create_sessions(guarded.root)
    values = prometheus.values
    guarded.root.run("insert", name=TABLE, keys=tensor(np.arange(1234)))
    wait_until(lambda: values(f'hashery_session_rows{{session="{TABLE}"}}') == [1234], "a scrape")
    assert values("up") == [1]
    (median,) = values('histogram_quantile(0.5, hashery_call_seconds_bucket{operation="insert"})')
    assert 0 < median < PATIENCE_SECONDS
