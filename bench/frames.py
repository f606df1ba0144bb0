"""Moves rows with 64-float vectors from Parquet into a table and back, and prints JSON.

The round trip comes first, so that the process's peak memory is its own, and what comes back is
compared bit by bit. Then each way in and out is timed in turns: NumPy arrays, Arrow batches in
memory, Parquet files, and those files alone, with no table. Every core decodes or encodes files.
"""

import argparse
import os
import resource
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from figures import Figures, keys_at, printed_figures

import hashery

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

WIDTH = 64
FILE_ROWS = 2**15
CORES = len(os.sched_getaffinity(0))
ROUNDS = 3


def arrays_at(start: int, stop: int) -> tuple[Any, Any]:
    """The keys and vectors of those rows. The vectors do not compress."""
    bits = keys_at(np.arange(start * WIDTH, stop * WIDTH)) >> 40
    return keys_at(np.arange(start, stop)), (bits.astype(np.float32) / 2**23).reshape(-1, WIDTH)


def batch_of(keys: Any, vectors: Any) -> Any:
    lists = pa.FixedSizeListArray.from_arrays(pa.array(vectors.reshape(-1)), WIDTH)
    return pa.record_batch({"id": keys, "vector": lists})


def on_every_core(work: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
    """In order, and with only an item for each core in memory."""
    with ThreadPoolExecutor(CORES) as pool:
        running: deque[Future[Outcome]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > CORES:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def drain(items: Iterable[object]) -> None:
    deque(items, maxlen=0)


def read_files(folder: Path) -> Iterator[Any]:
    paths = sorted(folder.iterdir())
    return on_every_core(lambda path: pq.ParquetFile(path).read(use_threads=False), paths)


def write_files(folder: Path, batches: Iterable[Any]) -> None:
    def write(numbered: tuple[int, Any]) -> None:
        path, frame = folder / f"{numbered[0]:08}.parquet", pa.table(numbered[1])
        pq.write_table(frame, path, use_dictionary=False, write_statistics=False)

    folder.mkdir(exist_ok=True)
    drain(on_every_core(write, enumerate(batches)))


def require_equal(folder: Path, rows: int) -> None:
    start = 0
    for frame in read_files(folder):
        if frame != pa.table(batch_of(*arrays_at(start, start + len(frame)))):
            raise RuntimeError(f"the rows from {start} on came back changed")
        start += len(frame)
    if start != rows:
        raise RuntimeError(f"{start} of {rows} rows came back")


class Bench:
    def __init__(self, client: hashery.Client, rows: int, scratch: Path, figures: Figures) -> None:
        self._rows, self._figures = rows, figures
        self._source, self._copy = scratch / "source", scratch / "copy"
        self._spans = [(x, min(x + FILE_ROWS, rows)) for x in range(0, rows, FILE_ROWS)]
        columns = {"vector": ("float32", WIDTH)}
        self._table = client.create_table("rows", columns=columns, capacity=rows, durability="none")

    def measure_round_trip(self) -> None:
        self._report_peak_memory("at_start")
        write_files(self._source, (batch_of(*arrays_at(*span)) for span in self._spans))
        self._from_parquet()
        self._to_parquet()
        self._report_peak_memory("round_trip")
        require_equal(self._copy, self._rows)
        self._figures.report("frames.memory.data", self._rows * (8 + 4 * WIDTH) / 2**20, "MiB")

    def measure_rates(self) -> None:
        table = self._table
        keys, vectors = np.empty(self._rows, np.int64), np.empty((self._rows, WIDTH), np.float32)
        for start, stop in self._spans:
            keys[start:stop], vectors[start:stop] = arrays_at(start, stop)
        batches = [batch_of(keys[start:stop], vectors[start:stop]) for start, stop in self._spans]
        frame = pa.Table.from_batches(batches)
        ways_in: dict[str, Callable[[], object]] = {
            "parquet_alone": lambda: drain(read_files(self._source)),
            "numpy": lambda: table.insert(keys, {"vector": vectors}, allow_split=True),
            "arrow_table": lambda: table.insert(frame, key="id"),
            "arrow_stream": lambda: table.insert(frame.to_reader(), key="id"),
            "parquet": self._from_parquet,
        }
        ways_out: dict[str, Callable[[], object]] = {
            "parquet_alone": lambda: write_files(self._copy, batches),
            "numpy": lambda: drain(table.scan(page_rows=FILE_ROWS)),
            "arrow_stream": lambda: drain(table.to_arrow(page_rows=FILE_ROWS)),
            "parquet": self._to_parquet,
        }
        self._compare("in", ways_in, prepare=self._empty)
        self._compare("out", ways_out, prepare=lambda: None)

    def _from_parquet(self) -> None:
        self._table.insert(read_files(self._source), key="id")

    def _to_parquet(self) -> None:
        write_files(self._copy, self._table.to_arrow(key="id", page_rows=FILE_ROWS))

    def _empty(self) -> None:
        self._table.clear()
        self._table.reserve(self._rows)

    def _compare(
        self, job: str, ways: dict[str, Callable[[], object]], prepare: Callable[[], None]
    ) -> None:
        """Each way's best round."""
        rates = dict.fromkeys(ways, 0.0)
        for _ in range(ROUNDS):
            for way, work in ways.items():
                prepare()
                start = time.perf_counter()
                work()
                rates[way] = max(rates[way], self._rows / (time.perf_counter() - start))
                if way != "parquet_alone" and len(self._table) != self._rows:
                    raise RuntimeError(f"the table lacks rows after {way}")
        for way, rate in rates.items():
            self._figures.report(f"frames.{job}.{way}", rate / 1e6, "M rows/s")
            if way not in ("numpy", "parquet_alone"):
                self._figures.report(f"frames.{job}.{way}.of_numpy", rate / rates["numpy"], "x")
        share = rates["parquet"] / rates["parquet_alone"]
        self._figures.report(f"frames.{job}.parquet.of_parquet_alone", share, "x")

    def _report_peak_memory(self, name: str) -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        self._figures.report(f"frames.memory.{name}", peak / 2**10, "MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", help="the server's: auto, cpu or cuda:N")
    parser.add_argument("--rows", type=int, help="default: 10M on a GPU, or else 1M")
    parser.add_argument("--scratch", type=Path, help="a folder with 530 bytes free for each row")
    options = parser.parse_args()
    with (
        printed_figures() as figures,
        tempfile.TemporaryDirectory(prefix="hashery-bench-", dir=options.scratch) as scratch,
        hashery.local(device=options.device, transport="same_host") as client,
    ):
        device = client.info().device
        rows = options.rows or (1_000_000 if device == "cpu" else 10_000_000)
        figures.settings = {"device": device, "rows": rows, "cores": CORES, "arrow": pa.__version__}
        bench = Bench(client, rows, Path(scratch), figures)
        bench.measure_round_trip()
        bench.measure_rates()


if __name__ == "__main__":
    main()
