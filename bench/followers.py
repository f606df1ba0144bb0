"""Measures a follower on the same machine and device as its primary, and prints JSON.

The figures are a bulk load with and without it, its lag under small writes, and its first copy
beside the speeds of its disk and of loopback TCP.
"""

import argparse
import os
import signal
import socket
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from figures import Figures, keys_at, printed_figures
from programs import bin_dir
from watched_server import WatchedServer

import hashery

VECTOR_LENGTH = 64
ROW_BYTES = 8 + 4 * VECTOR_LENGTH
BULK_ROWS = 2**16
WRITERS = 8
WRITES_A_SECOND = 1000
PIECE_BYTES = 2**22
POLL_SECONDS = 1e-4
PATIENCE_SECONDS = 120
LOADED = ("sync", "none")


def await_true(condition: Callable[[], bool]) -> float:
    """The time at which it held."""
    deadline = time.perf_counter() + PATIENCE_SECONDS
    while not condition():
        if time.perf_counter() > deadline:
            raise RuntimeError("the follower has not caught up")
        time.sleep(10 * POLL_SECONDS)
    return time.perf_counter()


def has_caught_up(follower: WatchedServer, primary: WatchedServer) -> Callable[[], bool]:
    wanted = [(x.id, x.version) for x in primary.client.list()]
    return lambda: [(x.id, x.version) for x in follower.client.list()] == wanted


def disk_seconds(folder: Path, size: int) -> float:
    """One stream to a new file, each piece started on its way at once, and flushed at the end."""
    piece = os.urandom(PIECE_BYTES)
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        start = time.perf_counter()
        for offset in range(0, size, PIECE_BYTES):
            file.write(piece)
            os.posix_fadvise(file.fileno(), offset, PIECE_BYTES, os.POSIX_FADV_DONTNEED)
        os.fsync(file.fileno())
        return time.perf_counter() - start


def wire_seconds(size: int) -> float:
    piece, buffer = bytes(PIECE_BYTES), bytearray(PIECE_BYTES)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:

        def send() -> None:
            with socket.create_connection(listener.getsockname()) as sender:
                for _ in range(0, size, PIECE_BYTES):
                    sender.sendall(piece)

        start, sent = time.perf_counter(), pool.submit(send)
        with listener.accept()[0] as receiver:
            while receiver.recv_into(buffer):
                pass
        sent.result()
        return time.perf_counter() - start


class Measurement:
    def __init__(self, figures: Figures, primary: WatchedServer, rows: int) -> None:
        self._figures, self._primary = figures, primary
        self._rows = max(rows // BULK_ROWS, 1) * BULK_ROWS
        self._vectors = np.random.default_rng(0).random((BULK_ROWS, VECTOR_LENGTH), np.float32)
        self.size = self._rows * ROW_BYTES

    def report_rate(self, name: str, seconds: float) -> None:
        self._figures.report(f"followers.{name}", self.size / seconds / 1e9, "GB/s")

    def _create(self, name: str, durability: str) -> hashery.Table:
        columns = {"vector": ("float32", VECTOR_LENGTH)}
        return self._primary.client.create_table(name, columns=columns, durability=durability)

    def load(self, durability: str, follower: WatchedServer | None = None) -> float:
        """Fills the table "bulk". The time runs until the follower has all of it too."""
        table = self._create("bulk", durability)

        def insert(first: int) -> None:
            table.insert(keys_at(np.arange(first, first + BULK_ROWS)), {"vector": self._vectors})

        start = time.perf_counter()
        with ThreadPoolExecutor(WRITERS) as pool:
            list(pool.map(insert, range(0, self._rows, BULK_ROWS)))
        if follower:
            await_true(has_caught_up(follower, self._primary))
        return time.perf_counter() - start

    def check(self, follower: WatchedServer) -> None:
        last = keys_at(np.arange(self._rows - BULK_ROWS, self._rows))
        if not np.array_equal(follower.client.table("bulk").find(last)["vector"], self._vectors):
            raise RuntimeError("the follower has other vectors than the primary was given")

    def measure_lag(self, follower: WatchedServer, durability: str, seconds: float) -> None:
        """From a write's reply until a reader of the follower has seen its row."""
        table, count = self._create("small", durability), int(seconds * WRITES_A_SECOND)
        await_true(has_caught_up(follower, self._primary))
        copy = follower.client.table("small")
        answered, seen, waits = np.zeros((3, count))
        start = time.perf_counter()

        def write(writer: int) -> None:
            for key in range(writer, count, WRITERS):
                time.sleep(max(start + key / WRITES_A_SECOND - time.perf_counter(), 0))
                sent = time.perf_counter()
                (row,) = table.insert([key], {"vector": self._vectors[:1]}).rows
                answered[row] = time.perf_counter()
                waits[row] = answered[row] - sent

        with ThreadPoolExecutor(WRITERS) as pool:
            writes, known = pool.map(write, range(WRITERS)), 0
            while known < count and time.perf_counter() < start + seconds + PATIENCE_SECONDS:
                size = len(copy)
                seen[known:size], known = time.perf_counter(), size
                time.sleep(POLL_SECONDS)
            list(writes)
        if known < count:
            raise RuntimeError("the follower has not caught up")
        name, lags = f"followers.small_{durability}.", np.maximum(seen - answered, 0)
        self._figures.report(name + "writes", count / (answered.max() - start), "1/s")
        self._figures.report(name + "write_median", 1e3 * float(np.median(waits)), "ms")
        self._figures.report(name + "lag_median", 1e3 * float(np.median(lags)), "ms")
        self._figures.report(name + "lag_p99", 1e3 * float(np.quantile(lags, 0.99)), "ms")
        self._primary.client.delete("small")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", help="the servers': auto, cpu or cuda:N")
    parser.add_argument("--rows", type=int, default=2**23, help="of 264 bytes, in a bulk load")
    parser.add_argument("--seconds", type=float, default=3, help="of small writes")
    parser.add_argument("--scratch", type=Path, default=Path(), help="a folder for the data")
    parser.add_argument(
        "--follower-scratch", type=Path, help="for the follower's, as on another disk"
    )
    options = parser.parse_args()
    program, scratch = bin_dir() / "hasheryd", options.scratch
    copy_scratch = options.follower_scratch or scratch
    with printed_figures() as figures, WatchedServer(program, options.device, scratch) as primary:
        figures.settings = {"device": primary.client.info().device}
        job = Measurement(figures, primary, options.rows)
        job.report_rate("disk", disk_seconds(copy_scratch, job.size))
        job.report_rate("wire", wire_seconds(job.size))
        # The first load also fills the pools of memory.
        job.load("none")
        for durability in reversed(LOADED):
            primary.client.delete("bulk")
            job.report_rate(f"load_{durability}.alone", job.load(durability))

        # The follower's own start is left out of the time of its copy.
        primary.send_signal(signal.SIGSTOP)
        with WatchedServer(
            program, options.device, copy_scratch, "--follow", primary.address
        ) as copy:
            primary.send_signal(signal.SIGCONT)
            is_whole = has_caught_up(copy, primary)
            start = await_true(lambda: copy.client.info().replication.is_connected)
            job.report_rate("copy", await_true(is_whole) - start)
            for durability in LOADED:
                job.check(copy)
                primary.client.delete("bulk")
                await_true(has_caught_up(copy, primary))
                job.report_rate(f"load_{durability}.followed", job.load(durability, copy))
            job.check(copy)
            for durability in ("sync", "replicated"):
                job.measure_lag(copy, durability, options.seconds)


if __name__ == "__main__":
    main()
