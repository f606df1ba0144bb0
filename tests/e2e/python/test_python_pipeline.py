"""A Python pipeline makes many calls in order, and gives each its own result or error."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import wait
from contextlib import closing, suppress

import numpy as np
import pytest
from deployment import each_stop
from lossy_link import LossyLink
from numpy.testing import assert_array_equal
from server_group import ServerGroup, await_standby
from server_process import PATIENCE_SECONDS, ServerProcess, freeze
from waiting import attempts, wait_until

import hashery


def add_one(pipeline, table):
    options = {"on_conflict": "add", "return_columns": "n"}
    return pipeline.submit(table.insert, [0], {"n": [1]}, **options)


def test_calls_take_effect_in_order_even_past_the_window(client, name):
    table = client.create_table(name, columns={"n": "int64"})
    with client.pipeline() as pipeline:
        pairs = [(add_one(pipeline, table), pipeline.submit(table.find, [0])) for _ in range(600)]
    assert all(future.done() for pair in pairs for future in pair)
    counts = [future.result()["n"][0] for pair in pairs for future in pair]
    assert_array_equal(counts, np.arange(1, 601).repeat(2))


def test_every_kind_of_call_can_be_submitted(cpu_client, name):
    table, grid = cpu_client.create_table(name), cpu_client.create_grid(f"{name}.grid", 1)
    point = [[0.5, 0.5, 0.5]]
    steps = [
        (table.import_rows, ([0], [7]), lambda result: result is None),
        (table.read_rows, ([0],), lambda result: result.keys[0] == 7),
        (cpu_client.find_many, ([(table, [7])],), lambda result: result[0].found[0]),
        (table.reserve, (5000,), lambda result: result.capacity >= 5000),
        (table.set_index, ("slab",), lambda result: result.index == "slab"),
        (table.stats, (), lambda result: result.probe_lengths == (1,)),
        (table.erase, ([7],), lambda result: result.erased[0]),
        (table.shrink, (), lambda result: result.end_row == 0),
        (grid.insert, (point,), lambda result: result.new_voxels == 1),
        (grid.find, (point,), lambda result: result.counts[0] == 1),
        (grid.nearest, (point, 1), lambda result: result.found[0]),
        (grid.clear, (), lambda result: result is None),
        (grid.describe, (), lambda result: result.size == 0),
        (cpu_client.voxelize, (point, 1), lambda result: len(result.voxel_coords) == 1),
        (cpu_client.rename, (name, f"{name}.new"), lambda result: result is None),
        (cpu_client.delete, (f"{name}.new",), lambda result: result is None),
        (cpu_client.list, (), lambda result: name not in [info.name for info in result]),
        (cpu_client.info, (), lambda result: result.usage.streams >= 1),
    ]
    with cpu_client.pipeline() as pipeline:
        futures = [pipeline.submit(method, *arguments) for method, arguments, _ in steps]
    for future, (method, _, is_right) in zip(futures, steps, strict=True):
        assert is_right(future.result()), (method, future.result())


@pytest.mark.parametrize("stop_on_error", [False, True])
def test_a_failed_call_stops_the_later_ones_only_if_asked(cpu_client, name, stop_on_error):
    table = cpu_client.create_table(name, max_rows=3)
    with cpu_client.pipeline(stop_on_error=stop_on_error) as pipeline:
        futures = [pipeline.submit(table.insert, keys) for keys in ([1], [2, 3, 4], [5])]
        futures[-1].exception()
        futures.append(pipeline.submit(table.insert, [6]))
        later = hashery.AbortedError if stop_on_error else type(None)
        expected = [type(None), hashery.ResourceExhaustedError, later, later]
        assert [type(future.exception()) for future in futures] == expected
    assert len(table) == (1 if stop_on_error else 3)


def test_arguments_are_copied_when_they_are_submitted(cpu_client, name):
    table, keys = cpu_client.create_table(name), np.arange(10_000)
    with cpu_client.pipeline() as pipeline:
        for _ in range(5):
            pipeline.submit(table.insert, keys)
            keys += len(keys)
    assert_array_equal(table.find(np.arange(50_000)).rows, np.arange(50_000))


def test_what_cannot_be_sent_is_refused_at_once_and_the_pipeline_goes_on(bin_dir, cpu_client, name):
    foreign = cpu_client.create_table(name)
    with (
        ServerProcess(bin_dir, "--max-message-size", "64KiB") as server,
        hashery.connect(server.address) as client,
    ):
        table = client.create_table(name)
        with client.pipeline() as pipeline:
            for call, cause in (
                ((table.scan,), "method: got 'Table.scan', expected a method that makes one call"),
                ((print, 1), "method: got 'print'"),
                ((foreign.find, [1]), f"one of a handle at {server.address}"),
                ((table.insert, [0.5]), "keys: got 0.5"),
                ((table.insert, np.arange(10**4)), "max-message-size"),
            ):
                with pytest.raises(hashery.Error, match=cause):
                    pipeline.submit(*call)
            assert pipeline.submit(table.insert, [1]).result().rows.tolist() == [0]
            assert repr(pipeline) == f"<hashery.Pipeline to {server.address}: 0 calls unanswered>"
        with pytest.raises(hashery.FailedPreconditionError, match="closed"):
            pipeline.submit(table.find, [1])


@each_stop
def test_writes_ride_through_a_restart_in_order_and_no_read_sees_a_later_one(cpu_deployment, stop):
    client = cpu_deployment.client
    table = client.create_table("table", columns={"n": "int64"}, durability="async")
    restart = threading.Thread(target=cpu_deployment.restart, args=(stop,))
    pairs = []
    with suppress(hashery.UnavailableError), client.pipeline() as pipeline:
        while len(pairs) <= 50 or restart.is_alive():
            pairs.append((add_one(pipeline, table), pipeline.submit(table.find, [0])))
            if len(pairs) == 50:
                pairs[0][0].result()
                restart.start()
        last = pipeline.submit(table.find, [0])
    assert last.result()["n"][0] == len(pairs)
    for count, (write, read) in enumerate(pairs, 1):
        if write.exception():
            assert write.exception().applied == 1
        else:
            assert (write.result().inserted[0], write.result()["n"][0]) == (count == 1, count)
        if not isinstance(read.exception(), hashery.UnavailableError):
            assert read.result()["n"][0] == count


def test_a_read_waits_for_a_write_that_a_stopping_primary_turns_away(bin_dir):
    with ServerGroup(bin_dir) as group, group.primary.connect(retry_time=0) as impatient:
        table = group.primary.client.create_table("table")
        follower, probe = group.follow(), impatient.create_table("probe")
        await_standby(follower)
        # The primary's stop waits for its follower, and takes only reads meanwhile.
        freeze(follower.server.process)
        probe.insert([0])
        restart = threading.Thread(target=group.primary.restart)
        restart.start()
        try:
            with suppress(hashery.UnavailableError):
                for _ in attempts("the stop to begin"):
                    probe.insert([0])
            with group.primary.client.pipeline() as pipeline:
                pipeline.submit(table.insert, [7])
                found = pipeline.submit(table.find, [7])
                wait([found], timeout=0.3)
                follower.server.process.send_signal(signal.SIGCONT)
        finally:
            follower.server.process.send_signal(signal.SIGCONT)
            restart.join()
        assert found.result().found.all()


def with_replies_lost(deployment, submit, has_arrived):
    """The futures from `submit(pipeline, client)`, whose calls are all sent twice."""
    with (
        closing(LossyLink(deployment.socket_path)) as link,
        hashery.connect(link.address, transport="grpc", timeout=PATIENCE_SECONDS) as client,
        suppress(hashery.AbortedError, hashery.UnavailableError),
        client.pipeline() as pipeline,
    ):
        tables = {info.name: client.table(info.name) for info in client.list()}
        pipeline.submit(client.info).result()
        with link.losing_replies():
            futures = submit(pipeline, **tables)
            wait_until(has_arrived, "the writes to apply")
    return futures


def test_a_refused_write_that_is_sent_again_does_not_run_after_later_ones(cpu_deployment):
    direct = cpu_deployment.client.create_table("table", columns={"n": "int64"}, max_rows=2)
    direct.insert([1, 2])

    def submit(pipeline, table):
        return [
            pipeline.submit(table.insert, [1, 3], {"n": [10, 10]}, on_conflict="replace"),
            pipeline.submit(table.erase, [2]),
            pipeline.submit(table.insert, [1], {"n": [20]}, on_conflict="replace"),
        ]

    refused, erase, replace = with_replies_lost(
        cpu_deployment, submit, lambda: direct.find([1])["n"][0] == 20
    )
    assert direct.find([1, 3])["n"].tolist() == [20, 0]
    with pytest.raises(hashery.AbortedError, match="was not applied"):
        refused.result()
    assert (erase.result().erased[0], replace.result().rows[0]) == (True, 0)


def test_an_insert_that_is_sent_again_never_returns_a_later_writes_columns(cpu_deployment):
    direct = [cpu_deployment.client.create_table(name, columns={"n": "int64"}) for name in "ab"]

    def counts():
        return [table.find([0])["n"][0] for table in direct]

    def submit(pipeline, a, b):
        return [add_one(pipeline, table) for table in (b, a, a, a)]

    other, *overwritten, last = with_replies_lost(
        cpu_deployment, submit, lambda: counts() == [3, 1]
    )
    assert [last.result()["n"][0], other.result()["n"][0]] == counts() == [3, 1]
    for future in overwritten:
        with pytest.raises(hashery.UnavailableError, match=r"was applied.*return_columns"):
            future.result()
        assert future.exception().applied == 1


def test_a_lookup_that_is_sent_again_never_returns_a_later_updates_vectors(cpu_deployment):
    columns = {"embedding": "float32"}
    direct = [cpu_deployment.client.create_table(name, columns=columns) for name in "ab"]

    def submit(pipeline, a, b):
        client = hashery.Client(a._servers)
        lookups = [(table, [0], {"insert": True}) for table in (a, b)]
        return [
            pipeline.submit(client.pool_many, lookups),
            pipeline.submit(client.update_many, [(b, [0], [1], hashery.SGD(1))]),
            pipeline.submit(b.pool, [0, 1], insert=True),
        ]

    early, update, late = with_replies_lost(cpu_deployment, submit, lambda: len(direct[1]) == 2)
    with pytest.raises(hashery.UnavailableError, match=r"was applied.*pooled values"):
        early.result()
    assert update.result()[0].updated == 1
    assert late.result().values.tolist() == [-1, 0]


def test_close_raises_the_first_error_that_nobody_took(cpu_client, name):
    table, pipeline = cpu_client.create_table(name, max_rows=1), cpu_client.pipeline()
    taken = pipeline.submit(cpu_client.describe, "absent")
    pipeline.submit(table.insert, [1, 2])
    pipeline.submit(cpu_client.describe, "absent")
    pipeline.submit(table.insert, [3])
    with pytest.raises(hashery.NotFoundError):
        taken.result()
    with pytest.raises(hashery.ResourceExhaustedError, match="max_rows"):
        pipeline.close()
    pipeline.close()
    assert len(table) == 1


def test_a_with_block_raises_its_own_exception_or_else_a_calls(cpu_client):
    with pytest.raises(hashery.NotFoundError), cpu_client.pipeline() as pipeline:
        pipeline.submit(cpu_client.describe, "absent")
    pipeline = cpu_client.pipeline()
    pipeline.submit(cpu_client.describe, "absent")
    with pytest.raises(ZeroDivisionError), pipeline:
        raise ZeroDivisionError


def test_a_program_that_ends_without_close_loses_no_write_and_no_error(cpu_client, name):
    table = cpu_client.create_table(name, max_rows=500)
    program = f"""
