"""A pipeline keeps its order on each shard, and answers its calls in order."""

import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from cluster import KEYS, Cluster, create_counts, keys_on
from server_process import PATIENCE_SECONDS
from wire_grpc import on_cpu

import hashery

ONES = {"n": np.ones_like(KEYS)}


def test_each_call_sees_those_before_it_and_is_answered_after_them(cluster, name):
    table = cluster.client.create_table(name, columns={"n": "int64"}, durability="none")
    answered, reads = [], []
    with cluster.client.pipeline() as pipeline:
        for step in range(30):
            pipeline.submit(table.insert, KEYS, ONES, on_conflict="add")
            reads.append(pipeline.submit(table.find, [step]))
            reads[-1].add_done_callback(lambda _, step=step: answered.append(step))
        before = pipeline.submit(table.describe)
        pipeline.submit(cluster.client.rename, name, f"{name}.new")
        pipeline.submit(cluster.client.clear, f"{name}.new")
        after = pipeline.submit(cluster.client.describe, f"{name}.new")
    assert [read.result()["n"][0] for read in reads] == list(range(1, 31))
    assert answered == list(range(30))
    assert (before.result().size, after.result().size) == (len(KEYS), 0)
    with pytest.raises(hashery.FailedPreconditionError, match="the pipeline is closed"):
        pipeline.submit(cluster.client.delete, f"{name}.new")


@on_cpu
@pytest.mark.parametrize("stop_on_error", [False, True])
def test_stop_on_error_stops_the_shard_that_failed_and_any_rename(cluster, name, stop_on_error):
    client = cluster.client
    table = client.create_table(name, max_rows=30)
    pipeline = client.pipeline(stop_on_error=stop_on_error)
    pipeline.submit(table.insert, keys_on(table, 1))
    later = [
        pipeline.submit(table.insert, keys_on(table, 1)[:1]),
        pipeline.submit(client.rename, name, f"{name}.live"),
    ]
    with cluster.blamed(hashery.ResourceExhaustedError, 1):
        pipeline.close()
    for future in later:
        assert isinstance(future.exception(), hashery.AbortedError if stop_on_error else type(None))
    assert len(client.table(name if stop_on_error else f"{name}.live")) == (not stop_on_error)


def test_calls_apply_once_through_a_restart_and_a_callback_may_submit_more(bin_dir, name):
    with Cluster(bin_dir, "cpu") as cluster:
        table = create_counts(cluster.client, name)
        has_submitted, refusals = threading.Event(), []

        def submit_more(_):
            pipeline.submit(table.insert, KEYS, ONES, on_conflict="add")
            try:
                pipeline.submit(table.clear)
            except hashery.FailedPreconditionError as error:
                refusals.append(str(error))
            has_submitted.set()

        with cluster.client.pipeline() as pipeline:
            for step in range(40):
                if step == 20:
                    cluster.shards[1].stop(signal.SIGKILL)
                last = pipeline.submit(table.insert, KEYS, ONES, on_conflict="add")
            last.add_done_callback(submit_more)
            cluster.shards[1].start()
            assert has_submitted.wait(PATIENCE_SECONDS)
        assert table.find(KEYS)["n"].tolist() == (KEYS + 41).tolist()
        assert "a future's callback cannot submit it" in refusals[0]


def test_ctrl_c_cancels_the_calls_that_wait_for_a_shard(bin_dir, name):
    with Cluster(bin_dir, "cpu") as cluster:
        table = create_counts(cluster.client, name)
        cluster.shards[2].stop()
        pipeline = cluster.client.pipeline()
        future = pipeline.submit(table.erase, keys_on(table, 2))
        with pytest.raises(KeyboardInterrupt), pipeline:
            raise KeyboardInterrupt
        error = future.exception(PATIENCE_SECONDS)
        assert (error.code, error.shards_in_doubt) == ("CANCELLED", (2,))


@on_cpu
def test_a_program_that_ends_without_closing_waits_for_its_answers(cluster, name):
    create_counts(cluster.client, name)
    program = f"""
import hashery
client = hashery.connect({cluster.addresses})
future = client.pipeline().submit(client.table({name!r}).erase, range(100))
future.add_done_callback(lambda done: print(done.result().erased.sum()))
"""
    command = [sys.executable, "-c", program]
    assert subprocess.check_output(command, text=True, timeout=PATIENCE_SECONDS) == "100\n"
