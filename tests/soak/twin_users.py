"""Callers whose model is a twin: the same session on a CPU server that is never stopped.

Each call goes to both, and must give the same bits. That shows what kills, retries, batching and
the device change. The engine's tests hold an undisturbed run to models of its own.
"""

import collections
import dataclasses

import numpy as np
from clouds import room_points
from contents import FEATURES, bits_of
from copies import Copy, scanned
from numpy.testing import assert_equal
from table_users import INDEXES
from ways import Routed

import hashery

MOST_KEYS = 150


class TwinUser:
    """A step does every action once, in a random order. Those here suit each kind of session."""

    def __init__(self, client, calm_client, name, way, seed, folder, **definition):
        self.name, self.counts = name, collections.Counter()
        self._session = self.create(client, name, track_changes=True, **definition)
        self._twin = self.create(calm_client, name, durability="none")
        self._client, self._calm_client, self._way = client, calm_client, way
        self._random = np.random.default_rng(seed)
        self._backup, self._copy = folder / f"{name}.backup", Copy()
        self._steps = 0

    def step(self, _client):
        if self._steps % 30 == 0:
            self._both("clear")
            self._copy = Copy()
        self._steps += 1
        self.fill()
        actions = [*self.actions(), self._follow_changes, self._tend, self._back_up_and_restore]
        for number in self._random.permutation(len(actions)):
            actions[number]()

    def check(self):
        assert bits_of(self._session) == bits_of(self._twin), f"{self.name}: not as its twin"

    def _both(self, method, /, *arguments, **options):
        got = getattr(Routed(self._session, self._way), method)(*arguments, **options)
        self._assert_same(method, got, getattr(self._twin, method)(*arguments, **options))

    def _assert_same(self, method, *answers):
        fields = [None if answer is None else dataclasses.asdict(answer) for answer in answers]
        assert_equal(*fields, f"{self.name}: {method} differs from its twin's")
        self.counts["calls compared with a twin's"] += 1

    def _follow_changes(self):
        records = self._copy.catch_up(self._session, page_rows=int(self._random.integers(20, 500)))
        assert records == scanned(self._twin), f"{self.name}: its deltas make another copy"
        self.counts["deltas"] += 1

    def _tend(self):
        self._session.set_index(INDEXES[self._random.integers(len(INDEXES))])
        self._session.reserve(int(self._random.integers(MOST_KEYS)))
        self._twin.shrink()
        assert self._session.shrink().end_row == self._twin.stats().end_row, self.name
        assert self._session.stats().size == len(self._twin), self.name
        if self._random.random() < 0.3:
            self._session.snapshot()

    def _back_up_and_restore(self):
        """Seldom, so that most kills find a log to replay and a copy to keep up."""
        if self._steps % 5 != 1:
            return
        self._copy = Copy()
        try:
            self._session.backup(self._backup)
            self._client.restore(self.name, self._backup, replace=True)
            self.counts["backups restored"] += 1
        except hashery.UnavailableError:
            self.counts["backups cut short"] += 1


class CacheUser(TwinUser):
    """Of a table that admits keys, forgets candidates and evicts by frequency."""

    @staticmethod
    def create(client, name, **options):
        return client.create_table(
            name,
            columns={"hits": "int64", "embedding": ("float32", 4)},
            defaults={"embedding": hashery.Normal(seed=5)},
            host_columns=["embedding"],
            max_rows=MOST_KEYS,
            when_full="evict",
            evict_by="frequency",
            admit_after=3,
            max_candidates=200,
            **options,
        )

    def fill(self):
        if self._steps % 30 == 1:
            self._both("import_rows", np.array([1, 4]), np.array([-1, -2]))
        for _ in range(3):
            keys = self._keys()
            self._both("insert", keys, {"hits": keys}, on_conflict="add", return_evicted=True)

    def actions(self):
        return [self._train, self._read, self._change_columns, self._erase]

    def _keys(self):
        return self._random.zipf(1.1, self._random.integers(1, 140)) % 600

    def _train(self):
        keys = self._keys()
        self._both("pool", keys, insert=True)
        gradients = self._random.normal(size=(len(keys), 4)).astype(np.float32)
        self._both("update", keys, gradients, rule=hashery.Adagrad(0.1))

    def _read(self):
        self._both("find", self._keys())
        self._both("read_rows", self._random.integers(0, 160, 40))
        assert self._session.stats().candidates == self._twin.stats().candidates, self.name

    def _change_columns(self):
        on_host = bool(self._random.integers(2))
        for table in (self._session, self._twin):
            table.add_column("extra", ("float16", 3), hashery.Uniform(seed=9), on_host=on_host)
        keys = self._keys()
        self._both("insert", keys, {"extra": np.ones((len(keys), 3), np.float16)})
        self._both("find", self._keys(), columns="extra")
        for table in (self._session, self._twin):
            table.drop_column("extra")
        self._session.move_column("embedding", "host" if on_host else "device")

    def _erase(self):
        self._both("erase", self._random.integers(0, 600, 20))


class Localizer(TwinUser):
    """Of a grid of a room, in which it places scans."""

    @staticmethod
    def create(client, name, **options):
        features = FEATURES | {"label": hashery.Vote(4)}
        return client.create_grid(name, 0.5, features=features, covariance=True, **options)

    def fill(self):
        self._both("insert", self._scan(), time=self._steps)

    def actions(self):
        return [self._read, self._register, self._merge, self._erase]

    def _scan(self):
        positions = room_points(self._random.integers(2**32))[::5]
        values = self._random.normal(size=(len(positions), len(FEATURES)))
        return np.c_[positions, values, self._random.integers(0, 4, len(positions))]

    def _read(self):
        points = self._random.uniform(-3, 4, (30, 3))
        self._both("find", points)
        self._both("nearest", points, radius=1.5, k=int(self._random.integers(1, 4)))

    def _register(self):
        points = self._scan()[:, :3] + self._random.uniform(-0.1, 0.1, 3)
        self._both("register", points, method=str(self._random.choice(["plane", "gaussian"])))

    def _merge(self):
        other = self.create(self._calm_client, f"{self.name}.other", durability="none")
        other.insert(self._scan()[::4], time=self._steps)
        pose = _shifted(self._random.uniform(-0.02, 0.02, 3))
        self._assert_same(
            "merge", *(x.merge(other, pose=pose) for x in (self._session, self._twin))
        )
        self._calm_client.delete(other.name)

    def _erase(self):
        self._both("erase", inside=hashery.Sphere(self._random.uniform(-3, 4, 3), 1))


class Mapper(TwinUser):
    """Of an occupancy map."""

    @staticmethod
    def create(client, name, **options):
        return client.create_occupancy(name, 1, **options)

    def fill(self):
        self._both("insert", self._points(), pose=_shifted(self._points()[0] / 4), max_range=6)

    def actions(self):
        return [self._read, self._erase]

    def _points(self):
        return self._random.uniform(-5, 5, (self._random.integers(1, 60), 3))

    def _read(self):
        self._both("find", self._points())
        directions = self._points()
        self._both("raycast", directions[::-1] / 2, directions, max_range=9)
        self._both("costmap", z=(-2, 2))

    def _erase(self):
        state = str(self._random.choice(["known", "free", "occupied"]))
        self._both("erase", inside=hashery.Sphere(self._points()[0], 4), state=state)


def _shifted(shift):
    return np.c_[np.eye(3), shift]
