"""Callers whose writes a kill may take back, or whose table others replace, with the steps and
checks of table_users.py. A loss or a mixture that they are not told of is a wrong answer."""

import collections
import contextlib

import numpy as np
from ways import Routed

import hashery

KEYS = np.arange(200)
WIDTH = 32
# The answer to these takes 5 MB, which gRPC fetches in parts.
MANY_KEYS = np.tile(KEYS, 100)


class Trainer:
    """Adds 1 to every key of a `snapshot` table at each step."""

    def __init__(self, table, way, seed):
        self.name, self.counts = table.name, collections.Counter()
        self._table, self._routed = table, Routed(table, way)
        self._random = np.random.default_rng(seed)
        self._steps = self._saved_steps = 0

    @staticmethod
    def create(client, name):
        return client.create_table(name, columns={"steps": "int64"}, durability="snapshot")

    def step(self, _client):
        with self._told_of_losses():
            ones = {"steps": np.ones_like(KEYS)}
            done = self._routed.insert(KEYS, ones, on_conflict="add", return_columns="steps")
            self._steps += 1
            self._assert_has_all(done)
            self.counts["steps on snapshot tables"] += 1
            if self._random.random() < 0.05:
                self._table.snapshot()
                self._saved_steps = self._steps

    def check(self):
        with self._told_of_losses():
            self._assert_has_all(self._table.find(KEYS))

    def _assert_has_all(self, answer):
        assert set(answer["steps"]) == {self._steps}, f"{self.name}: writes were lost in silence"

    @contextlib.contextmanager
    def _told_of_losses(self):
        try:
            yield
        except hashery.DataLossError:
            (left,) = set(self._table.find(KEYS)["steps"])
            assert left < self._steps, f"{self.name}: told of a loss, and nothing was lost"
            assert left >= self._saved_steps, f"{self.name}: saved writes were lost"
            self._steps = self._saved_steps = left
            self.counts["losses told"] += 1


class Publisher:
    """Races the other processes to rename its `snapshot` tables over one name, and reads that."""

    def __init__(self, client, name, number):
        self.name, self.counts = name, collections.Counter()
        self._client, self._model = client, client.table(name)
        self._stamp = (number + 1) * 10**9

    @staticmethod
    def create(client, name, stamp, durability):
        table = client.create_table(
            name, columns={"stamp": ("int64", WIDTH)}, durability=durability
        )
        table.insert(KEYS, {"stamp": np.full((len(KEYS), WIDTH), stamp)})
        return table

    def step(self, _client):
        self._publish()
        try:
            self.check()
        except hashery.UnavailableError:
            self.counts["scans cut short"] += 1
        except hashery.FailedPreconditionError as error:
            # A kill can keep a publisher between two shards for longer than readers wait.
            if "of another table" not in str(error):
                raise
            self.counts["mixtures told"] += 1

    def check(self):
        for answers in ([self._model.find(MANY_KEYS)], list(self._model.scan(page_rows=64))):
            assert all(answer.found.all() for answer in answers), f"{self.name}: a false miss"
            stamps = np.concatenate([answer["stamp"] for answer in answers])
            assert len(stamps) in (len(KEYS), len(MANY_KEYS)), f"{self.name}: a partial model"
            assert (stamps == stamps[0, 0]).all(), f"{self.name}: a mixture of models"
        self.counts["reads of models"] += 2

    def _publish(self):
        self._stamp += 1
        name = f"{self.name}.{self._stamp}"
        try:
            draft = self.create(self._client, name, self._stamp, "snapshot")
            _until_answered(lambda: draft.rename(self.name, replace=True))
            self.counts["publishes"] += 1
        # The last two follow a rename that got no answer, and had taken effect on shard 0.
        except (hashery.DataLossError, hashery.NotFoundError, hashery.FailedPreconditionError):
            self.counts["publishes cut short"] += 1
            with contextlib.suppress(hashery.NotFoundError):
                _until_answered(lambda: self._client.delete(name))


def _until_answered(call):
    while True:
        with contextlib.suppress(hashery.UnavailableError):
            return call()
