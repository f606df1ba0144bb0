"""Measures each way of sharing a GPU with the server, and prints JSON.

Each part runs in a fork of this process, which never touches the GPU itself. So PyTorch is imported
once, and a part can still choose MPS, which a process joins at its first CUDA call or never.
"""

import argparse
import dataclasses
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import mapped_tables
import numpy as np
import torch
import training_steps
from busy_trainer import make_step
from figures import Figures, keys_at, printed_figures
from python_client import SCAN_POINTS, SMALL_KEYS, Work, finder, median_seconds

import hashery
from hashery.torch import Voxelization

MPS_CONTROL = "nvidia-cuda-mps-control"
FORKS = multiprocessing.get_context("fork")


class Size(NamedTuple):
    steps: training_steps.Sizes
    rows: int
    # For each figure of small calls.
    seconds: float


SIZES = {
    "trial": Size(training_steps.TRIAL, 2**12, 0.02),
    "short": Size(dataclasses.replace(training_steps.Sizes(), steps=12), 2**22, 0.1),
    "full": Size(training_steps.Sizes(), 10**8, 0.8),
}


class LeftOutError(Exception):
    """This machine lacks what a part needs."""


def in_process(figures: Figures, options: argparse.Namespace) -> None:
    size = SIZES[options.size]
    with hashery.local(in_process=True, device=options.device) as client:
        figures.settings = {"device": client.info().device}
        measure(figures, "sharing.in_process", small_calls(client, options), size.seconds)
        client.delete("keys")
        bench = training_steps.Bench(client, size.steps, figures, prefix="sharing.in_process")
        for workload in training_steps.WORKLOADS:
            getattr(bench, workload)()
            torch.cuda.empty_cache()


def turns(figures: Figures, options: argparse.Namespace) -> None:
    from_another_process(figures, options, "turns")


def mps(figures: Figures, options: argparse.Namespace) -> None:
    if options.device == "cpu" or not shutil.which(MPS_CONTROL):
        raise LeftOutError(f"it needs a GPU, and {MPS_CONTROL}")
    with private_mps():
        # The daemon quits only after its clients have ended.
        run_part(partial(from_another_process, way="mps"), figures, options)


def mapped(figures: Figures, options: argparse.Namespace) -> None:
    mapped_tables.measure(figures, options.device, options.size)


PARTS = {"in_process": in_process, "mapped": mapped, "mps": mps, "turns": turns}


def from_another_process(figures: Figures, options: argparse.Namespace, way: str) -> None:
    seconds = SIZES[options.size].seconds
    with (
        closing(Trainer(options.device)) as trainer,
        hashery.local(device=options.device, transport="same_host") as client,
    ):
        if client.info().uses_mps != (way == "mps"):
            raise LeftOutError(f"the server {'did not join' if way == 'mps' else 'runs under'} MPS")
        works = small_calls(client, options)
        trainer.await_ready()
        measure(figures, f"sharing.{way}", works, seconds)
        trainer.start()
        measure(figures, f"sharing.{way}.beside", works, seconds)


def small_calls(client: hashery.Client, options: argparse.Namespace) -> dict[str, Work]:
    """Each ends when its results are ready on the device."""
    device, count = torch.device(client.info().device), SIZES[options.size].rows
    table = client.create_table("keys", capacity=count, durability="none")
    for start in range(0, count, 2**22):
        table.insert(keys_at(np.arange(start, min(start + 2**22, count))))
    rows = np.random.default_rng(0).integers(0, count, SMALL_KEYS)
    find = finder(table, *(torch.as_tensor(x, device=device) for x in (rows, keys_at(rows))))
    points = torch.as_tensor(scan_of(options), device=device)
    # SECOND's settings.
    voxelize = Voxelization([0.05, 0.05, 0.1], [0, -40, -3, 70.4, 40, 1], 5, 40_000, client=client)
    voxels, _, counts = voxelize(points)
    if not (counts.min() > 0 and torch.equal(voxels.any(2).sum(1), counts.long())):
        raise RuntimeError("the voxels do not have the points that their counts say")
    wait = torch.cuda.current_stream(device).synchronize if device.type == "cuda" else lambda: None
    return {
        "find": lambda: (find(), wait()),
        "find_on_host": finder(table, rows, keys_at(rows)),
        "voxelization": lambda: (voxelize(points), wait()),
    }


