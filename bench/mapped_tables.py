"""Lookups in mapped tables beside PyTorch's own, as a part of sharing.py.

The caller has not touched the GPU, so that the readers can be forks of it.
"""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
import torch
from figures import Figures

import hashery
from hashery.torch import Embedding, EmbeddingBag

FORKS = multiprocessing.get_context("fork")
WIDTH = 128
LOOKUP_IDS = 832
BAG_IDS = 20
ID_SETS = 4
READERS = 4
RUNS = 5
START = hashery.Uniform(-1, 1, seed=1)


class Size(NamedTuple):
    tables: int
    rows: int
    bags: int
    # Of the readers' one table, and of each of their lookups.
    large_rows: int
    reader_ids: int
    # For each run of a figure.
    seconds: float


SIZES = {
    "trial": Size(2, 999, 16, 999, 99, 0.005),
    "short": Size(26, 2**18, 8192, 20 * 2**21, 2**20, 0.03),
    "full": Size(26, 10**6, 8192, 20 * 2**21, 2**20, 0.3),
}


def measure(figures: Figures, device: str, size: str) -> None:
    with hashery.local(device=device, transport="same_host") as client:
        where = torch.device(client.info().device)
        _readers(figures, client, where, SIZES[size])
        with torch.inference_mode():
            _lookups_and_bags(figures, client, where, SIZES[size])


def _lookups_and_bags(
    figures: Figures, client: hashery.Client, device: torch.device, size: Size
) -> None:
    views = [_frozen(client, f"table-{n}", size.rows).map() for n in range(size.tables)]
    every_id = torch.arange(size.rows, device=device)
    weights = [view.pool(every_id).values for view in views]
    shape = ID_SETS, size.tables, size.bags * BAG_IDS
    drawn = np.random.default_rng(0).zipf(1.05, shape) % size.rows
    ids = [each.unbind() for each in torch.as_tensor(drawn, device=device)]
    offsets = torch.arange(size.bags, device=device) * BAG_IDS

    few = [each[0][:LOOKUP_IDS] for each in ids]
    ours, theirs = Embedding(views[0]), torch.nn.Embedding.from_pretrained(weights[0])
    torch.testing.assert_close(ours(few[0]), theirs(few[0]), rtol=0, atol=0)
    lookups: dict[str, Callable[[int], object]] = {
        "hashery": lambda i: ours(few[i]),
        "pytorch": lambda i: theirs(few[i]),
        "find": lambda i: views[0].find(few[i]),
    }
    # A model server waits for each answer.
    waited = {side: _then_waiting(work, device) for side, work in lookups.items()}
    for side, seconds in _in_turns(waited, device, size).items():
        figures.report(f"sharing.mapped.lookup.{side}", seconds * 1e6, "us")

    modules = {
        "hashery": [EmbeddingBag(view, mode="sum") for view in views],
        "pytorch": [torch.nn.EmbeddingBag.from_pretrained(x, mode="sum") for x in weights],
    }
    bags: dict[str, Callable[[int], Any]] = {
        side: lambda i, each=each: [  # type: ignore[misc]
            module(keys, offsets) for module, keys in zip(each, ids[i], strict=True)
        ]
        for side, each in modules.items()
    }
    torch.testing.assert_close(bags["hashery"](0), bags["pytorch"](0))
    for side, seconds in _in_turns(bags, device, size).items():
        figures.report(f"sharing.mapped.bags.{side}", seconds * 1e3, "ms")


def _readers(figures: Figures, client: hashery.Client, device: torch.device, size: Size) -> None:
    """Four whole private tables would not fit on a card, so each of those has half the rows."""
    table = _frozen(client, "large", size.large_rows)
    with ExitStack() as stack:
        pipes = [stack.enter_context(_reader(table, device, size)) for _ in range(READERS)]

        def tell(order: str, readers: list[Connection] = pipes) -> list[Any]:
            for pipe in readers:
                pipe.send(order)
            return [pipe.recv() for pipe in readers]

        tell("free")  # Each starts CUDA.
        figures.report("sharing.mapped.readers.map", tell("map", pipes[:1])[0], "s")
        free_with_one = min(tell("free"))
        tell("map", pipes[1:])
        added = free_with_one - min(tell("free"))
        figures.report("sharing.mapped.readers.table", table.describe().memory_bytes / 2**30, "GiB")
        if device.type == "cuda":
            figures.report("sharing.mapped.readers.added_by_three", added / 2**30, "GiB")
        for side in ("hashery", "pytorch"):
            tell(side)
            runs = [tell("run") for _ in range(1 + RUNS)][1:]
            rate = statistics.median(_total_rate(run) for run in runs)
            figures.report(f"sharing.mapped.readers.{side}", rate / 1e6, "M keys/s")
            if side == "hashery":
                client.delete(table.name)


def _total_rate(run: list[tuple[int, float, float]]) -> float:
    keys, starts, ends = zip(*run, strict=True)
    return float(sum(keys) / (max(ends) - min(starts)))


@contextmanager
def _reader(table: hashery.Table, device: torch.device, size: Size) -> Iterator[Connection]:
    ours, theirs = FORKS.Pipe()
    process = FORKS.Process(target=_read, args=(table, device, size, theirs))
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        process.kill()
        process.join()


def _read(table: hashery.Table, device: torch.device, size: Size, parent: Connection) -> None:
    """Answers each order of `_readers`."""
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    view = module = ids = None
    while order := parent.recv():
        answer: object = None
        if order == "free":
            answer = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
        elif order == "map":
            start = time.monotonic()
            view = table.map()
            answer = time.monotonic() - start
        elif order == "run":
            assert module is not None
            assert ids is not None
            start, calls = time.monotonic(), 0
            while time.monotonic() < start + size.seconds:
                for each in ids:
                    module(each)
                _wait(device)
                calls += ID_SETS
            answer = calls * size.reader_ids, start, time.monotonic()
        else:
            assert view is not None
            rows = size.large_rows
            if order == "hashery":
                module = Embedding(view)
            else:
                view.close()
                rows //= 2
                module = torch.nn.Embedding.from_pretrained(torch.ones(rows, WIDTH, device=device))
            ids = torch.randint(rows, (ID_SETS, size.reader_ids), device=device).unbind()
        parent.send(answer)


def _frozen(client: hashery.Client, name: str, rows: int) -> hashery.Table:
    table = client.create_table(
        name,
        columns={"embedding": ("float32", WIDTH)},
        defaults={"embedding": START},
        capacity=rows,
        durability="none",
    )
    for start in range(0, rows, 2**22):
        table.insert(np.arange(start, min(start + 2**22, rows)))
    table.freeze()
    return table


def _in_turns(
    sides: Mapping[str, Callable[[int], object]], device: torch.device, size: Size
) -> dict[str, float]:
    """The median over several runs of a call's mean seconds. The first run warms up."""

    def run(work: Callable[[int], object]) -> float:
        _wait(device)
        start, calls = time.perf_counter(), 0
        while time.perf_counter() < start + size.seconds:
            work(calls % ID_SETS)
            calls += 1
        _wait(device)
        return (time.perf_counter() - start) / calls

    runs = [{side: run(work) for side, work in sides.items()} for _ in range(1 + RUNS)]
    return {side: statistics.median(each[side] for each in runs[1:]) for side in sides}


def _then_waiting(work: Callable[[int], object], device: torch.device) -> Callable[[int], None]:
    def run(number: int) -> None:
        work(number)
        _wait(device)

    return run


def _wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
