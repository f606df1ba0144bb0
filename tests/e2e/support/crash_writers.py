"""Writers that know what their own keys must hold, whatever happens to the server.

Writers share a session but not their keys, so each can keep an exact model without knowing the
order in which the server took the requests.
"""

import copy
from dataclasses import dataclass, field

import numpy as np
from contents import arrays_of

import hashery

KEYS = 64
# Wide enough for a request to span several pages of the log.
WIDTH = 64
# Every add also adds 1 to this key, which all of a table's writers share.
TALLY = -1


@dataclass
class Model:
    values: dict = field(default_factory=dict)
    # The row of each key, once a reply or a scan has shown it.
    rows: dict = field(default_factory=dict)
    adds: int = 0
    # These foretell new rows, for a writer that has its session to itself.
    free_rows: list = field(default_factory=list)
    end_row: int | None = None

    def put(self, key, value):
        is_new = key not in self.values
        self.values[key] = value
        if is_new and self.end_row is not None:
            self.rows[key] = self.free_rows.pop() if self.free_rows else self.end_row
            self.end_row = max(self.end_row, self.rows[key] + 1)
        return is_new

    def remove(self, key):
        if key in self.rows and self.end_row is not None:
            self.free_rows.append(self.rows[key])
        self.rows.pop(key, None)
        return self.values.pop(key, None) is not None

    def see_row(self, key, row):
        assert self.rows.setdefault(key, row) == row, f"key {key} has the wrong row"

    def clone(self):
        return Model(**{name: copy.copy(value) for name, value in vars(self).items()})


class Writer:
    """Owns the keys from `KEYS * number` on. One that `retries` leaves that to its client."""

    def __init__(self, name, number, seed, *, retries, alone=False):
        self.name = name
        self.retries = retries
        self.model = Model(end_row=0 if alone else None)
        self.acknowledged = 0
        self._keys = range(KEYS * number, KEYS * (number + 1))
        self._random = np.random.default_rng(seed)
        # The model without the write that got no answer, if there is one.
        self._unless_applied = None

    def run(self, session, is_over):
        while not is_over.is_set():
            before = self.model.clone()
            count = self._random.integers(1, 40)
            keys = self._random.integers(self._keys.start, self._keys.stop, count).tolist()
            try:
                (self.erase if self._random.random() < 0.25 else self.insert)(session, keys)
            except hashery.UnavailableError:
                if self.retries:
                    raise
                self._unless_applied = before
                return
            self.acknowledged += 1

    def check(self, stored):
        """`stored` has the session's (row, value) for each key."""
        values = {key: value for key, (_, value) in stored.items() if key in self._keys}
        if self._unless_applied and values != self.model.values:
            self.model = self._unless_applied
        self._unless_applied = None
        assert values == self.model.values, f"{self.name}: a write was lost, doubled or partial"
        for key in values:
            self.model.see_row(key, stored[key][0])


class TableWriter(Writer):
    @staticmethod
    def create(client, name, durability):
        client.create_table(name, columns={"value": ("int64", WIDTH)}, durability=durability)

    def open(self, client):
        return client.table(self.name)

    def read(self, session):
        arrays = arrays_of(session)
        if not arrays:
            return {}
        values = arrays["value"]
        assert (values == values[:, :1]).all(), f"{self.name}: a row is half written"
        pairs = zip(arrays["rows"].tolist(), values[:, 0].tolist(), strict=True)
        return dict(zip(arrays["keys"].tolist(), pairs, strict=True))

    def insert(self, table, keys):
        rule = ("add", "add", "keep", "replace")[self._random.integers(4)]
        amounts = self._random.integers(1, 1000, len(keys)).tolist()
        inserted = []
        for key, amount in zip(keys, amounts, strict=True):
            old = self.model.values.get(key, 0)
            outcomes = {"add": old + amount, "keep": old or amount, "replace": amount}
            inserted.append(self.model.put(key, outcomes[rule]))
        tally = [TALLY] if rule == "add" and self.model.end_row is None else []
        self.model.adds += len(tally)
        values = np.repeat(np.c_[amounts + [1] * len(tally)], WIDTH, axis=1)
        done = table.insert(keys + tally, {"value": values}, on_conflict=rule)
        assert done.inserted[: len(keys)].tolist() == inserted, f"{self.name}: wrong flags"
        for key, row in zip(keys, done.rows.tolist(), strict=False):
            self.model.see_row(key, row)

    def erase(self, table, keys):
        erased = [self.model.remove(key) for key in keys]
        assert table.erase(keys).erased.tolist() == erased, f"{self.name}: wrong flags"


class GridWriter(Writer):
    """Key k is the cell (k, 0, 0). Its value is its count, its sum of y in eighths, and a stamp."""

    @staticmethod
    def create(client, name, durability):
        client.create_grid(name, 1, features={"stamp": "latest"}, durability=durability)

    def open(self, client):
        return client.grid(self.name)

    def read(self, session):
        arrays = arrays_of(session)
        if not arrays:
            return {}
        eighths = np.rint(arrays["centroids"][:, 1] * arrays["counts"] * 8)
        values = map(tuple, np.c_[arrays["counts"], eighths, arrays["stamp"]].tolist())
        pairs = zip(arrays["rows"].tolist(), values, strict=True)
        return dict(zip(arrays["coords"][:, 0].tolist(), pairs, strict=True))

    def insert(self, grid, keys):
        points, new_voxels = [], 0
        draws = self._random.integers(0, [8, 10**6], (len(keys), 2)).tolist()
        for key, (y, stamp) in zip(keys, draws, strict=True):
            count, eighths, _ = self.model.values.get(key, (0, 0, 0))
            new_voxels += self.model.put(key, (count + 1, eighths + y, stamp))
            points.append([key + 0.5, y / 8, 0.5, stamp])
        assert grid.insert(points).new_voxels == new_voxels, f"{self.name}: wrong count"

    def erase(self, grid, keys):
        erased = [self.model.remove(key) for key in keys]
        done = grid.erase(cells=[[key, 0, 0] for key in keys])
        assert done.erased.tolist() == erased, f"{self.name}: wrong flags"


def check_session(session, writers):
    """`writers` are all those of the session."""
    stored = writers[0].read(session)
    for writer in writers:
        writer.check(stored)
    _, tally = stored.get(TALLY, (None, 0))
    assert tally == sum(writer.model.adds for writer in writers), "a write was lost or doubled"
    modelled = sum(len(writer.model.values) for writer in writers) + (TALLY in stored)
    assert len(stored) == modelled == len(session)
