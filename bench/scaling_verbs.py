"""The `verbs` of scaling.py: training, serving and mapping, on sessions and calls of one size."""

import time
from collections.abc import Callable, Iterable, Sized
from functools import partial
from typing import Any, TypeVar

import numpy as np
from figures import Figures, keys_at
from watched_server import WatchedServer

import hashery

MEBIBYTE = 2**20
VECTORS = {"embedding": ("float32", 16)}
# For each row of a table.
KEYS_IN_A_CALL, POINTS_IN_A_SCAN = 1 / 4, 1 / 8
BAG_KEYS = 8
VOXEL, POINTS_IN_A_VOXEL, RAY_LENGTH = 0.25, 4, 8

_Result = TypeVar("_Result")


def require(holds: object, promise: str) -> None:
    if not holds:
        raise RuntimeError(f"expected that {promise}")


def count_of(pages: Iterable[Sized]) -> int:
    return sum(map(len, pages))


class Verbs:
    """Each verb runs once, so its figures include the client's work and any first allocation."""

    def __init__(self, server: WatchedServer, size: int, figures: Figures, prefix: str) -> None:
        self._server, self._client, self._size = server, server.client, size
        self._figures, self._prefix = figures, prefix
        self._random = np.random.default_rng(0)

    def measure(self) -> None:
        self._figures.report(f"{self._prefix}size", self._size, "rows")
        for job in (self._train_and_serve, self._count_keys, self._place_scans, self._cast_rays):
            job()
            for session in self._client.list():
                self._client.delete(session.name)

    def _time(self, name: str, call: Callable[[], _Result]) -> _Result:
        with self._server.peak_memory() as peak:
            start = time.perf_counter()
            result = call()
            seconds = time.perf_counter() - start
        report = self._figures.report
        report(self._prefix + name, 1e3 * seconds, "ms")
        report(f"{self._prefix}{name}.on_device", peak.on_device / MEBIBYTE, "MiB")
        report(f"{self._prefix}{name}.resident", peak.resident / MEBIBYTE, "MiB")
        return result

    def _some_keys(self) -> Any:
        """Whole bags of them."""
        count = max(int(KEYS_IN_A_CALL * self._size) // BAG_KEYS, 1) * BAG_KEYS
        return keys_at(self._random.integers(0, self._size, count))

    def _train_and_serve(self) -> None:
        client, keys, rule = self._client, self._some_keys(), hashery.Adam(0.1)
        table, other = (
            client.create_table(name, columns=VECTORS, durability="none", track_changes=True)
            for name in ("model", "other")
        )
        table.insert(keys_at(np.arange(self._size)), allow_split=True)
        self._time("publish", partial(hashery.publish, table, client, name="copy"))
        version = table.changes().version

        splits = np.arange(0, len(keys) + 1, BAG_KEYS)
        bags = {"row_splits": splits}
        ones = np.ones((len(keys) // BAG_KEYS, 16), np.float32)
        distinct = len(np.unique(keys))
        self._time("pool_and_insert", lambda: other.pool(keys, splits, insert=True))
        done = self._time("update", lambda: table.update(keys, ones, rule, row_splits=splits))
        require(done.updated == len(other) == distinct, "each distinct key is added and updated")
        self._time("pool_many", lambda: client.pool_many([(x, keys, bags) for x in (table, other)]))
        updates = [(x, keys, ones, rule, bags) for x in (table, other)]
        self._time("update_many", lambda: client.update_many(updates))
        pooled = self._time("pool", lambda: table.pool(keys, splits)).values

        changed = self._time("changes", lambda: count_of(table.changes(version)))
        require(changed == distinct, "a delta has the updated keys")
        self._time("publish_delta", partial(hashery.publish, table, client, name="copy"))
        self._time("add_column", lambda: table.add_column("added", ("float32", 16), 1))
        self._time("drop_column", lambda: table.drop_column("added"))
        self._time("move_to_host", lambda: table.move_column("embedding", "host"))
        self._time("pool_on_host", lambda: table.pool(keys, splits))
        self._time("move_to_device", lambda: table.move_column("embedding", "device"))
        self._time("freeze", table.freeze)
        with self._time("map", table.map) as view:
            mapped = self._time("pool_in_view", lambda: view.pool(keys, splits)).values
            self._time("thaw", table.thaw)
        copied = client.table("copy").pool(keys, splits).values
        require((mapped == pooled).all() and (copied == pooled).all(), "view and copy agree")

    def _count_keys(self) -> None:
        keys = self._some_keys()
        table = self._client.create_table(
            "cache",
            max_rows=len(keys),
            when_full="evict",
            evict_by="frequency",
            admit_after=2,
            durability="none",
        )
        table.insert(keys_at(self._size + np.arange(len(keys))), on_missing="admit")
        self._time("count_candidates", lambda: table.insert(keys))
        done = self._time("admit_and_evict", lambda: table.insert(keys))
        require(done.inserted.any() and table.describe().evicted, "keys are admitted and evicted")

    def _room(self) -> Any:
        """A floor and two walls, whose area grows with the points."""
        count = max(int(POINTS_IN_A_SCAN * self._size), 3000) // 3
        points = self._random.uniform(0, VOXEL * (count / POINTS_IN_A_VOXEL) ** 0.5, (3, count, 3))
        points[0, :, 0] = points[1, :, 1] = points[2, :, 2] = VOXEL / 2
        return points.reshape(-1, 3).astype(np.float32)

    def _place_scans(self) -> None:
        grid, other = (
            self._client.create_grid(
                name, VOXEL, covariance=True, durability="none", track_changes=True
            )
            for name in ("grid", "other")
        )
        first, second = self._room(), self._room()
        self._time("insert_with_covariance", lambda: other.insert(first))
        merged = self._time("merge", lambda: grid.merge(other))
        changed = self._time("voxel_changes", lambda: count_of(grid.changes()))
        require(merged.new_voxels == changed == len(other), "a merge and a delta have every voxel")
        self._time("nearest_five", lambda: grid.nearest(second, 2 * VOXEL, k=5))
        moved = second - VOXEL / 2
        found = self._time("register", lambda: grid.register(moved))
        require(np.allclose(found.pose[:3, 3], VOXEL / 2, atol=VOXEL / 10), "the pose is found")

    def _cast_rays(self) -> None:
        count = max(int(POINTS_IN_A_SCAN * self._size), 100)
        directions = self._random.normal(size=(count, 3)).astype(np.float32)
        ends = RAY_LENGTH * directions / np.linalg.norm(directions, axis=1, keepdims=True)
        space = self._client.create_occupancy("space", VOXEL, durability="none", track_changes=True)
        self._time("insert_scan", lambda: space.insert(ends))
        # Scans along a road make the map grow as the points do.
        for place in range(1, count // 2000):
            space.insert(ends[:2000], pose=np.c_[np.eye(3), [2 * RAY_LENGTH * place, 0, 0]])
        require(self._time("find_cells", lambda: space.find(ends)).occupied.all(), "ends are hits")
        self._time("raycast", lambda: space.raycast((0, 0, 0), directions, 2 * RAY_LENGTH))
        self._time("costmap", lambda: space.costmap(z=(-1, 1)))
        self._time("block_changes", lambda: count_of(space.changes()))
        free = self._time("scan_cells", lambda: count_of(space.scan(state="free")))
        erased = self._time("erase_cells", lambda: space.erase(state="free"))
        require(erased.count == free > 0, "an erase takes the cells that a scan gave")
