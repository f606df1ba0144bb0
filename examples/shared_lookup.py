"""Freezes the items that embeddings.py has trained, and lets processes share that one copy.

Each maps the table's memory, and then looks ids up with no call to the server.
"""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from numpy.typing import NDArray

import hashery


def serve(items: hashery.Table, ids: NDArray[np.int64]) -> NDArray[np.float32]:
    with items.map() as view:
        vectors: NDArray[np.float32] = view.pool(ids).values
    print(f"process {os.getpid()} mapped the table, and looked up {len(ids):,} ids", flush=True)
    return vectors


def main() -> None:
    with hashery.connect() as client:
        items = client.table("items")
        ids = np.random.default_rng(0).choice(next(items.scan()).keys, 100_000)
        items.freeze()
        try:
            with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
                answers = list(pool.map(serve, [items] * 2, np.split(ids, 2)))
        finally:
            items.thaw()
        is_same = np.array_equal(np.concatenate(answers), items.pool(ids).values)
        print(f"their vectors {'are' if is_same else 'are NOT'} the server's, bit for bit")


if __name__ == "__main__":
    main()
