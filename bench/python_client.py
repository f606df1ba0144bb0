"""Measures the Python client against a server that it starts, and prints JSON.

Each figure is the median of whole calls, from arrays in to arrays out. Two ceilings run beside the
bulk find, on one connection with bytes that are ready to send and a reply that nobody reads: a
Python gRPC server that echoes them, and the same find by Hashery's own server.
"""

import argparse
import itertools
import multiprocessing
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeAlias

import grpc
import numpy as np
from figures import Figures, keys_at, printed_figures

import hashery
from hashery._protocol import DTYPES, METHODS, message
from hashery._transport.local_token import find_local_token

Work: TypeAlias = Callable[[], object]

SMALL_KEYS = 1024
BULK_KEYS = 2**20
GPU_KEYS = 2**24
BAG_TABLES, BAG_KEYS, BAG_WIDTH = 26, 20, 128
SCAN_POINTS = 124_000
ROUNDS = 5
GRPC_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


def median_seconds(
    works: Mapping[str, Work], seconds: float, rounds: int = ROUNDS
) -> dict[str, float]:
    """Gives each about `seconds` in all, in turns, so that they meet the same conditions."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            work()
            until = time.perf_counter() + seconds / rounds
            while (start := time.perf_counter()) < until:
                work()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(taken) for name, taken in times.items()}


def finder(table: hashery.Table, rows: Any, keys: Any) -> Work:
    """A find of the keys at `rows`, whose answer has been checked once."""
    if not bool((table.find(keys).rows == rows).all()):
        raise RuntimeError("a find gave wrong rows")
    return lambda: table.find(keys)


def serve_echo(parent: Connection) -> None:
    handler: Any = grpc.unary_unary_rpc_method_handler(lambda request, _: request)
    service = grpc.method_handlers_generic_handler("Echo", {"Echo": handler})
    server = grpc.server(ThreadPoolExecutor(1), [service], options=GRPC_OPTIONS)
    parent.send(server.add_insecure_port("127.0.0.1:0"))
    server.start()
    # This also ends if the parent dies.
    parent.poll(None)


@contextmanager
def echo_server() -> Iterator[str]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve_echo, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    try:
        yield f"127.0.0.1:{ours.recv()}"
    finally:
        process.kill()
        process.join()


@contextmanager
def busy_trainer(device: str) -> Iterator[None]:
    command = [sys.executable, str(Path(__file__).with_name("busy_trainer.py")), "--device", device]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            if process.stdout is None or process.stdout.readline() != "ready\n":
                raise RuntimeError("the trainer did not start")
            yield
            if process.poll() is not None:
                raise RuntimeError("the trainer ended early")
        finally:
            process.kill()


class Bench:
    def __init__(self, client: hashery.Client, rows: int, seconds: float, figures: Figures) -> None:
        self._figures = figures
        self._client, self._rows, self._seconds = client, rows, seconds
        self._device = client.info().device
        self._random = np.random.default_rng(0)
        self._table = client.create_table("bench", capacity=rows, durability="none")
        for keys in self._all_keys():
            self._table.insert(keys)
        self._by_grpc = self._connect_by_grpc().table("bench")
        self._torch: Any = _torch_with_gpu() if self._device != "cpu" else None

    def measure_small_finds(self, prefix: str) -> None:
        works = {
            "same_host": self._find(self._table, SMALL_KEYS),
            "grpc": self._find(self._by_grpc, SMALL_KEYS),
        }
        if self._torch is not None:
            works["gpu_tensors"] = self._find_on_gpu(SMALL_KEYS)
        self._measure(f"{prefix}.find", works, "us", lambda seconds: seconds * 1e6)

    def measure_bulk_finds(self) -> None:
        keys = keys_at(self._random.integers(0, self._rows, BULK_KEYS))
        tensor = {"dtype": DTYPES["int64"], "shape": [BULK_KEYS], "data": keys.tobytes()}
        payload = message("FindRequest", name="bench", keys=tensor).SerializeToString()
        with (
            echo_server() as echo_address,
            grpc.insecure_channel(echo_address, GRPC_OPTIONS) as to_echo,
            grpc.insecure_channel(self._client.address, GRPC_OPTIONS) as to_server,
            self._connect_by_grpc(channels=1) as narrow,
        ):
            echo: Any = to_echo.unary_unary("/Echo/Echo")
            raw_find: Any = to_server.unary_unary(METHODS["Find"].path)
            token = find_local_token(self._client.address)
            bearer = [("authorization", f"Bearer {token.text}")] if token else []
            works: dict[str, Work] = {
                "same_host": self._find(self._table, BULK_KEYS),
                "grpc": self._find(self._by_grpc, BULK_KEYS),
                "grpc_on_one_channel": self._find(narrow.table("bench"), BULK_KEYS),
                "raw_echo": lambda: echo(payload),
                "raw_find": lambda: raw_find(payload, metadata=bearer),
            }
            self._measure("python.bulk", works, "M keys/s", lambda x: BULK_KEYS / x / 1e6)
        if self._torch is not None:
            works = {"gpu_tensors": self._find_on_gpu(GPU_KEYS)}
            self._measure("python.bulk", works, "M keys/s", lambda x: GPU_KEYS / x / 1e6)

    def measure_bulk_finds_with_values(self) -> None:
        """The job of the C++ caller in suite `server`: keys in its own memory, in two batches."""
        table = self._client.create_table(
            "values", columns={"value": "int64"}, capacity=self._rows, durability="none"
        )
        for keys in self._all_keys():
            table.insert(keys, {"value": keys})
        batches = keys_at(self._random.integers(0, self._rows, (2, BULK_KEYS)))
        turns = itertools.cycle(batches)

        def find() -> None:
            if table.find(keys := next(turns))["value"][-1] != keys[-1]:
                raise RuntimeError("a find gave a wrong value")

        works = {"same_host": find}
        self._measure("python.bulk_values", works, "M keys/s", lambda x: BULK_KEYS / x / 1e6)
        self._client.delete(table.name)

    def measure_bags_over_grpc(self) -> None:
        """The bytes of ids and vectors that travel, beside an echo that moves as many both ways."""
        rows, bags = min(self._rows // 100, 10**5), min(max(self._rows // 1000, 8), 8192)
        columns = {"embedding": ("float32", BAG_WIDTH)}
        splits = np.arange(bags + 1) * BAG_KEYS
        keys = self._random.integers(0, rows, (BAG_TABLES, bags * BAG_KEYS))
        gradients, rule = np.ones((bags, BAG_WIDTH), np.float32), hashery.SGD(0.01)
        size = keys.nbytes + BAG_TABLES * (splits.nbytes + gradients.nbytes)
        with (
            self._connect_by_grpc() as client,
            echo_server() as echo_address,
            grpc.insecure_channel(echo_address, GRPC_OPTIONS) as to_echo,
        ):
            lookups = [
                (client.create_table(f"bags.{at}", columns=columns, durability="none"), own, splits)
                for at, own in enumerate(keys)
            ]
            inserts = [(*lookup, {"insert": True}) for lookup in lookups]
            updates = [(x, own, gradients, rule, {"row_splits": splits}) for x, own, _ in lookups]
            echo: Any = to_echo.unary_unary("/Echo/Echo")
            payload = bytes(size // 2)
            works: dict[str, Work] = {
                "pool_and_insert": lambda: client.pool_many(inserts),
                "pool": lambda: client.pool_many(lookups),
                "update": lambda: client.update_many(updates),
                "raw_echo": lambda: echo(payload),
            }
            # Each call takes a large part of a second.
            for way, seconds in median_seconds(works, self._seconds, rounds=2).items():
                self._figures.report(f"python.bags.{way}", size / seconds / 1e9, "GB/s")
            for table, _, _ in lookups:
                client.delete(table.name)

    def measure_voxelize(self, prefix: str) -> None:
        """Made-up points, as many as a KITTI scan has, under SECOND's settings."""
        scale, shift = np.array([20, 12, 0.5, 0.2]), np.array([0, 0, -1.2, 0.5])
        points = (self._random.normal(size=(SCAN_POINTS, 4)) * scale + shift).astype(np.float32)

        def voxelizer(given: Any) -> Work:
            return lambda: self._client.voxelize(
                given,
                (0.05, 0.05, 0.1),
                range_min=(0, -40, -3),
                range_max=(70.4, 40, 1),
                max_points_per_voxel=5,
                max_voxels=40_000,
                convention="mmcv",
            )

        works = {"same_host": voxelizer(points)}
        if self._torch is not None:
            on_gpu = self._torch.as_tensor(points, device=self._device)
            works["gpu_tensors"] = self._finished(voxelizer(on_gpu))
        self._measure(f"{prefix}.voxelize", works, "ms", lambda seconds: seconds * 1e3)

    def _all_keys(self) -> Iterator[Any]:
        for start in range(0, self._rows, GPU_KEYS):
            yield keys_at(np.arange(start, min(start + GPU_KEYS, self._rows)))

    def _connect_by_grpc(self, **options: Any) -> hashery.Client:
        address = self._client.address
        return hashery.connect(address, token="", tls=False, transport="grpc", **options)

    def _find(self, table: hashery.Table, count: int) -> Work:
        rows = self._random.integers(0, self._rows, count)
        return finder(table, rows, keys_at(rows))

    def _find_on_gpu(self, count: int) -> Work:
        rows = self._random.integers(0, self._rows, count)
        tensors = (self._torch.as_tensor(x, device=self._device) for x in (rows, keys_at(rows)))
        return self._finished(finder(self._table, *tensors))

    def _finished(self, work: Work) -> Work:
        return lambda: (work(), self._torch.cuda.synchronize(self._device))

    def _measure(
        self, job: str, works: Mapping[str, Work], unit: str, to_unit: Callable[[float], float]
    ) -> None:
        for way, seconds in median_seconds(works, self._seconds).items():
            self._figures.report(f"{job}.{way}", to_unit(seconds), unit)


