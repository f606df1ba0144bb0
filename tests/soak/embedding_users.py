"""A caller that trains, publishes, freezes and maps. It steps and checks as in table_users.py."""

import collections

import numpy as np
import pytest
from models.embedding_model import RULES, EmbeddingModel, random_bags
from numpy.testing import assert_array_equal
from ways import Routed

import hashery

WIDTH, KEYS = 6, 200
KINDS = ("sum", "flat", "mean", "weights padding")


class Embedder:
    """Has two tables, which it uses alone and together. NumPy foretells every bit."""

    def __init__(self, client, name, way, seed, **definition):
        self.name, self.counts = name, collections.Counter()
        self._random, self._way = np.random.default_rng(seed), way
        vectors = self._random.normal(size=(20, WIDTH))
        self._models = [EmbeddingModel(vectors, dtype, 0.25) for dtype in ("float32", "float16")]
        self._tables = [
            model.create(client, f"{name}.{model.dtype}", track_changes=True, **definition)
            for model in self._models
        ]
        self._rules = [RULES[rule] for rule in self._random.choice(list(RULES), 2, replace=False)]

    def step(self, client):
        self._train_together(client)
        self._publish(client)
        number = self._random.integers(2)
        self._tables[number].move_column("embedding", "host")
        self._train_alone(number)
        self._publish(client)
        # A GPU's table with a host column cannot be mapped.
        self._tables[number].move_column("embedding", "device")
        self._serve_frozen(number)
        self.counts["steps of embeddings"] += 2

    def check(self):
        for model, table in zip(self._models, self._tables, strict=True):
            model.assert_matches(table)

    def _bags(self):
        return random_bags(self._random, self._random.choice(KINDS), bags=12, distinct=KEYS)

    def _gradients(self, bags):
        return self._random.normal(size=(len(bags), WIDTH)).astype(np.float32)

    def _train_alone(self, number):
        table, model = Routed(self._tables[number], self._way), self._models[number]
        bags, rule = self._bags(), self._rules[number]
        pooled = table.pool(bags.keys, insert=True, **bags.options).values
        assert_array_equal(pooled, model.pool(bags, insert=True), f"{self.name}: wrong vectors")
        gradients = self._gradients(bags)
        done = table.update(bags.keys, gradients, rule, **bags.options)
        assert done.updated == model.update(bags, gradients, rule), f"{self.name}: wrong count"

    def _train_together(self, client):
        lookups, vectors, updates, counts = [], [], [], []
        for table, model, rule in zip(self._tables, self._models, self._rules, strict=True):
            bags = self._bags()
            gradients = self._gradients(bags)
            lookups.append((table, bags.keys, bags.options | {"insert": True}))
            vectors.append(model.pool(bags, insert=True))
            updates.append((table, bags.keys, gradients, rule, bags.options))
            counts.append(model.update(bags, gradients, rule))
        routed, keys = Routed(client, self._way), np.arange(KEYS)
        for pooled, expected in zip(routed.pool_many(lookups), vectors, strict=True):
            assert_array_equal(pooled.values, expected, f"{self.name}: wrong vectors")
        assert [x.updated for x in routed.update_many(updates)] == counts, self.name
        answers = routed.find_many([(table, keys) for table in self._tables])
        for answer, model in zip(answers, self._models, strict=True):
            self._assert_holds_all(answer, model)

    def _publish(self, client):
        name = f"{self.name}.copy"
        try:
            hashery.publish(self._tables[0], client, name=name)
        except hashery.UnavailableError:
            self.counts["publishes cut short"] += 1
            return
        self._assert_holds_all(client.table(name).find(np.arange(KEYS)), self._models[0])
        self.counts["publishes"] += 1

    def _serve_frozen(self, number):
        table, model, bags = self._tables[number], self._models[number], self._bags()
        table.freeze()
        with pytest.raises(hashery.FailedPreconditionError, match="frozen"):
            table.erase([7])
        with table.map() as view:
            table.thaw()
            expected = model.pool(bags)
            # The view must not see this.
            self._train_alone(number)
            pooled = view.pool(bags.keys, **bags.options).values
            assert_array_equal(pooled, expected, f"{self.name}: wrong vectors in a view")
        self.counts["views"] += 1

    def _assert_holds_all(self, answer, model):
        keys = sorted(model.vectors)
        assert np.flatnonzero(answer.found).tolist() == keys, f"{self.name}: wrong keys"
        assert_array_equal(answer["embedding"][keys], [model.vectors[key] for key in keys])
