"""PyTorch modules that work through a Hashery server."""

from importlib.util import find_spec as _find_spec

if _find_spec("torch") is None:
    raise ModuleNotFoundError("hashery.torch needs PyTorch: pip install torch", name="torch")

from hashery.torch._embedding import Embedding
from hashery.torch._voxelization import Voxelization

__all__ = ["Embedding", "Voxelization"]

# Saved models then name the public path, which outlives any private module.
Embedding.__module__ = Voxelization.__module__ = __name__
