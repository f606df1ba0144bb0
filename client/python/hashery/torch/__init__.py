"""PyTorch modules that work through a Hashery server."""

from importlib.util import find_spec as _find_spec

if _find_spec("torch") is None:
    raise ModuleNotFoundError("hashery.torch needs PyTorch: pip install torch", name="torch")

from hashery.torch import optim
from hashery.torch._checkpoint import tables_in
from hashery.torch._collection import EmbeddingCollection
from hashery.torch._embedding import Embedding, EmbeddingBag
from hashery.torch._voxelization import Voxelization

__all__ = ["Embedding", "EmbeddingBag", "EmbeddingCollection", "Voxelization", "optim", "tables_in"]

# Saved models then name the public path, which outlives any private module.
for _module in (Embedding, EmbeddingBag, EmbeddingCollection, Voxelization):
    _module.__module__ = __name__
del _module
