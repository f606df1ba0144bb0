"""One of several processes that use the same tables at once, each in its own way."""

import time

import numpy as np
from models.serial_order import KEYS, LANES, Call, summary
from server_process import PATIENCE_SECONDS

import hashery

CALLS = 60
PIPELINE_DEPTH = 4


def call_tables(address, names, way, seed, barrier, results):
    """Puts its seed and its calls on `results`. `way` is a transport, "pipeline" or "gpu"."""
    transport = {"pipeline": "grpc", "gpu": "same_host"}.get(way, way)
    to_tensor = to_array = np.asarray
    if way == "gpu":
        import torch

        def to_tensor(array):
            return torch.as_tensor(array, device="cuda:0")

        def to_array(tensor):
            assert tensor.is_cuda
            return tensor.cpu().numpy()

    def arguments(call):
        method, keys = getattr(tables[call.table], call.action), to_tensor(np.array(call.keys))
        if call.action != "insert":
            return method, (keys,), {}
        values = to_tensor(np.outer([call.amount] * len(keys), LANES))
        return method, (keys, {"wide": values}), {"on_conflict": "add", "return_columns": "wide"}

    def summed_up(call, result):
        if call.action == "erase":
            return summary(to_array(result.erased).tolist())
        flags = to_array(result.inserted if call.action == "insert" else result.found)
        return summary(flags.tolist(), to_array(result.rows).tolist(), to_array(result["wide"]))

    with (
        hashery.connect(address, transport=transport, timeout=PATIENCE_SECONDS) as client,
        client.pipeline() as pipeline,
    ):
        tables = [client.table(name) for name in names]
        to_array(tables[0].find(to_tensor(np.arange(KEYS))).rows)
        calls, history = _random_calls(seed, len(tables)), []
        depth = PIPELINE_DEPTH if way == "pipeline" else 1
        for first in range(0, CALLS, depth):
            # Keeps a fast process from finishing before a slow one has begun.
            if first % 12 == 0:
                barrier.wait(2 * PATIENCE_SECONDS)
            batch = calls[first : first + depth]
            planned, start = [arguments(call) for call in batch], time.monotonic()
            if way == "pipeline":
                futures = [pipeline.submit(f, *given, **named) for f, given, named in planned]
                answers = [future.result() for future in futures]
            else:
                answers = [f(*given, **named) for f, given, named in planned]
            end = time.monotonic()
            history += [
                call._replace(start=start, end=end, result=summed_up(call, answer))
                for call, answer in zip(batch, answers, strict=True)
            ]
        buffers = client.info().usage.buffers
        barrier.wait(PATIENCE_SECONDS)
    results.put((seed, history, buffers))


def _random_calls(seed, tables):
    random = np.random.default_rng(seed)
    return [
        Call(
            table=int(random.integers(tables)),
            action=str(action),
            keys=tuple(random.integers(0, KEYS, 8 if action == "erase" else 24).tolist()),
            amount=int(random.integers(1, 10**6)),
        )
        for action in random.choice(["insert", "insert", "find", "find", "erase"], CALLS)
    ]
