"""What a sticky CUDA error does to a server and its callers."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from server_process import PATIENCE_SECONDS, ServerProcess
from waiting import wait_until


@pytest.fixture
def server(server):
    if server.device == "cpu":
        pytest.skip("only a GPU has faults")
    return server


def test_a_fault_ends_the_server_and_a_write_across_the_restart_applies_once(bin_dir, deployment):
    trigger = deployment.folder / "trigger"
    preload = {
        "LD_PRELOAD": str(bin_dir.parent / "tests" / "libgpu_fault.so"),
        "GPU_FAULT_TRIGGER": str(trigger),
    }
    table = deployment.client.create_table("sums", key="int64", columns={"n": "int64"})
    deployment.stop()
    flags = ("--data-dir", deployment.data_dir)
    with (
        ServerProcess(
            bin_dir, *flags, listen=[deployment.address], device="cuda:0", env=preload
        ) as doomed,
        ThreadPoolExecutor() as pool,
    ):
        table.insert([1], {"n": [10]})
        trigger.touch()
        wait_until(lambda: not trigger.exists(), "the fault")
        write = pool.submit(table.insert, [1, 2], {"n": [5, 7]}, on_conflict="add")
        assert doomed.process.wait(PATIENCE_SECONDS) == 1
        assert "cuda:0 has failed: an illegal memory access" in doomed.log
        deployment.start()
        assert write.result().rows.tolist() == [0, 1]
    assert table.find([1, 2])["n"].tolist() == [15, 7]
