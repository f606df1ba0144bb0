"""Keeps a grid's queue busy on the CPU, so that a test can have requests wait for certain."""

import contextlib
import functools
import timeit

import numpy as np
import wire
from waiting import wait_until
from wire_grpc import KIB, MIB, Connection, grid_spec, operation

VOXELS = 64_000
CENTER = 1000
SEARCHES = 250
# Usage.queued_bytes shows when a request of this size has arrived behind the searches.
MARKED_BYTES = MIB


def create_slow_grid(connection, name):
    """A sphere of voxels, all but equally far from its centre. The last is the nearest."""
    connection.run("create_session", name=name, grid=grid_spec(durability="DURABILITY_NONE"))
    z = np.linspace(-0.999, 0.999, VOXELS)
    around = np.sqrt(1 - z**2) * np.exp(1j * np.pi * (3 - 5**0.5) * np.arange(VOXELS))
    radii = np.r_[np.full(VOXELS - 1, 200), 199.99]
    points = CENTER + np.c_[around.real, around.imag, z] * radii[:, None]
    connection.run("insert_points", name=name, points=wire.tensor(points, "float32"))


def slow_search(name, count, *, is_large=False):
    """Each point is compared with every voxel. Unused columns make it count as queued bytes."""
    # A few wide rows would look transposed, so rows of NaN, which cost nothing, are added.
    rows = max(count, 32 * is_large)
    points = np.full((rows, 3 + is_large * 32 * KIB // 8 // rows), np.nan)
    points[:count] = CENTER
    return {"name": name, "points": wire.tensor(points, "float64"), "radius": np.inf}


@functools.cache
def points_for_a_moment(address):
    """How many take this machine 40 ms to search for, up to the most that make a small call."""
    name, count = "held-queue-trial", 2
    with Connection(address) as connection:
        create_slow_grid(connection, name)

        def search():
            connection.run("find_nearest", **slow_search(name, count))

        while count < 256 and min(timeit.repeat(search, repeat=3, number=1)) < 0.04:
            count *= 2
        connection.run("delete_session", name=name)
    return count


def marked_insert(name):
    """Adds one voxel."""
    points = np.full((KIB, MARKED_BYTES // KIB // 8), -5.0)
    return {"name": name, "points": wire.tensor(points, "float64")}


def await_queued(connection, size):
    wait_until(lambda: connection.info().usage.queued_bytes >= size, f"{size} queued bytes")


@contextlib.contextmanager
def held(connection, name):
    """Queues seconds of searches, and cancels what is left of them at the end."""
    count = points_for_a_moment(connection.address)
    connection.await_usage(queued_bytes=0)
    before = connection.session(name).counters.requests
    with connection.pipeline() as pipeline:
        pipeline.send(*[operation("find_nearest", **slow_search(name, count))] * (SEARCHES - 1))
        pipeline.send(operation("find_nearest", **slow_search(name, count, is_large=True)))
        await_queued(connection, 32 * KIB)
        yield
        done = connection.session(name).counters.requests - before
        assert done < SEARCHES, "the searches ended before the test did"
