"""Measures a server's time and memory at a usual size and at ten times that, and prints JSON.

`keys` fills one durable table of 8-byte keys and 8-byte values, and `sessions` makes many small
ones. `verbs` trains, serves and maps. Each size has a new server. hashery-bench does the same for
points and clients.
"""

import argparse
import signal
import statistics
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from figures import Figures, keys_at, printed_figures
from programs import bin_dir
from scaling_verbs import Verbs
from watched_server import Memory, WatchedServer

MEBIBYTE = 2**20
BULK_KEYS = 2**20
WRITERS = 8
SESSION_KEYS = 16
IDLE_SECONDS = 1


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def by_all_writers(work: Callable[[int], object], numbers: Iterable[int]) -> None:
    with ThreadPoolExecutor(WRITERS) as pool:
        list(pool.map(work, numbers))


class Job:
    """One size of one dimension, on a server of its own."""

    def __init__(self, server: WatchedServer, size: int, figures: Figures, prefix: str) -> None:
        self._server, self._size, self._figures, self._prefix = server, size, figures, prefix
        self._random = np.random.default_rng(0)

    def _report(self, name: str, value: float, unit: str) -> None:
        self._figures.report(self._prefix + name, value, unit)

    def _report_memory(self, name: str, memory: Memory) -> None:
        self._report(f"{name}.resident", memory.resident / MEBIBYTE, "MiB")
        self._report(f"{name}.on_device", memory.on_device / MEBIBYTE, "MiB")

    def _recovery_seconds(self) -> float:
        """From the start of the process, with nothing in the page cache."""
        self._server.stop(signal.SIGKILL)
        self._server.evict_files_from_cache()
        seconds = seconds_of(self._server.start)
        for session in self._server.client.list():
            if session.problem:
                raise RuntimeError(f"{session.name} did not recover: {session.problem}")
        return seconds

    def _find_seconds(self, name: str, present: int, count: int) -> float:
        table = self._server.client.table(name)
        keys = keys_at(self._random.integers(0, present, count))
        start = time.perf_counter()
        found = table.find(keys)
        seconds = time.perf_counter() - start
        if not np.array_equal(found["value"], keys):
            raise RuntimeError(f"a find in {name} gave wrong values")
        return seconds


class Keys(Job):
    def measure(self) -> None:
        self._report("size", self._size, "rows")
        with self._server.peak_memory() as peak:
            self._report("load", seconds_of(self._load), "s")
        self._report_memory("peak", peak)
        self._report_memory("loaded", self._server.memory())
        self._report_bytes_a_row("loaded")
        self._report("find", self._bulk_find_milliseconds(), "ms")

        recovery = self._recovery_seconds()
        self._report("recovery", recovery, "s")
        self._report("recovery_rate", self._size / recovery / 1e6, "M rows/s")
        self._report_memory("recovered", self._server.memory())
        self._report_bytes_a_row("recovered")
        self._report("find_when_recovered", self._bulk_find_milliseconds(), "ms")

        self._report("snapshot", seconds_of(lambda: self._server.client.snapshot("rows")), "s")
        self._report("snapshot.on_disk_a_row", self._server.disk_bytes() / self._size, "B")

    def _load(self) -> None:
        table = self._server.client.create_table("rows", columns={"value": "int64"})

        def insert(first: int) -> None:
            keys = keys_at(np.arange(first, min(first + BULK_KEYS, self._size)))
            table.insert(keys, {"value": keys})

        by_all_writers(insert, range(0, self._size, BULK_KEYS))

    def _report_bytes_a_row(self, name: str) -> None:
        session = self._server.client.describe("rows")
        if session.size != self._size:
            raise RuntimeError(f"the table has {session.size} rows, not {self._size}")
        self._report(f"{name}.on_device_a_row", session.memory_bytes / self._size, "B")
        self._report(f"{name}.on_disk_a_row", self._server.disk_bytes() / self._size, "B")

    def _bulk_find_milliseconds(self) -> float:
        times = (self._find_seconds("rows", self._size, BULK_KEYS) for _ in range(15))
        return 1e3 * statistics.median(times)


class Sessions(Job):
    def measure(self) -> None:
        server, numbers = self._server, range(self._size)
        self._report("size", self._size, "sessions")
        self._report("create", seconds_of(lambda: by_all_writers(self._create, numbers)), "s")
        self._report("create_processor_time", server.processor_seconds(), "s")
        self._report_memory("loaded", server.memory())
        self._report("on_disk", server.disk_bytes() / MEBIBYTE, "MiB")
        self._report("find", self._find_microseconds(), "us")
        for name, work in (("list", server.client.list), ("scrape", server.scrape)):
            self._report(name, 1e3 * statistics.median(seconds_of(work) for _ in range(3)), "ms")
        self._report("scrape_size", len(server.scrape()) / MEBIBYTE, "MiB")
        before = server.processor_seconds()
        time.sleep(IDLE_SECONDS)
        self._report("idle", (server.processor_seconds() - before) / IDLE_SECONDS, "cores")

        self._report("recovery", self._recovery_seconds(), "s")
        self._report("recovery_processor_time", server.processor_seconds(), "s")
        self._report("find_when_recovered", self._find_microseconds(), "us")
        self._report("stop", seconds_of(lambda: server.stop(signal.SIGTERM)), "s")

    def _create(self, number: int) -> None:
        table = self._server.client.create_table(f"table-{number}", columns={"value": "int64"})
        keys = keys_at(np.arange(SESSION_KEYS))
        table.insert(keys, {"value": keys})

    def _find_microseconds(self) -> float:
        names = (f"table-{number}" for number in self._random.integers(0, self._size, 500))
        times = (self._find_seconds(name, SESSION_KEYS, SESSION_KEYS) for name in names)
        return 1e6 * statistics.median(times)


# Each dimension's job, and its usual size on a GPU and on the CPU.
DIMENSIONS: dict[str, tuple[type[Keys | Sessions | Verbs], int, int]] = {
    "keys": (Keys, 100_000_000, 4_000_000),
    "sessions": (Sessions, 1000, 1000),
    "verbs": (Verbs, 1_000_000, 100_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dimension", choices=DIMENSIONS)
    parser.add_argument("--device", default="auto", help="the server's: auto, cpu or cuda:N")
    parser.add_argument(
        "--size",
        type=int,
        help="the usual one. Default: 1,000 sessions; 100M keys, on the CPU 4M; for verbs 1M rows, "
        "on the CPU 100,000",
    )
    parser.add_argument("--scratch", type=Path, default=Path(), help="a folder for the data")
    options = parser.parse_args()
    if options.size is not None and options.size < 1:
        parser.error(f"--size: got {options.size}, expected 1 or more")
    with printed_figures() as figures:
        for name, factor in (("usual", 1), ("tenfold", 10)):
            with WatchedServer(bin_dir() / "hasheryd", options.device, options.scratch) as server:
                info = server.client.info()
                figures.settings = {"device": info.device}
                job, on_gpu, on_cpu = DIMENSIONS[options.dimension]
                size = on_cpu if info.device == "cpu" else on_gpu
                prefix = f"scaling.{options.dimension}.{name}."
                job(server, factor * (options.size or size), figures, prefix).measure()


if __name__ == "__main__":
    main()
