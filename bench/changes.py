"""Times a delta of 1% of a table's rows beside a full scan, and prints JSON.

The table has one int64 column, the narrowest that is of use and so the hardest case for a delta.
Then it times a trainer's update of 26 tables, with and without track_changes.
"""

import argparse
import importlib.util
import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from figures import Figures, keys_at, printed_figures

import hashery

LOAD_ROWS = 2**22
TABLES, WIDTH, BATCH = 26, 128, 8192


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def require_count(pages: Iterable[Any], expected: int) -> None:
    if (count := sum(map(len, pages))) != expected:
        raise RuntimeError(f"got {count} rows, expected {expected}")


def measure_reads(table: hashery.Table, since: str, changed: int) -> tuple[float, float]:
    """The seconds of a scan, and of the best of three deltas."""
    scan = seconds_of(lambda: require_count(table.scan(), len(table)))
    deltas = [seconds_of(lambda: require_count(table.changes(since), changed)) for _ in range(3)]
    return scan, min(deltas)


def measure_deltas(client: hashery.Client, rows: int, figures: Figures) -> None:
    table = client.create_table(
        "rows", columns={"n": "int64"}, capacity=rows, durability="none", track_changes=True
    )
    for start in range(0, rows, LOAD_ROWS):
        table.insert(keys_at(np.arange(start, min(start + LOAD_ROWS, rows))))
    version = table.changes().version
    changed = keys_at(np.random.default_rng(0).choice(rows, rows // 100, replace=False))
    table.insert(changed, {"n": changed}, on_conflict="replace")
    seen = np.concatenate([page["n"] for page in table.changes(version)])
    if not np.array_equal(np.sort(seen), np.sort(changed)):
        raise RuntimeError("the delta does not have the values that were written")

    for transport in ("same_host", "grpc"):
        with hashery.connect(client.address, transport=transport) as reader:
            scan, delta = measure_reads(reader.table("rows"), version, len(changed))
        figures.report(f"changes.{transport}.scan", scan * 1e3, "ms")
        figures.report(f"changes.{transport}.delta", delta * 1e3, "ms")
        figures.report(f"changes.{transport}.delta_of_scan", delta / scan, "x")

    version = table.changes().version
    table.insert(changed[:1], {"n": [0]}, on_conflict="replace")
    one_row = min(seconds_of(lambda: require_count(table.changes(version), 1)) for _ in range(5))
    figures.report("changes.delta_of_one_row", one_row * 1e3, "ms")
    client.delete("rows")


def beside_the_server(client: hashery.Client) -> Callable[[Any], Any]:
    """Puts an array where a trainer has it: on the GPU, if there is one and PyTorch."""
    if client.info().device == "cpu" or importlib.util.find_spec("torch") is None:
        return lambda array: array
    import torch

    return lambda array: torch.from_numpy(array).to(client.info().device)


def measure_updates(client: hashery.Client, rows: int, steps: int, figures: Figures) -> None:
    place, random = beside_the_server(client), np.random.default_rng(0)
    keys = [place(random.zipf(1.05, min(BATCH, rows)) % rows) for _ in range(TABLES)]
    gradients = place(random.random((len(keys[0]), WIDTH), np.float32))
    updates = {}
    for side in ("plain", "tracked"):
        entries = []
        for number, ids in enumerate(keys):
            table = client.create_table(
                f"{side}.{number}",
                columns={"embedding": ("float32", WIDTH)},
                durability="none",
                track_changes=side == "tracked",
            )
            table.insert(ids)
            entries.append((table, ids, gradients, hashery.SGD(lr=0.01)))
        updates[side] = partial(client.update_many, entries)
    seconds: dict[str, list[float]] = {side: [] for side in updates}
    for _ in range(steps):
        for side, update in updates.items():
            seconds[side].append(seconds_of(update))
    for side, each in seconds.items():
        figures.report(f"changes.update.{side}", statistics.median(each) * 1e3, "ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", help="the server's: auto, cpu or cuda:N")
    parser.add_argument("--rows", type=int, help="default: 100M on a GPU, or else 10M")
    options = parser.parse_args()
    with printed_figures() as figures, hashery.local(device=options.device) as client:
        device = client.info().device
        rows = options.rows or (10_000_000 if device == "cpu" else 100_000_000)
        figures.settings = {"device": device, "rows": rows}
        measure_deltas(client, rows, figures)
        measure_updates(client, rows // 100, 5 if device == "cpu" else 200, figures)


if __name__ == "__main__":
    main()
