"""A client that is done lets the server drop the results that it kept for that client's retries."""

import signal
import subprocess
import sys

import numpy as np
import wire
from deployment import each_transport
from server_process import PATIENCE_SECONDS, clean_environment, freeze

COUNT = 10_000


def has_kept_results(deployment):
    return wire.call(deployment.address, "GetServerInfo").usage.kept_result_bytes > COUNT


def scattered_keys():
    """Their rows come in no order, so that the server cannot keep them in less room."""
    return np.random.default_rng(0).integers(0, COUNT // 2, COUNT)


@each_transport
def test_closing_a_pipeline_or_a_client_releases_its_results(cpu_deployment):
    with cpu_deployment.connect() as client:
        table = client.create_table("table")
        with client.pipeline() as pipeline:
            pipeline.submit(table.insert, scattered_keys()).result()
            assert has_kept_results(cpu_deployment)
        assert not has_kept_results(cpu_deployment)
        table.insert(scattered_keys())
        assert has_kept_results(cpu_deployment)
    assert not has_kept_results(cpu_deployment)


@each_transport
def test_the_end_of_a_program_releases_its_results(cpu_deployment, transport):
    program = f"""
import hashery
client = hashery.connect({cpu_deployment.address!r}, transport={transport!r})
table, keys = client.create_table("table"), {scattered_keys().tolist()}
table.insert(keys)
client.pipeline().submit(table.insert, keys)
"""
    command = [sys.executable, "-c", program]
    subprocess.run(command, check=True, env=clean_environment(), timeout=PATIENCE_SECONDS)
    assert cpu_deployment.client.describe("table").counters.elements == 2 * COUNT
    assert not has_kept_results(cpu_deployment)


@each_transport
def test_a_close_does_not_wait_for_a_server_that_is_silent(cpu_deployment):
    client = cpu_deployment.connect(timeout=None)
    client.create_table("table")
    freeze(cpu_deployment.server.process)
    client.close()
    assert repr(client).endswith("closed>")
    cpu_deployment.restart(signal.SIGKILL)
