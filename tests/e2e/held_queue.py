"""Keeps a grid's queue busy on the CPU, so that a test can have requests wait for certain."""

import contextlib
import os

import numpy as np
import wire
from waiting import wait_until
from wire_grpc import KIB, MIB, grid_spec, operation

EDGE = 64
VOXELS = EDGE**3
SEARCHES = 200
# More than all the searches together, so that Usage.queued_bytes shows whether it has arrived.
MARKED_BYTES = 8 * MIB


def create_slow_grid(connection, name):
    connection.run("create_session", name=name, grid=grid_spec(durability="DURABILITY_NONE"))
    points = np.indices([EDGE] * 3).reshape(3, -1).T + 0.5
    connection.run("insert_points", name=name, points=wire.tensor(points, "float32"))


def slow_search(name, count):
    """Each point is compared with every voxel. Unused columns make it count as a large request."""
    points = np.full((count, max(3, -(-4 * KIB // count))), 1e6)
    return {"name": name, "points": wire.tensor(points, "float64"), "radius": np.inf}


def marked_insert(name):
    """Adds one voxel."""
    points = np.full((KIB, MARKED_BYTES // KIB // 8), -5.0)
    return {"name": name, "points": wire.tensor(points, "float64")}


def await_queued(connection, size):
    wait_until(lambda: connection.info().usage.queued_bytes >= size, f"{size} queued bytes")


@contextlib.contextmanager
def held(connection, name):
    """Queues many seconds of searches, and cancels what is left of them at the end."""
    search = operation("find_nearest", **slow_search(name, min(400, 16 * os.cpu_count())))
    before = connection.session(name).counters.requests
    with connection.pipeline() as pipeline:
        pipeline.send(*[search] * SEARCHES)
        await_queued(connection, SEARCHES * 3 // 4 * 32 * KIB)
        yield
        done = connection.session(name).counters.requests - before
        assert done < SEARCHES * 3 // 4, "the searches ended before the test did"
