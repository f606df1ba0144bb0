"""The sessions in tests/golden. `python golden_sessions.py BIN_DIR FOLDER` writes a new set.

A released set is never written again, and what `fill` does never changes.
"""

import signal
import sys
from pathlib import Path

import numpy as np
import wire
from deployment import Deployment
from wire_grpc import table_spec

import hashery

NAMES = ["Cache", "empty", "lasting", "map", "trained"]


def insert_with_an_id(address):
    keys = wire.tensor([[13] * 13, list(range(13, 26))], "uint8")
    identity = {"client": 42, "sequence": 1}
    return wire.call(address, "Insert", name="lasting", keys=keys, request_id=identity)


def fill(deployment):
    """Leaves every kind of effect, default, rule and durability in the files."""
    client = deployment.client
    cache = client.create_table(
        "Cache",
        columns={"value": ("float16", 2), "hits": "int32", "noise": "float64"},
        defaults={"hits": 7, "noise": hashery.Uniform(-1, 1, seed=3)},
        max_rows=5,
        when_full="evict",
    )
    cache.insert([9, 9, 9])
    client.clear("Cache")
    cache.insert([10, 11, 12, 13], {"value": np.arange(8).reshape(4, 2)})
    cache.erase([12, 10])
    cache.snapshot()
    cache.insert([-1, 11, 14, 15, 16], {"hits": [1, 2, 3, 4, 5]}, on_conflict="add")
    cache.erase([15, 14, 16, 11])
    cache.shrink()

    lasting = client.create_table(
        "lasting", key=("uint8", 13), reuse_rows=False, ttl=1e9, durability="async"
    )
    lasting.insert(np.arange(39).reshape(3, 13))
    lasting.erase(np.arange(13).reshape(1, 13))
    lasting.set_index("slab")
    insert_with_an_id(deployment.address)

    trained = client.create_table(
        "trained",
        key=("int32", 3),
        columns={"weight": "float32"},
        defaults={"weight": hashery.Normal(seed=1)},
        index="cuckoo",
        capacity=100,
        durability="snapshot",
    )
    trained.insert([[1, 2, 3], [-4, 5, -6]])
    trained.snapshot()
    client.create_table("empty", durability="none")

    features = {"a": "mean", "b": "min", "c": "max", "d": "latest"}
    grid = client.create_grid("map", (0.5, 1, 2), origin=(4e6, 0, -1), features=features)
    grid.insert([[4e6 + 0.1, 0.2, 0.3, 1, 2, 3, 4], [4e6 - 0.1, 5, 0, -1, -2, -3, -4]], time=-2.5)
    grid.snapshot()
    grid.insert([[4e6 + 0.3, 0.4, 0.5, 2, 1, 0, np.nan], [0, 0, 0, 0, 0, 0, 0]], time=8)
    grid.erase(older_than=0)


def create_shard(address):
    """Its definition has every option."""
    place = {"index": 1, "count": 3, "table_id": 0x0123456789ABCDEF}
    spec = table_spec(shard=place, memory_limit_bytes=2**30)
    wire.call(address, "CreateSession", name="shard", table=spec)
    wire.call(address, "Insert", name="shard", keys=wire.tensor([2]), shard=place)


def main(bin_dir, folder):
    with Deployment(bin_dir, "cpu", data_dir=folder / "data") as deployment:
        fill(deployment)
        deployment.client.backup("Cache", folder / "cache.backup")
        deployment.stop(signal.SIGKILL)
    with Deployment(bin_dir, "cpu") as deployment:
        create_shard(deployment.address)
        deployment.client.backup("shard", folder / "shard.backup")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
