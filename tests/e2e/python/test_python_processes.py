"""Clients and handles work in other processes, whether they come by a pickle or by a fork."""

import copy
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import wire
from deployment import each_transport
from numpy.testing import assert_array_equal
from server_process import PATIENCE_SECONDS, clean_environment, freeze
from waiting import wait_until

import hashery
from hashery._transport import grpc_fork

# Python warns of any fork of a process with threads, which is the very case under test.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:os.fork")

KEYS = np.arange(10_000)


def count_up(table):
    return table.insert(KEYS, {"n": np.ones_like(KEYS)}, on_conflict="add", return_columns="n")


def fork(work):
    """Runs `work` in a child, and gives a function that waits for it and checks that it passed."""
    if not (child := os.fork()):
        signal.alarm(PATIENCE_SECONDS)
        try:
            work()
        except BaseException:
            os.write(2, traceback.format_exc().encode())
            os._exit(1)
        os._exit(0)

    def join():
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0

    return join


@each_transport
def test_a_pickled_handle_has_its_own_connection_ids_and_no_secret(cpu_client, name, transport):
    table = cpu_client.create_table(name, columns={"n": "int64"})
    grid = cpu_client.create_grid(f"{name}.grid", 2)
    count_up(table)
    pickled = pickle.dumps((cpu_client, table, grid))
    assert wire.call(cpu_client.address, "GetServerInfo").same_host.key not in pickled
    for client, other, other_grid in (pickle.loads(pickled), copy.deepcopy(pickle.loads(pickled))):
        with client:
            assert "not yet connected" in repr(client)
            count_up(other)
            assert (client.transport, other_grid.voxel_size) == (transport, (2, 2, 2))
    assert set(count_up(table)["n"].tolist()) == {4}


@each_transport
def test_forked_children_and_their_busy_parent_do_not_disturb_each_other(
    cpu_client, name, transport
):
    table = cpu_client.create_table(name, columns={"n": "int64"}, durability="none")
    count_up(table)
    is_over, seen = threading.Event(), []

    def read_on():
        while not is_over.is_set():
            seen.append(len(set(table.find(KEYS)["n"].tolist())))

    def work():
        assert cpu_client.transport == transport
        for _ in range(10):
            assert len(set(count_up(table)["n"].tolist())) == 1
        cpu_client.close()

    reader = threading.Thread(target=read_on)
    reader.start()
    try:
        for join in [fork(work) for _ in range(3)]:
            join()
        assert reader.is_alive()
    finally:
        is_over.set()
        reader.join()
    assert set(seen) == {1}
    assert set(count_up(table)["n"].tolist()) == {32}


@pytest.mark.parametrize("transport", ["grpc"])
def test_a_fork_waits_for_a_grpc_call_in_flight(cpu_deployment):
    process, is_resumed = cpu_deployment.server.process, threading.Event()

    def resume():
        is_resumed.set()
        process.send_signal(signal.SIGCONT)

    def work():
        assert is_resumed.is_set()

    freeze(process)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(cpu_deployment.client.info)
        try:
            wait_until(lambda: grpc_fork.GATE._calls, "the call to begin")
        finally:
            threading.Timer(0.2, resume).start()
        fork(work)()
        assert call.result().sessions == 0


def test_grpc_starts_no_thread_in_a_child_on_its_way_to_exec(cpu_server):
    """Such a thread aborts the child if it wakes after `subprocess` has closed its descriptors."""
    program = f"""
import os, subprocess, hashery
client = hashery.connect({cpu_server.address!r}, transport="grpc")
assert "GRPC_ENABLE_FORK_SUPPORT" not in os.environ
count_threads = lambda: os.write(1, b"%d" % len(os.listdir("/proc/self/task")))
subprocess.run(["true"], preexec_fn=count_threads, check=True)
client.info()
"""
    command = [sys.executable, "-c", program]
    assert subprocess.check_output(command, env=clean_environment(), timeout=60) == b"1"


@pytest.mark.parametrize("transport", ["grpc"])
def test_a_forked_child_has_all_of_grpc(cpu_client, name, tmp_path):
    table = cpu_client.create_table(name, columns={"n": "int64"}, durability="async")
    count_up(table)
    pages, parents_pipeline = table.scan(page_rows=1), cpu_client.pipeline()
    next(pages)

    def work():
        assert table.find(np.arange(10**6), columns=[]).found.sum() == len(KEYS)
        assert sum(map(len, table.scan(page_rows=1000))) == len(KEYS)
        with cpu_client.pipeline() as pipeline:
            erased = [pipeline.submit(table.erase, [key]) for key in range(50)]
        assert all(future.result().erased[0] for future in erased)
        table.backup(tmp_path / "backup")
        with hashery.connect(cpu_client.address) as fresh:
            assert fresh.restore(f"{name}.copy", tmp_path / "backup").size == len(KEYS) - 50
        with pytest.raises(hashery.NotFoundError):
            cpu_client.table("absent")
        for inherited in (lambda: next(pages), lambda: parents_pipeline.submit(table.find, [1])):
            with pytest.raises(hashery.FailedPreconditionError, match="another process"):
                inherited()
        fork(lambda: table.insert([-1]))()

    fork(work)()
    assert table.find([-1]).found.tolist() == [True]
    assert len(next(pages)) == 1


@each_transport
def test_a_forked_child_rides_through_a_restart(cpu_deployment, transport):
    table = cpu_deployment.client.create_table("table", columns={"n": "int64"})

    def work():
        calls = 0
        while not table.find([-1]).found[0]:
            calls += 1
            assert count_up(table)["n"][0] == calls
        assert cpu_deployment.client.transport == transport

    join = fork(work)
    wait_until(lambda: len(table), "the child's first write")
    cpu_deployment.restart(signal.SIGKILL)
    table.insert([-1])
    join()


def test_a_child_does_not_keep_its_parents_buffers(cpu_deployment):
    with cpu_deployment.connect(transport="grpc") as watcher:
        count_up(cpu_deployment.client.create_table("table", columns={"n": "int64"}))
        assert watcher.info().usage.buffers == 1
        read_end, write_end = os.pipe()
        join = fork(lambda: os.read(read_end, 1))
        try:
            cpu_deployment.client.close()
            wait_until(lambda: watcher.info().usage.buffers == 0, "the buffer to be freed")
        finally:
            os.write(write_end, b"x")
            join()
            os.close(read_end)
            os.close(write_end)


class Lookups:
    """A data set whose items come from the server."""

    def __init__(self, client, table):
        self.client, self.table = client, table

    def __len__(self):
        return 6

    def __getitem__(self, index):
        self.table.insert([-1], {"n": [1]}, on_conflict="add")
        return self.table.find(KEYS + index).rows, self.client.transport, os.getpid()


@each_transport
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_handles_work_in_a_data_loaders_workers(cpu_client, name, transport, start):
    torch = pytest.importorskip("torch")
    table = cpu_client.create_table(name, columns={"n": "int64"}, durability="none")
    table.insert(np.arange(len(KEYS) + 6))
    loader = torch.utils.data.DataLoader(
        Lookups(cpu_client, table),
        batch_size=None,
        # A spawned worker takes seconds to import PyTorch.
        num_workers=2 if start == "fork" else 1,
        multiprocessing_context=multiprocessing.get_context(start),
        timeout=PATIENCE_SECONDS,
    )
    for index, (rows, used, process) in enumerate(loader):
        assert_array_equal(rows, KEYS + index)
        assert (used, process != os.getpid()) == (transport, True)
    assert table.find([-1])["n"].tolist() == [6]
