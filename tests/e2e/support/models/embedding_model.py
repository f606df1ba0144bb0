"""Pool and update in NumPy, operation by operation as docs/embeddings.md defines them."""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from dtypes import bits, round_to

import hashery

F = np.float32
GROUP_TERMS = 128
RULES = {
    "sgd": hashery.SGD(0.1, weight_decay=0.01),
    "adagrad": hashery.Adagrad(0.1, initial_accumulator_value=0.5),
    "row_wise": hashery.RowWiseAdagrad(0.1, 1e-3, weight_decay=0.1),
    "adam": hashery.Adam(0.01, (0.8, 0.99), weight_decay=0.01),
}


@dataclass
class Bags:
    keys: np.ndarray
    # The keywords that `pool` and `update` share.
    options: dict

    def __len__(self):
        splits = self.options.get("row_splits")
        return len(self.keys) if splits is None else len(splits) - 1

    def terms(self):
        """Each bag's keys that are not padding, with their weights."""
        splits = self.options.get("row_splits", np.arange(len(self.keys) + 1))
        weights = self.options.get("weights", np.ones(len(self.keys), F))
        for start, stop in pairwise(splits):
            pairs = zip(self.keys[start:stop].tolist(), weights[start:stop], strict=True)
            yield [pair for pair in pairs if pair[0] != self.options.get("padding_key")]


def random_bags(random, kind, *, bags=60, distinct=50):
    """A third of the keys are one hot key, and some bags are empty.

    `kind` has any of the words "flat", "mean", "weights" and "padding".
    """
    options = {}
    lengths = random.integers(0, 25, bags) * (random.random(bags) < 0.8)
    if "flat" not in kind:
        options["row_splits"] = np.r_[0, lengths.cumsum()]
    keys = random.integers(0, distinct, lengths.sum())
    keys[random.random(len(keys)) < 0.4] = 7
    if "weights" in kind:
        options["weights"] = random.normal(size=len(keys)).astype(F)
    if "mean" in kind:
        options["mode"] = "mean"
    if "padding" in kind:
        options["padding_key"] = 3
    return Bags(keys, options)