def _torch_with_gpu() -> Any:
    try:
        import torch
    except ImportError:
        return None
    return torch if torch.cuda.is_available() else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", help="the server's: auto, cpu or cuda:N")
    parser.add_argument("--rows", type=int, help="the table's. Default: 100M on a GPU, or else 4M")
    parser.add_argument("--seconds", type=float, default=0.8, help="for each figure")
    parser.add_argument("--hasheryd", help="the program. Default: as for hashery.local()")
    parser.add_argument("--trainer", action="store_true", help="also beside a busy PyTorch trainer")
    options = parser.parse_args()
    # SECOND's settings cut the made-up scan off on purpose.
    warnings.filterwarnings("ignore", "max_voxels")
    with (
        printed_figures() as figures,
        hashery.local(
            device=options.device,
            hasheryd=options.hasheryd,
            transport="same_host",
            listen="127.0.0.1:0",
        ) as client,
    ):
        info = client.info()
        rows = options.rows or (4_000_000 if info.device == "cpu" else 100_000_000)
        figures.settings = {"device": info.device, "rows": rows, "grpcio": grpc.__version__}
        bench = Bench(client, rows, options.seconds, figures)
        bench.measure_small_finds("python")
        bench.measure_bulk_finds()
        bench.measure_bulk_finds_with_values()
        bench.measure_bags_over_grpc()
        bench.measure_voxelize("python")
        if options.trainer:
            with busy_trainer(info.device):
                bench.measure_small_finds("python.beside")
                bench.measure_voxelize("python.beside")


if __name__ == "__main__":
    main()
