"""The ways in which a soak's callers send a call. Each takes and gives NumPy arrays.

`send(method, ...)` returns a function that waits for the result.
"""

import dataclasses

import numpy as np

# The keywords whose values must be where the keys are.
BESIDE_KEYS = ("row_splits", "weights")


class Direct:
    def send(self, method, /, *arguments, **options):
        result = method(*arguments, **options)
        return lambda: result


class Pipelined:
    def __init__(self, client):
        self._pipeline = client.pipeline()

    def send(self, method, /, *arguments, **options):
        return self._pipeline.submit(method, *arguments, **options).result


class WithTensors:
    """Turns the positional arguments into PyTorch's tensors, and the results back."""

    def __init__(self, device):
        import torch

        self._torch, self._device = torch, torch.device(device)

    def send(self, method, /, *arguments, **options):
        options |= {name: self._to_tensors(options[name]) for name in BESIDE_KEYS & options.keys()}
        result = self._to_arrays(method(*map(self._to_tensors, arguments), **options))
        return lambda: result

    def _to_tensors(self, given):
        if isinstance(given, dict):
            return {name: self._to_tensors(value) for name, value in given.items()}
        # The entries of a call on several tables.
        if isinstance(given, list) and given and isinstance(given[0], tuple):
            return [tuple(map(self._to_tensors, entry)) for entry in given]
        if isinstance(given, list | np.ndarray):
            return self._torch.as_tensor(np.asarray(given), device=self._device)
        return given

    def _to_arrays(self, result):
        if isinstance(result, self._torch.Tensor):
            assert result.device == self._device, f"a result is on {result.device}"
            return result.cpu().numpy()
        if isinstance(result, dict):
            return {name: self._to_arrays(value) for name, value in result.items()}
        if isinstance(result, list):
            return list(map(self._to_arrays, result))
        if not dataclasses.is_dataclass(result):
            return result
        fields = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
        return dataclasses.replace(result, **self._to_arrays(fields))


class Routed:
    """Stands for a client or a session, and makes its calls in one way."""

    def __init__(self, target, way):
        self._target, self._way = target, way

    def __getattr__(self, name):
        method = getattr(self._target, name)
        return lambda *arguments, **options: self._way.send(method, *arguments, **options)()