class EmbeddingModel:
    """A table of int64 keys, whose absent keys have the vector `default`."""

    def __init__(self, vectors, dtype="float32", default=0.0):
        self.width, self.dtype, self.default = vectors.shape[1], dtype, F(default)
        self.vectors = dict(enumerate(round_to(dtype, vectors).astype(F)))
        self.state = defaultdict(dict)
        self.steps = 0

    def create(self, client, name, **options):
        table = client.create_table(
            name,
            columns={"embedding": (self.dtype, self.width)},
            defaults={"embedding": self.default},
            **{"durability": "none"} | options,
        )
        vectors = np.stack(list(self.vectors.values()))
        table.insert(list(self.vectors), {"embedding": vectors}, allow_split=True)
        return table

    def pool(self, bags, *, dtype=None, insert=False, shard_of=lambda key: 0):
        result = np.zeros((len(bags), self.width), F)
        absent = np.full(self.width, self.default)
        for bag, terms in enumerate(bags.terms()):
            on_shard = defaultdict(list)
            for key, weight in terms:
                vector = (self.vectors.setdefault if insert else self.vectors.get)(key, absent)
                on_shard[shard_of(key)].append(weight * vector)
            if terms and "row_splits" not in bags.options:
                result[bag] = weight * vector
            elif terms:
                result[bag] = _added([_added(on_shard[shard]) for shard in sorted(on_shard)])
            if terms and bags.options.get("mode") == "mean":
                result[bag] /= F(len(terms))
        return round_to(dtype or self.dtype, result)

    def update(self, bags, gradients, rule, gradient_scale=1.0):
        """Gives the number of keys that it updated."""
        self.steps += 1
        by_key = defaultdict(list)
        for terms, gradient in zip(bags.terms(), gradients.astype(F), strict=True):
            for key, weight in terms:
                is_mean = bags.options.get("mode") == "mean"
                by_key[key].append((F(1) / F(len(terms)) if is_mean else weight) * gradient)
        present = by_key.keys() & self.vectors.keys()
        for key in present:
            terms, w = by_key[key], self.vectors[key]
            groups = [terms[at : at + GROUP_TERMS] for at in range(0, len(terms), GROUP_TERMS)]
            g = _added(map(_added, groups)) * F(gradient_scale)
            if rule.weight_decay:
                g = g + F(rule.weight_decay) * w
            rate, direction = self._step(key, g, rule)
            self.vectors[key] = self._stored(key, w - F(rate) * direction)
        return len(present)

    def assert_matches(self, table):
        assert len(table) == len(self.vectors)
        for column, values in {"embedding": self.vectors, **self.state}.items():
            got = table.find(list(values), columns=column)[column].astype(F)
            np.testing.assert_array_equal(bits(got), bits(np.stack(list(values.values()))), column)
        assert table.describe().steps.get("embedding", 0) == self.steps

    def _step(self, key, g, rule):
        if isinstance(rule, hashery.SGD):
            return rule.lr, g
        if isinstance(rule, hashery.Adam):
            first, second = self.state["embedding.exp_avg"], self.state["embedding.exp_avg_sq"]
            (beta1, beta2), m, v = rule.betas, first.get(key, F(0)), second.get(key, F(0))
            m = first[key] = m + (g - m) * F(1 - beta1)
            v = second[key] = v + (g * g - v) * F(1 - beta2)
            rate = rule.lr * math.sqrt(1 - _power(beta2, self.steps))
            return rate / (1 - _power(beta1, self.steps)), m / (np.sqrt(v) + F(rule.eps))
        is_row_wise = isinstance(rule, hashery.RowWiseAdagrad)
        sums = self.state["embedding.row_sum" if is_row_wise else "embedding.sum"]
        squares = _sum_of_squares(g) / F(len(g)) if is_row_wise else g * g
        s = sums[key] = sums.get(key, F(rule.initial_accumulator_value)) + squares
        return rule.lr, g / (np.sqrt(s) + F(rule.eps))

    def _stored(self, key, w):
        """Rounds stochastically, by 16 random bits for each number."""
        if self.dtype == "float32":
            return w
        seed = _mix(_mix(self.steps) ^ key % 2**64)
        words = [_mix(seed + (at // 4 + 1) * 0x9E3779B97F4A7C15) for at in range(len(w))]
        chances = np.array([x >> 16 * (at % 4) & 0xFFFF for at, x in enumerate(words)], np.uint32)
        dropped = np.uint32(0x1FFF if self.dtype == "float16" else 0xFFFF)
        rounded = ((bits(w) + (chances & dropped)) & ~dropped).view(F)
        if self.dtype == "bfloat16":
            return rounded
        units = (np.abs(w).clip(max=2**-14) * F(2**40)).astype(np.uint32) + chances >> 16
        return np.where(np.abs(w) < 2**-14, np.copysign(units.astype(F) * F(2**-24), w), rounded)


def _added(terms):
    """From left to right, starting at +0."""
    return sum(terms, F(0))


def _sum_of_squares(g):
    squares = np.r_[g * g, np.zeros(-len(g) % 128, F)].reshape(-1, 32, 4)
    lanes = _added(squares[..., 0] + squares[..., 1] + squares[..., 2] + squares[..., 3])
    while len(lanes) > 1:
        lanes = lanes[: len(lanes) // 2] + lanes[len(lanes) // 2 :]
    return lanes[0]


def _power(base, exponent):
    power = 1.0
    for digit in reversed(f"{exponent:b}"):
        power, base = power * base if digit == "1" else power, base * base
    return power


def _mix(x):
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x % 2**64 ^ x % 2**64 >> shift) * factor % 2**64
    return x ^ x >> 31
