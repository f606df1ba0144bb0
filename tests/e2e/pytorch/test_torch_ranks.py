"""Tables under DistributedDataParallel. ranks_job.py has the checks."""

import os
import subprocess
import sys
from pathlib import Path

from server_process import clean_environment


def test_two_ranks_give_pytorchs_weights_and_the_same_on_every_run(
    server, name, torch_device, tmp_path
):
    job = Path(__file__).with_name("ranks_job.py")
    settings = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    settings["HASHERY_SAMPLE_DIR"] = os.environ.get("HASHERY_SAMPLE_DIR", "")
    done = subprocess.run(
        [sys.executable, job, server.address, name, str(torch_device), tmp_path],
        env=clean_environment(**settings),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
