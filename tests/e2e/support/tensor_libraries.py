"""Makes tensors of each library on each device, and reads them back, for tests that take any."""

import importlib
import os

import numpy as np
import pytest

# Otherwise JAX takes most of the GPU's memory at once.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def require(module, *, on_gpu):
    """Where a GPU is required, PyTorch is too. The other libraries are used if they are there."""
    if on_gpu and module == "torch" and os.environ.get("HASHERY_REQUIRE_GPU") == "1":
        return importlib.import_module(module)
    return pytest.importorskip(module)


def no_gpu(reason):
    (pytest.fail if os.environ.get("HASHERY_REQUIRE_GPU") == "1" else pytest.skip)(reason)


class Torch:
    has_bfloat16 = True

    def __init__(self, on_gpu):
        self.on_gpu, self.torch = on_gpu, require("torch", on_gpu=on_gpu)
        if on_gpu and not self.torch.cuda.is_available():
            no_gpu("PyTorch sees no GPU")
        self.device = self.torch.device("cuda:0" if on_gpu else "cpu")

    def make(self, values, dtype):
        array = np.array(values, "float32" if dtype == "bfloat16" else dtype)
        return self.torch.from_numpy(array).to(getattr(self.torch, dtype)).to(self.device)

    def read(self, tensor):
        """A result's values and the name of its dtype. It checks its library and its device."""
        assert isinstance(tensor, self.torch.Tensor), type(tensor)
        assert tensor.device == self.device
        dtype, tensor = str(tensor.dtype).removeprefix("torch."), tensor.cpu()
        return (tensor.float() if dtype == "bfloat16" else tensor).numpy(), dtype


class CuPy:
    on_gpu, has_bfloat16 = True, False

    def __init__(self):
        self.cupy = require("cupy", on_gpu=True)
        if not self.cupy.is_available():
            no_gpu("CuPy sees no GPU")

    def make(self, values, dtype):
        return self.cupy.asarray(np.array(values, "float32" if dtype == "bfloat16" else dtype))

    def read(self, tensor):
        assert isinstance(tensor, self.cupy.ndarray), type(tensor)
        return tensor.get(), tensor.dtype.name


class Jax:
    has_bfloat16 = True

    def __init__(self, on_gpu):
        self.on_gpu, self.jax = on_gpu, require("jax", on_gpu=on_gpu)
        try:
            self.device = self.jax.devices("gpu" if on_gpu else "cpu")[0]
        except RuntimeError as error:
            pytest.skip(f"JAX has no such device: {error}")

    def make(self, values, dtype):
        wanted = self.jax.numpy.bfloat16 if dtype == "bfloat16" else dtype
        return self.jax.device_put(np.asarray(values).astype(wanted), self.device)

    def read(self, tensor):
        assert isinstance(tensor, self.jax.Array), type(tensor)
        assert tensor.devices() == {self.device}
        array, dtype = np.asarray(tensor), tensor.dtype.name
        return array.astype(np.float32) if dtype == "bfloat16" else array, dtype


class OnlyDLPack:
    """A tensor that offers nothing but the protocol."""

    def __init__(self, tensor):
        self._tensor = tensor

    def __dlpack__(self, **options):
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._tensor.__dlpack_device__()


# A way to make each, since making one may skip the test.
LIBRARIES = {
    "torch_cpu": lambda: Torch(on_gpu=False),
    "torch_gpu": lambda: Torch(on_gpu=True),
    "cupy_gpu": CuPy,
    "jax_cpu": lambda: Jax(on_gpu=False),
    "jax_gpu": lambda: Jax(on_gpu=True),
}
