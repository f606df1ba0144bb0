"""The sessions in tests/golden. `python golden_sessions.py BIN_DIR FOLDER` writes a new set.

A released set is never written again, and the functions that filled it never change. Format 1 has
what `fill` makes, and format 2 also what `fill_format_2` and `add_what_needs_others` make.
"""

import signal
import sys
from pathlib import Path

import numpy as np
import wire
from deployment import Deployment
from server_group import await_standby

import hashery

NAMES = ["Cache", "empty", "lasting", "map", "trained"]
NAMES_OF_FORMAT_2 = ["ads", "copy", "frozen", "room", "space", "words"]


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


def fill_format_2(deployment):
    """Leaves the options, effects and remembered results that are new in snapshots and logs."""
    client = deployment.client
    client.create_table(
        "ads",
        columns={"embedding": ("float16", 2)},
        defaults={"embedding": hashery.Normal(seed=2)},
        host_columns="embedding",
        max_rows=4,
        when_full="evict",
        evict_by="frequency",
        admit_after=2,
        max_candidates=4,
        track_changes=True,
    )
    features = {"mean": "mean", "last": "latest", "label": hashery.Vote(3)}
    client.create_grid("room", 1, features=features, covariance=True, track_changes=True)
    client.create_occupancy("space", 0.5, hit=0.8, miss=0.3, clamp=(0.2, 0.9), track_changes=True)
    client.create_table("words", key="string")
    client.create_table("frozen").freeze()
    use_format_2(client, 0)
    for name in NAMES_OF_FORMAT_2:
        client.snapshot(name)
    use_format_2(client, 1)


def use_format_2(client, turn):
    """Its effects depend on what no read shows: counts, their clock, steps, sums and tallies."""
    ads = client.table("ads")
    ads.add_column(f"added{turn}", "int8", default=turn)
    ads.add_column("dropped", "int8")
    ads.drop_column("dropped")
    for step in range(3):
        keys = np.array([0, 0, 0, 1 + step, 1 + step, 4 + turn, 10 + 3 * turn + step, 20 + step])
        ads.pool(keys, insert=True)
        ads.update(keys, np.ones((len(keys), 2), np.float32), hashery.Adam(0.1))
    ads.move_column("embedding", "device" if turn % 2 else "host", leave_state=True)
    hashery.publish(ads, client, name="copy", columns="embedding")
    ads.erase([0])
    ads.insert([30 + turn] * 2 + [40 + turn] * 2, return_evicted=True)

    room = client.grid("room")
    points = [
        [0.1, 0.2, 0.3, 1, 2, 1],
        [0.5, 0.1 * turn, 0.9, np.nan, np.nan, 2],
        [7, 0, 0, 0, 0, 0],
    ]
    room.insert(points, time=turn)
    room.erase(cells=[[7, 0, 0]])
    room.merge(room)

    space = client.occupancy("space")
    space.insert([[3, 1, turn], [5, 0.2, 0.2]])
    space.erase(inside=hashery.Box((4, -9, -9), (9, 9, 9)))
    client.table("words").insert(["één", f"word {turn}"])
    frozen = client.table("frozen")
    frozen.thaw()
    frozen.insert([turn])
    frozen.freeze()


def add_what_needs_others(bin_dir, deployment):
    """A standby, a table that needs it, a shard, and the serial of a deleted session."""
    flags = ("--follow", deployment.address, "--advertise", "unix:standby")
    with Deployment(bin_dir, "cpu", flags=flags) as standby, Deployment(bin_dir, "cpu") as other:
        await_standby(standby)
        deployment.client.create_table("replicated", durability="replicated").insert([7])
        with hashery.connect([deployment.address, other.address]) as cluster:
            cluster.create_table("shard")
    deployment.client.create_table("deleted")
    deployment.client.delete("deleted")


def main(bin_dir, folder):
    # The files hold these addresses, which are relative so that they name no real server.
    flags = ("--advertise", "unix:primary")
    with Deployment(bin_dir, "cpu", data_dir=folder / "data", flags=flags) as deployment:
        fill(deployment)
        fill_format_2(deployment)
        add_what_needs_others(bin_dir, deployment)
        deployment.client.backup("ads", folder / "ads.backup")
        deployment.stop(signal.SIGKILL)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
