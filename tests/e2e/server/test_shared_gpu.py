"""A server beside a trainer that holds most of the GPU.

These fill the card, and so would fail other tests that run at the same time. They run only with
HASHERY_FILL_GPU=1.
"""

import contextlib
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from server_process import ServerProcess
from wire_metrics import Metrics

import hashery

GIB = 2**30
LEFT_FREE = 8 * GIB
LOOKUP = 2**18
TRAINER = f"""
import sys, torch
held = torch.empty(max(torch.cuda.mem_get_info()[0] - {LEFT_FREE}, 0), dtype=torch.uint8, device=0)
print("holding", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def trainer(cuda_server):
    """Holds all but LEFT_FREE of the GPU, for as long as its `with` block runs."""
    if os.environ.get("HASHERY_FILL_GPU") != "1":
        pytest.skip("HASHERY_FILL_GPU is not set")
    pytest.importorskip("torch")

    @contextlib.contextmanager
    def holding():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", TRAINER], **pipes) as process:
            assert process.stdout.readline() == b"holding\n"
            yield

    return holding


def gpu_server(bin_dir):
    return ServerProcess(bin_dir, "--metrics-listen", "127.0.0.1:0", device="cuda:0")


def grow_until_refused(table, batch):
    """Returns the number of keys. Smaller and smaller inserts take what the larger ones leave."""
    size = 0
    for count in (batch, batch // 16, batch // 256):
        with pytest.raises(hashery.ResourceExhaustedError, match="out of memory"):  # noqa: PT012
            for _ in itertools.count():
                table.insert(np.arange(size, size + count))
                size += count
    return size


@pytest.mark.parametrize("trainer_is_first", [True, False])
@pytest.mark.parametrize(
    ("columns", "batch"), [({"v": ("float32", 128)}, 2**18), ({}, 2**22)], ids=["wide", "keys only"]
)
def test_a_full_table_beside_a_trainer_can_be_read_and_erased_from(
    bin_dir, trainer, trainer_is_first, columns, batch
):
    with contextlib.ExitStack() as stack:
        if trainer_is_first:
            stack.enter_context(trainer())
        server = stack.enter_context(gpu_server(bin_dir))
        if not trainer_is_first:
            stack.enter_context(trainer())
        client = stack.enter_context(hashery.connect(server.address))
        assert LEFT_FREE / 2 < client.info().memory_limit_bytes < LEFT_FREE + GIB
        table = client.create_table("full", key="int64", columns=columns, durability="none")
        size = grow_until_refused(table, batch)

        metrics = Metrics(server.metrics_address)
        assert metrics.one("memory_refusals_total") > 0  # HasheryOutOfMemory
        if columns:  # HasheryMemoryNearlyFull
            assert metrics.one("memory_bytes") / metrics.one("memory_limit_bytes") > 0.85
        for turn, transport in enumerate(("grpc", "same_host")):
            keys = np.arange(LOOKUP) + turn * LOOKUP
            with hashery.connect(server.address, transport=transport) as other:
                assert (other.table("full").find(keys).rows == keys).all()
                other.table("full").erase(keys)
        assert table.describe().size == size - 2 * LOOKUP


def test_the_limit_rises_again_when_the_trainer_ends(bin_dir, trainer):
    with gpu_server(bin_dir) as server, hashery.connect(server.address) as client:
        alone = client.info().memory_limit_bytes
        with trainer():
            assert client.info().memory_limit_bytes < LEFT_FREE + GIB
        assert client.info().memory_limit_bytes > alone - GIB