def scan_of(options: argparse.Namespace) -> Any:
    if options.scans:
        return np.fromfile(options.scans[0], np.float32).reshape(-1, 4)
    count = SCAN_POINTS // (100 if options.size == "trial" else 1)
    normal = np.random.default_rng(0).normal(size=(count, 4))
    return (normal * [20, 12, 0.5, 0.2] + [0, 0, -1.2, 0.5]).astype(np.float32)


def measure(figures: Figures, prefix: str, works: dict[str, Work], seconds: float) -> None:
    for name, median in median_seconds(works, seconds).items():
        figures.report(f"{prefix}.{name}", median * 1e6, "us")


class Trainer:
    """A process that gets ready at once, and keeps the device busy when it is told to."""

    def __init__(self, device: str) -> None:
        self._pipe, theirs = FORKS.Pipe()
        self._process = FORKS.Process(target=self._train, args=(device, theirs))
        self._process.start()
        theirs.close()

    def await_ready(self) -> None:
        self._pipe.recv()

    def start(self) -> None:
        self._pipe.send("train")
        self._pipe.recv()

    def close(self) -> None:
        """Ends it between two steps, since under MPS a kill could harm the other processes."""
        self._pipe.close()
        self._process.join()
        if self._process.exitcode != 0:
            raise RuntimeError("the trainer failed")

    def _train(self, device: str, parent: Connection) -> None:
        self._pipe.close()
        if device == "auto":
            device = "cuda:0" if torch.cuda.is_available() else "cpu"
        step = make_step(torch.device(device))
        step()
        with suppress(EOFError, ConnectionError):
            parent.send("ready")
            parent.recv()
            step()
            parent.send("training")
            while not parent.poll():
                step()


@contextmanager
def private_mps() -> Iterator[None]:
    """A daemon for this process's children alone. It changes no setting of the card."""
    with tempfile.TemporaryDirectory(prefix="mps-") as pipes, tempfile.TemporaryDirectory() as logs:
        os.environ.update(CUDA_MPS_PIPE_DIRECTORY=pipes, CUDA_MPS_LOG_DIRECTORY=logs)
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if status := subprocess.run([MPS_CONTROL, "-d"], check=False, **quiet).returncode:
            raise LeftOutError(f"{MPS_CONTROL} -d ended with status {status}")
        try:
            yield
        finally:
            subprocess.run([MPS_CONTROL], input=b"quit\n", check=False, timeout=60, **quiet)


def run_part(
    part: Callable[[Figures, argparse.Namespace], None],
    figures: Figures,
    options: argparse.Namespace,
) -> None:
    """Runs it in a fork. Its figures are kept even if it fails."""

    def run(parent: Connection) -> None:
        own, left_out = Figures(), None
        try:
            part(own, options)
        except LeftOutError as error:
            left_out = str(error)
        finally:
            parent.send((own.settings, own.by_name, left_out))

    ours, theirs = FORKS.Pipe(duplex=False)
    process = FORKS.Process(target=run, args=(theirs,))
    process.start()
    theirs.close()
    left_out = None
    try:
        settings, by_name, left_out = ours.recv()
        figures.settings |= settings
        figures.by_name |= by_name
    except EOFError:
        pass
    except BaseException:
        process.terminate()
        raise
    finally:
        process.join()
    if left_out is not None:
        raise LeftOutError(left_out)
    if process.exitcode != 0:
        raise ChildProcessError(f"it ended with status {process.exitcode}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda:N")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--size", choices=SIZES, default="full", help="short takes half a minute")
    parser.add_argument(
        "--scans", type=Path, nargs="+", help="KITTI .bin files; it takes the first"
    )
    options = parser.parse_args()
    # SECOND's settings cut a whole scan off.
    warnings.filterwarnings("ignore", "max_voxels")
    failed: list[str] = []
    left_out: dict[str, str] = {}
    with printed_figures() as figures:
        figures.settings = {"torch": torch.__version__, "left_out": left_out}
        for name in options.only:
            try:
                run_part(PARTS[name], figures, options)
            except LeftOutError as error:
                left_out[name] = str(error)
                print(f"{name} is left out: {error}", file=sys.stderr)
            except ChildProcessError as error:
                failed.append(name)
                print(f"{name} failed: {error}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
