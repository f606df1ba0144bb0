"""Sessions with a history, and everything that a caller can see of one."""

import dataclasses

import numpy as np

import hashery

FEATURES = {"mean": "mean", "low": "min", "high": "max", "last": "latest"}
# These depend on the device, or on what happened since the server started.
PASSING_FIELDS = ("name", "capacity", "memory_bytes", "host_memory_bytes", "disk_bytes", "counters")
# And these tell a session from its twin or its restored copy.
PASSING_FIELDS += ("id", "version", "warning", "lag_seconds")


def create_both(client, prefix, **options):
    """A table and a grid."""
    columns = {"count": "int64", "vector": ("float32", 3), "unset": "float64"}
    table = client.create_table(
        f"{prefix}.table", columns=columns, defaults={"unset": hashery.Normal(seed=7)}, **options
    )
    grid = client.create_grid(f"{prefix}.grid", 0.5, origin=0.1, features=FEATURES, **options)
    return table, grid


def churn(session, seed):
    """Changes a session from `create_both` in many ways, and leaves it with erased rows."""
    random = np.random.default_rng(seed)
    for step, rule in enumerate(("keep", "add", "replace")):
        if isinstance(session, hashery.Grid):
            points = random.normal(0, 2, (300, 7))
            points[::10, 3:] = np.nan
            session.insert(points, time=seed + step / 4)
            session.erase(inside=hashery.Sphere(random.normal(0, 1, 3), 1))
            session.erase(cells=random.integers(-4, 4, (100, 3)))
        else:
            values = {"count": random.integers(0, 9, 300), "vector": random.random((300, 3))}
            session.insert(random.integers(0, 1000, 300), values, on_conflict=rule)
            session.erase(random.integers(0, 1000, 200))


def arrays_of(session, **options):
    """A whole scan, as one array for each field, column and feature."""
    parts = {}
    for page in session.scan(**options):
        if isinstance(session, hashery.Occupancy):
            arrays = {"coords": page.coords, "log_odds": page.log_odds}
        elif isinstance(session, hashery.Grid):
            fields = ("rows", "coords", "counts", "centroids", "times")
            fields += ("covariances",) if session.covariance else ()
            arrays = {field: getattr(page, field) for field in fields} | page.features
        else:
            arrays = {"rows": page.rows, "keys": page.keys} | page.columns
        for field, array in arrays.items():
            parts.setdefault(field, []).append(array)
    return {field: np.concatenate(arrays) for field, arrays in parts.items()}


def bits_of(session):
    """Every bit of every row, an optimizer's state too, in a form that `==` compares."""
    info = session.describe()
    is_table = info.kind == "table"
    options = {"columns": [*info.columns, *info.state_columns]} if is_table else {}
    arrays = arrays_of(session, **options)
    # A scan reads rows, so only a find shows that the index leads to them.
    if arrays:
        got = session.find(arrays["keys"]) if is_table else session.find(cells=arrays["coords"])
        field = "log_odds" if info.kind == "occupancy" else "rows"
        np.testing.assert_array_equal(getattr(got, field), arrays[field])
    return {field: array.tobytes() for field, array in arrays.items()}


def contents_of(session):
    """The definition and the totals, and then `bits_of`."""
    info = dataclasses.asdict(session.describe())
    return {field: info[field] for field in info if field not in PASSING_FIELDS}, bits_of(session)


def reopen(client, name):
    return getattr(client, client.describe(name).kind)(name)


def assert_same_now_and_later(session, twin):
    """What comes later shows hidden state: the order of free rows, and the sums behind means."""
    assert contents_of(session) == contents_of(twin)
    churn(session, 99)
    churn(twin, 99)
    assert contents_of(session) == contents_of(twin)
