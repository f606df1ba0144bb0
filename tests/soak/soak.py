"""The rounds of a soak.

Each begins with a storm, in which every process calls at once and the server may be stopped. Then
all sessions are read and compared with their models and with a follower's copies, and the processes
contend for the same keys.
"""

import collections
import contextlib
import itertools
import multiprocessing
import os
import signal
import time
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, ThreadPoolExecutor, wait
from pathlib import Path

import worker
from access import write_tokens
from crash_loop import CrashLoop
from crash_writers import GridWriter, TableWriter, check_session
from model_users import Publisher
from models.serial_order import LANES, find_serial_order
from server_group import await_same
from table_users import INDEXES

import hashery

LONGEST_STORM_SECONDS = 6
# The rest of the time belongs to one server, so that a leak has time to show.
SHARE_WITH_STOPS = 2 / 3
MEBIBYTE = 2**20


class Soak:
    def __init__(self, deployment, follower, second_shard, reach, ways, options):
        self.samples = []
        self._deployment, self._follower, self._options = deployment, follower, options
        self._reach = reach
        # Only the first is ever stopped.
        self._shards = [deployment.address, second_shard]
        self._loop = CrashLoop(deployment, options.seed)
        self._counts_of_workers = []
        context = multiprocessing.get_context("spawn")
        self._python_ways = [way for way in ways if way != "cli"]
        self._is_over, barrier = context.Event(), context.Barrier(len(self._python_ways))
        self._workers = {
            way: ProcessPoolExecutor(1, context, worker.begin, (way, n, self._is_over, barrier))
            for n, way in enumerate(ways)
        }
        # Those of the way None run in this process, and do not retry.
        self._writers = {way: [] for way in (None, *self._python_ways)}

    def run(self, on_sample):
        deployment, options = self._deployment, self._options
        self._create_shared_sessions()
        self._ask_all("prepare", self._shards, deployment.folder, options)
        start = self._server_start = time.monotonic()
        while (share := (time.monotonic() - start) / options.seconds) < 1:
            self._storm(with_a_stop=share < SHARE_WITH_STOPS)
            self._check()
            self._contend()
            self._loop.totals["rounds"] += 1
            self.samples.append({"seconds": time.monotonic() - start} | self._sample())
            on_sample(self.samples[-1])
        self._ask_all("close")

    def counts(self):
        writes = sum(writer.acknowledged for writer in itertools.chain(*self._writers.values()))
        own = self._loop.totals + collections.Counter({"writes to shared sessions": writes})
        return dict(sorted(sum(self._counts_of_workers, own).items()))

    def close(self):
        # These are this process's own workers, which may be waiting for a server that has gone.
        for process in multiprocessing.active_children():
            process.kill()
        for executor in self._workers.values():
            executor.shutdown()

    def _create_shared_sessions(self):
        client, durabilities = self._deployment.client, itertools.cycle(self._options.durability)
        for session, (kind, index) in enumerate(
            itertools.product((TableWriter, GridWriter), INDEXES)
        ):
            name = f"shared.{kind.__name__}.{index}"
            kind.create(client, name, next(durabilities))
            for number, (way, writers) in enumerate(self._writers.items()):
                seed = [self._options.seed, 100 + session, number]
                writers.append(kind(name, number, seed, retries=way is not None))
            self._writers[None][-1].open(client).set_index(index)
        with hashery.connect(self._shards) as cluster:
            for owner, name in zip((client, cluster), worker.MODELS, strict=True):
                Publisher.create(owner, name, stamp=1, durability="sync")

    def _storm(self, with_a_stop):
        seconds = min(LONGEST_STORM_SECONDS, self._options.seconds / 4)
        write_tokens(self._options.token_file, self._workers, revision=len(self.samples) + 1)
        self._is_over.clear()
        with self._deployment.connect(retry_time=0) as impatient, ThreadPoolExecutor(16) as pool:
            try:
                own = [
                    pool.submit(writer.run, writer.open(impatient), self._is_over)
                    for writer in self._writers[None]
                ]
                own.append(pool.submit(self._take_snapshots, impatient))
                storms = {
                    way: executor.submit(worker.do, "storm", self._writers.get(way, []))
                    for way, executor in self._workers.items()
                }
                time.sleep(self._loop.random.uniform(0.1, 0.7) * seconds)
                if with_a_stop:
                    self._restart()
                time.sleep(0.3 * seconds)
            finally:
                self._is_over.set()
            self._await(own)
        for way, writers in zip(storms, self._await(storms.values()), strict=True):
            self._writers[way] = writers

    def _take_snapshots(self, client):
        with contextlib.suppress(hashery.UnavailableError):
            for writer in itertools.cycle(self._writers[None]):
                if self._is_over.wait(0.1):
                    return
                client.snapshot(writer.name)
                self._loop.totals["snapshots"] += 1

    def _restart(self):
        is_clean = self._loop.totals["kills"] > 0 and self._loop.random.random() < 0.2
        self._reach.add(self._deployment)
        self._deployment.stop(signal.SIGTERM if is_clean else signal.SIGKILL)
        self._loop.totals["clean stops" if is_clean else "kills"] += 1
        self._loop.start_again()
        self._server_start = time.monotonic()

    def _check(self):
        for writers in zip(*filter(None, self._writers.values()), strict=True):
            check_session(writers[0].open(self._deployment.client), writers)
        self._counts_of_workers = self._ask_all("check")
        await_same(self._follower, self._deployment)

    def _contend(self):
        client = self._deployment.client
        names = [f"contended.{index}" for index in INDEXES]
        for name, index in zip(names, INDEXES, strict=True):
            client.create_table(name, columns={"wide": ("int64", len(LANES))}, index=index)
        histories = self._await(
            self._workers[way].submit(
                worker.do, "contend", names, self._loop.random.getrandbits(32)
            )
            for way in self._python_ways
        )
        assert find_serial_order(histories, len(names)), "no order explains the contended calls"
        self._loop.totals["contended calls"] += sum(map(len, histories))
        for name in names:
            client.delete(name)

    def _sample(self):
        client = self._deployment.client
        info, sessions = client.info(), client.list()
        process = Path("/proc", str(self._deployment.server.process.pid))
        resident = int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        return {
            "server's age": time.monotonic() - self._server_start,
            "rows": sum(session.size for session in sessions),
            "resident MiB": resident / MEBIBYTE,
            "device MiB": info.memory_bytes / MEBIBYTE,
            "sessions MiB": sum(session.memory_bytes for session in sessions) / MEBIBYTE,
            "buffers MiB": info.usage.buffer_bytes / MEBIBYTE,
            "disk MiB": sum(session.disk_bytes for session in sessions) / MEBIBYTE,
            "open files": len(list((process / "fd").iterdir())),
            "threads": len(list((process / "task").iterdir())),
        }

    def _ask_all(self, *call):
        return self._await(executor.submit(worker.do, *call) for executor in self._workers.values())

    def _await(self, futures):
        """Their results, or the first failure of one of them or of the server."""
        futures = list(futures)
        while True:
            done, running = wait(futures, 0.5, FIRST_EXCEPTION)
            status = self._deployment.server.process.poll()
            assert status is None, f"the server ended by itself, with status {status}"
            for future in done:
                future.result()
            if not running:
                return [future.result() for future in futures]
