"""Measures the Python client against a server that it starts, and prints JSON.

Each figure is the median of whole calls, from arrays in to arrays out. Two ceilings run beside the
bulk find, on one connection with bytes that are ready to send and a reply that nobody reads: a
Python gRPC server that echoes them, and the same find by Hashery's own server.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeAlias

import grpc
import numpy as np

import hashery
from hashery._protocol import DTYPES, METHODS, message

Work: TypeAlias = Callable[[], object]
Figures: TypeAlias = dict[str, Any]

SMALL_KEYS = 1024
BULK_KEYS = 2**20
GPU_KEYS = 2**24
SCAN_POINTS = 124_000
ROUNDS = 5
GRPC_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


def median_seconds(works: Mapping[str, Work], seconds: float) -> dict[str, float]:
    """Gives each about `seconds` in all, in turns, so that they meet the same conditions."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(ROUNDS):
        for name, work in works.items():
            work()
            until = time.perf_counter() + seconds / ROUNDS
            while (start := time.perf_counter()) < until:
                work()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(taken) for name, taken in times.items()}


def keys_at(rows: Any) -> Any:
    """Distinct keys all over the range of int64."""
    return (rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64)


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
    def __init__(self, client: hashery.Client, rows: int, seconds: float) -> None:
        self._client, self._rows, self._seconds = client, rows, seconds
        self._device = client.info().device
        self._random = np.random.default_rng(0)
        self._table = client.create_table("bench", capacity=rows, durability="none")
        for start in range(0, rows, GPU_KEYS):
            self._table.insert(keys_at(np.arange(start, min(start + GPU_KEYS, rows))))
        self._by_grpc = hashery.connect(client.address, transport="grpc").table("bench")
        self._torch: Any = _torch_with_gpu() if self._device != "cpu" else None

    def small_find_microseconds(self) -> Figures:
        works = {
            "same_host": self._find(self._table, SMALL_KEYS),
            "grpc": self._find(self._by_grpc, SMALL_KEYS),
        }
        if self._torch is not None:
            works["gpu_tensors"] = self._find_on_gpu(SMALL_KEYS)
        return {name: round(x * 1e6, 1) for name, x in self._medians(works).items()}

    def bulk_find_over_grpc(self) -> Figures:
        """Gigabytes a second are for each way."""
        keys = keys_at(self._random.integers(0, self._rows, BULK_KEYS))
        tensor = {"dtype": DTYPES["int64"], "shape": [BULK_KEYS], "data": keys.tobytes()}
        payload = message("FindRequest", name="bench", keys=tensor).SerializeToString()
        with (
            echo_server() as echo_address,
            grpc.insecure_channel(echo_address, GRPC_OPTIONS) as to_echo,
            grpc.insecure_channel(self._client.address, GRPC_OPTIONS) as to_server,
            hashery.connect(self._client.address, transport="grpc", channels=1) as narrow,
        ):
            echo: Any = to_echo.unary_unary("/Echo/Echo")
            raw_find: Any = to_server.unary_unary(METHODS["Find"].path)
            works: dict[str, Work] = {
                "find": self._find(self._by_grpc, BULK_KEYS),
                "find_on_one_channel": self._find(narrow.table("bench"), BULK_KEYS),
                "raw_echo": lambda: echo(payload),
                "raw_find": lambda: raw_find(payload),
            }
            medians = self._medians(works)
        return {
            "keys": BULK_KEYS,
            "gigabytes_per_second": {
                k: round(len(payload) / x / 1e9, 3) for k, x in medians.items()
            },
            "share_of_raw_echo": round(medians["raw_echo"] / medians["find"], 2),
            "share_of_raw_find": round(medians["raw_find"] / medians["find"], 2),
        }

    def shared_memory_find(self) -> Figures:
        return self._throughput(BULK_KEYS, self._find(self._table, BULK_KEYS))

    def gpu_tensor_find(self) -> Figures | None:
        return self._torch and self._throughput(GPU_KEYS, self._find_on_gpu(GPU_KEYS))

    def voxelize_milliseconds(self) -> Figures:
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

        works = {"shared_memory": voxelizer(points)}
        if self._torch is not None:
            on_gpu = self._torch.as_tensor(points, device=self._device)
            works["gpu_tensors"] = self._finished(voxelizer(on_gpu))
        return {name: round(x * 1e3, 3) for name, x in self._medians(works).items()}

    def _find(self, table: hashery.Table, count: int) -> Work:
        rows = self._random.integers(0, self._rows, count)
        return finder(table, rows, keys_at(rows))

    def _find_on_gpu(self, count: int) -> Work:
        rows = self._random.integers(0, self._rows, count)
        tensors = (self._torch.as_tensor(x, device=self._device) for x in (rows, keys_at(rows)))
        return self._finished(finder(self._table, *tensors))

    def _finished(self, work: Work) -> Work:
        return lambda: (work(), self._torch.cuda.synchronize(self._device))

    def _throughput(self, count: int, work: Work) -> Figures:
        seconds = self._medians({"find": work})["find"]
        return {"keys": count, "million_keys_per_second": round(count / seconds / 1e6, 1)}

    def _medians(self, works: Mapping[str, Work]) -> dict[str, float]:
        return median_seconds(works, self._seconds)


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
    with hashery.local(
        device=options.device,
        hasheryd=options.hasheryd,
        transport="same_host",
        listen="127.0.0.1:0",
    ) as client:
        info = client.info()
        rows = options.rows or (4_000_000 if info.device == "cpu" else 100_000_000)
        bench = Bench(client, rows, options.seconds)
        report = {
            "device": info.device_description,
            "cores": len(os.sched_getaffinity(0)),
            "python": sys.version.split()[0],
            "grpcio": grpc.__version__,
            "rows": rows,
            "find_of_1024_keys_microseconds": bench.small_find_microseconds(),
            "bulk_find_over_grpc": bench.bulk_find_over_grpc(),
            "shared_memory_find": bench.shared_memory_find(),
            "gpu_tensor_find": bench.gpu_tensor_find(),
            "voxelize_milliseconds": bench.voxelize_milliseconds(),
        }
        if options.trainer:
            with busy_trainer(info.device):
                report["beside_a_trainer"] = {
                    "find_of_1024_keys_microseconds": bench.small_find_microseconds(),
                    "voxelize_milliseconds": bench.voxelize_milliseconds(),
                }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