import hashery
client = hashery.connect({cpu_client.address!r})
table, pipeline = client.table({name!r}), client.pipeline()
for key in range(501):
    pipeline.submit(table.insert, [key])
"""
    command = [sys.executable, "-c", program]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert len(table) == 500
    assert "nobody took its error" in ended.stderr
    assert "max_rows" in ended.stderr


def test_a_server_that_does_not_answer_fails_the_unanswered_calls(cpu_deployment):
    table = cpu_deployment.client.create_table("table", columns={"n": "int64"})
    process = cpu_deployment.server.process
    with cpu_deployment.client.with_timeout(0.5).pipeline() as pipeline:
        add_one(pipeline, table).result()
        freeze(process)
        try:
            with pytest.raises(hashery.DeadlineExceededError, match="outcome of this write"):
                add_one(pipeline, table).result(PATIENCE_SECONDS)
        finally:
            process.send_signal(signal.SIGCONT)
        assert pipeline.submit(table.find, [0]).result().found.tolist() == [True]


def test_an_idle_pipeline_gives_up_its_stream_and_goes_on_later(cpu_deployment):
    client = cpu_deployment.client
    table, pipeline = client.create_table("table", columns={"n": "int64"}), client.pipeline()
    add_one(pipeline, table).result()
    wait_until(lambda: client.info().usage.streams == 0, "the stream to end")
    assert add_one(pipeline, table).result()["n"].tolist() == [2]
