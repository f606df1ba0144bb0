"""Runs one training program twice: on tables, and on PyTorch's own embeddings."""

import os
from pathlib import Path

import numpy as np
import torch

import hashery
from hashery.torch import Embedding, EmbeddingBag, EmbeddingCollection, optim

WIDTH = 4


def click_ids():
    """Criteo's ids if the sample data is there, and else as many made-up ones with hot keys."""
    if folder := os.environ.get("HASHERY_SAMPLE_DIR"):
        return torch.from_numpy(np.fromfile(Path(folder) / "ids" / "criteo_keys.u64", "<i8"))
    ranks = np.random.default_rng(0).zipf(1.2, 45_836).astype(np.uint64)
    return torch.from_numpy((ranks * np.uint64(0x9E3779B97F4A7C15)).view(np.int64))


DISTINCT, PLACES = click_ids().unique(return_inverse=True)
HOTTEST = int(PLACES.bincount().argmax())


class Ours:
    optim = optim
    collection = EmbeddingCollection

    def __init__(self, client, name, device):
        self.client, self.name, self.device = client, name, device
        self.modules, self.starts = [], []

    def ids(self, step, *shape):
        return DISTINCT[_places(step, shape)].to(self.device)

    def embedding(self, padded=False):
        return self._create(Embedding, padded)

    def bag(self, padded=False, **options):
        return self._create(EmbeddingBag, padded, **options)

    def bag_on(self, embedding):
        return EmbeddingBag(embedding.table, mode="sum").to(self.device)

    def vectors(self):
        return [_vectors_of(module) for module in self.modules]

    def _create(self, kind, padded, **options):
        name = f"{self.name}.{len(self.modules)}"
        padding = int(DISTINCT[HOTTEST]) if padded else None
        start = hashery.Normal(0, 0.5, seed=1 + len(self.modules))
        module = kind.create(self.client, name, WIDTH, padding_idx=padding, init=start, **options)
        self.modules.append(module.to(self.device))
        self.starts.append(_vectors_of(module))
        return module


class Dict(torch.nn.ModuleDict):
    def forward(self, inputs):
        return {k: self[k](*x) if isinstance(x, tuple) else self[k](x) for k, x in inputs.items()}


class Theirs:
    """Its modules start from the vectors that those of `ours` had, in the order of their making."""

    optim = torch.optim
    collection = Dict

    def __init__(self, ours, sparse=False):
        self.device, self.modules = ours.device, []
        self._starts, self._sparse = ours.starts, sparse

    def ids(self, step, *shape):
        return _places(step, shape).to(self.device)

    def embedding(self, padded=False):
        return self._create(torch.nn.Embedding, padded)

    def bag(self, padded=False, **options):
        return self._create(torch.nn.EmbeddingBag, padded, **options)

    def bag_on(self, embedding):
        bag = torch.nn.EmbeddingBag(1, WIDTH, mode="sum")
        bag.weight = embedding.weight
        return bag

    def vectors(self):
        return [module.weight.detach().cpu() for module in self.modules]

    def _create(self, kind, padded, **options):
        start = self._starts[len(self.modules)].clone()
        options |= {"padding_idx": HOTTEST if padded else None, "sparse": self._sparse}
        self.modules.append(kind.from_pretrained(start, freeze=False, **options).to(self.device))
        return self.modules[-1]


class Model(torch.nn.Module):
    """A padded embedding, a sum of weighted bags, a mean of bags, and a dense layer."""

    def __init__(self, side):
        super().__init__()
        self.ids = side.ids
        self.features = side.collection(
            {"one": side.embedding(True), "sum": side.bag(mode="sum"), "mean": side.bag(True)}
        )
        torch.manual_seed(0)
        self.head = torch.nn.Linear(3 * WIDTH, 1)
        self.to(side.device)

    def forward(self, step):
        """The loss of the batch of this number."""
        random = torch.Generator().manual_seed(step)
        device = self.head.weight.device
        offsets = torch.randint(400, (50,), generator=random).sort().values
        offsets[:2] = 0
        weights = torch.rand(400, generator=random)
        vectors = self.features(
            {
                "one": self.ids(step, 50),
                "sum": (self.ids(step, 400), offsets.to(device), weights.to(device)),
                "mean": self.ids(step, 50, 3),
            }
        )
        return (self.head(torch.cat([*vectors.values()], 1)).float() - 1).square().mean()


def compare(ours, train, *, sparse=False, tolerance=1e-5):
    """`train(side)` may return tensors, which must agree too. Gives what ours returned."""
    got = train(ours)
    theirs = Theirs(ours, sparse)
    expected = train(theirs)
    close = {"rtol": tolerance, "atol": tolerance}
    torch.testing.assert_close(got, expected, **close)
    torch.testing.assert_close(ours.vectors(), theirs.vectors(), **close)
    moves = [(x - start).abs().max() for x, start in zip(ours.vectors(), ours.starts, strict=True)]
    assert max(moves) > 10 * tolerance
    return got


def _places(step, shape):
    count = int(np.prod(shape))
    return PLACES[step * 1000 : step * 1000 + count].reshape(shape).clone()


def _vectors_of(module):
    return module.table.pool(DISTINCT, padding_key=module.padding_idx).values
