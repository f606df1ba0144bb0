"""Trains a table that is far larger than the server's device memory, checks it, and prints JSON.

The vectors are a host column. Every id takes one SGD step, and is then read back. Ids, gradients
and the expected vectors are made where the server runs, with PyTorch.
"""

import argparse
import time
from collections.abc import Callable

import torch
from figures import Figures, printed_figures

import hashery

GIB = 2**30
WIDTH, VECTOR_BYTES = 128, 512
BATCHES = 240
# Primes. Steps of such a length visit every row once, far from the last.
TRAINING_STRIDE, READING_STRIDE = 1_000_003, 7_000_003


def gradients_of(ids: torch.Tensor) -> torch.Tensor:
    """Whole numbers that float32 holds exactly. The first two tell every id from the others."""
    low, high = (ids % 2**14).float(), (ids // 2**14).float()
    pairs = torch.stack([low, high], dim=1).repeat(1, WIDTH // 2)
    return pairs + torch.arange(WIDTH, device=ids.device)


def require_equal(found: torch.Tensor, expected: torch.Tensor | float) -> None:
    if wrong := int((found != expected).sum()):
        raise RuntimeError(f"{wrong} numbers of a batch are wrong")


def measure(client: hashery.Client, rows: int, figures: Figures) -> None:
    start = time.perf_counter()
    table = client.create_table(
        "large",
        columns={"embedding": ("float32", WIDTH)},
        defaults={"embedding": 1},
        host_columns=["embedding"],
        capacity=rows,
        durability="none",
    )
    figures.report("host_scale.create", time.perf_counter() - start, "s")
    device = client.info().device

    def visit_every_id(name: str, stride: int, work: Callable[[torch.Tensor], object]) -> None:
        start, batch = time.perf_counter(), rows // BATCHES
        for first in range(0, rows, batch):
            work(torch.arange(first, first + batch, device=device) * stride % rows)
        figures.report(f"host_scale.{name}", time.perf_counter() - start, "s")

    def train(ids: torch.Tensor) -> None:
        require_equal(table.pool(ids).values, 1)
        table.update(ids, gradients_of(ids), hashery.SGD(lr=1))

    def check(ids: torch.Tensor) -> None:
        require_equal(table.find(ids)["embedding"], 1 - gradients_of(ids))

    visit_every_id("insert", 1, table.insert)
    visit_every_id("train", TRAINING_STRIDE, train)
    visit_every_id("read", READING_STRIDE, check)
    info = table.describe()
    if info.size != rows:
        raise RuntimeError(f"the table has {info.size} keys, expected {rows}")
    figures.report("host_scale.host_memory", info.host_memory_bytes / GIB, "GiB")
    figures.report("host_scale.device_memory", info.memory_bytes / GIB, "GiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", help="the server's: auto, cpu or cuda:N")
    parser.add_argument("--gib", type=float, default=60, help="of vectors; default: 60")
    options = parser.parse_args()
    rows = max(int(options.gib * GIB) // VECTOR_BYTES // BATCHES, 1) * BATCHES
    # 8 GiB for 60.
    limit = max(rows * VECTOR_BYTES * 2 // 15, 2**24)
    with (
        printed_figures() as figures,
        hashery.local(device=options.device, memory_limit=limit) as client,
    ):
        figures.settings = {"device": client.info().device, "rows": rows, "memory_limit": limit}
        measure(client, rows, figures)


if __name__ == "__main__":
    main()
