"""A client with `replicas=` goes on through the loss of the primary."""

import asyncio
import multiprocessing
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import pytest
from cluster import KEYS, assert_has_counts, create_counts
from deployment import each_transport
from formed_group import FormedGroup
from lossy_link import LossyLink
from server_group import await_standby
from server_process import PATIENCE_SECONDS
from waiting import wait_until

import hashery


@pytest.fixture
def group(bin_dir):
    with FormedGroup(bin_dir) as started:
        yield started


def add_one(table):
    return table.insert([-1], {"n": [1]}, on_conflict="add")


def count_of(table):
    return table.find([-1])["n"][0]


def assert_every_read_works(client, table, tmp_path):
    assert_has_counts(table)
    assert sum(map(len, table.scan())) == len(KEYS)
    assert table.find(np.arange(600_000), columns=[]).found.sum() == len(KEYS)
    assert client.find_many([(client.table("counts"), [7])])[0]["n"] == 7
    assert table.backup(tmp_path / "backup") > 0
    with client.pipeline() as pipeline:
        assert pipeline.submit(table.find, [7]).result()["n"] == 7


@each_transport
@pytest.mark.parametrize("fault", [FormedGroup.kill_primary, FormedGroup.freeze_primary])
def test_reads_go_on_without_the_primary_and_writes_say_why_not(group, transport, fault, tmp_path):
    create_counts(group.connect(), "counts", durability="replicated")
    # With no retries, each read finds the follower within its one attempt.
    client = group.connect(transport=transport, retry_time=0)
    table = client.table("counts")
    fault(group)
    assert_every_read_works(client, table, tmp_path)
    assert_has_counts(group.connect().table("counts"))
    with pytest.raises(hashery.UnavailableError, match=r"found no primary: .*it is a follower"):
        add_one(group.connect(retry_time=0).table("counts"))


def test_a_pipeline_that_opens_just_after_the_primary_died_reads_from_a_follower(group):
    create_counts(group.connect(), "counts", durability="replicated")
    client = group.connect(retry_time=0)
    table = client.table("counts")
    group.kill_primary()
    with client.pipeline() as pipeline:
        assert pipeline.submit(table.find, [7]).result()["n"] == 7


@pytest.mark.parametrize("first_call", ["find", "scan", "pipeline"])
def test_a_read_that_is_in_flight_leaves_a_primary_that_is_cut_off(group, first_call):
    with closing(LossyLink(group.primary.socket_path)) as link:
        client = group.connect(link.address, transport="grpc")
        table = create_counts(client, "counts", durability="replicated")
        with client.pipeline() as pipeline:
            # Opens the pipeline's stream to the primary.
            pipeline.submit(table.find, [7]).result()
            with link.losing_replies():
                if first_call == "scan":
                    assert len(next(table.scan())) == len(KEYS)
                elif first_call == "pipeline":
                    assert pipeline.submit(table.find, [7]).result()["n"] == 7
                assert_has_counts(table)
                assert client.info().replication.is_follower
        wait_until(lambda: not client.info().replication.is_follower, "a return to the primary")


@each_transport
def test_writes_that_wait_for_a_frozen_primary_go_to_the_promoted_one(group, transport):
    client = group.connect(transport=transport)
    table = create_counts(client, "counts")
    group.await_copy("counts")
    group.freeze_primary()
    with ThreadPoolExecutor() as threads, client.pipeline() as pipeline:
        waiting = [threads.submit(add_one, table), threads.submit(client.create_table, "new")]
        assert pipeline.submit(table.find, [7]).result()["n"] == 7
        waiting.append(pipeline.submit(table.insert, [-1], {"n": [1]}, on_conflict="add"))
        group.standby.client.promote()
    for write in waiting:
        write.result()
    assert count_of(table) == 2
    client.delete("new")
    assert table.snapshot().size == len(KEYS) + 1


@pytest.mark.parametrize("is_pipelined", [False, True])
def test_a_write_whose_reply_was_lost_applies_once_across_a_promotion(group, is_pipelined):
    with closing(LossyLink(group.primary.socket_path)) as link, ThreadPoolExecutor() as threads:
        client = group.connect(link.address, transport="grpc")
        table = create_counts(client, "counts")
        with client.pipeline() as pipeline:
            submit = pipeline.submit if is_pipelined else threads.submit
            submit(table.find, [7]).result()
            with link.losing_replies():
                write = submit(table.insert, [-1], {"n": [1]}, on_conflict="add")
                direct = group.primary.client.table("counts")
                wait_until(lambda: count_of(direct), "the write to reach the primary")
                group.await_copy("counts")
                group.kill_primary()
            group.standby.client.promote()
        assert write.result().inserted.tolist() == [True]
        assert count_of(table) == 1


def test_writers_lose_and_repeat_nothing_while_the_roles_go_to_and_fro(group):
    client = group.connect()
    table = create_counts(client, "counts", durability="replicated")
    is_over = threading.Event()

    def write(is_pipelined):
        writes = 0
        while not is_over.is_set():
            with client.pipeline() as pipeline:
                for _ in range(5):
                    call = partial(pipeline.submit, table.insert) if is_pipelined else table.insert
                    call([-1], {"n": [1]}, on_conflict="add")
            writes += 5
        return writes

    group.primary.flags = ("--peers", group.standby.address)
    group.primary.restart()
    with ThreadPoolExecutor() as threads:
        writers = [threads.submit(write, is_pipelined) for is_pipelined in (False, True)]
        try:
            for heir in (group.standby, group.primary, group.standby):
                await_standby(heir)
                before = count_of(table)
                wait_until(lambda before=before: count_of(table) > before + 10, "more writes")
                heir.client.promote()
        finally:
            is_over.set()
    assert count_of(table) == sum(writer.result() for writer in writers)


def test_a_client_never_goes_back_to_an_older_term_and_nor_does_its_pickle(group):
    client = group.connect(retry_time=0.3)
    table = create_counts(client, "counts", durability="replicated")
    group.kill_primary()
    group.standby.client.promote()
    wait_until(lambda: client.info().replication.term == 2, "the client to see the promotion")
    group.standby.stop(signal.SIGKILL)
    group.primary.start()
    assert not group.primary.client.info().replication.is_follower

    def is_refused_for_its_term(call):
        with pytest.raises(hashery.UnavailableError) as raised:
            call()
        return "it is of term 1, and this client has seen term 2" in str(raised.value)

    wait_until(lambda: is_refused_for_its_term(table.describe), "a probe")
    assert is_refused_for_its_term(table.clear)
    with pickle.loads(pickle.dumps(client)) as copy:
        assert is_refused_for_its_term(copy.list)
    assert_has_counts(group.primary.client.table("counts"))


@pytest.mark.parametrize("on_data_loss", ["raise", "ignore"])
def test_a_replica_that_is_behind_what_any_handle_has_seen_is_passed_over(bin_dir, on_data_loss):
    with FormedGroup(bin_dir, followers=2) as group:
        ahead, behind = group.followers
        replicas = [behind.address, ahead.address]
        client = group.connect(replicas=replicas, retry_time=0.3, on_data_loss=on_data_loss)
        writer = create_counts(client, "counts", durability="replicated")
        idle = client.table("counts")
        group.await_copy("counts")
        behind.stop()
        add_one(writer)
        group.kill_primary()
        behind.start()
        assert count_of(behind.client.table("counts")) == 0
        assert [count_of(x) for x in (idle, writer, client.table("counts"))] == [1, 1, 1]
        ahead.stop()

        def is_refused():
            with pytest.raises(hashery.UnavailableError) as raised:
                client.table("counts")
            return "is behind" in str(raised.value)

        wait_until(is_refused, "the client to find the follower that is behind")
        with pytest.raises(hashery.UnavailableError), client.pipeline() as pipeline:
            pipeline.submit(client.describe, "counts")


def test_the_addresses_may_come_in_any_order_but_must_be_of_one_group(group, cpu_server):
    everyone = [group.standby.address, group.primary.address]
    create_counts(group.connect(group.standby.address, replicas=everyone), "counts")
    with pytest.raises(hashery.FailedPreconditionError, match="no primary or follower of"):
        group.connect(replicas=[cpu_server.address])


def test_each_shard_fails_over_by_itself(bin_dir, group, monkeypatch):
    with FormedGroup(bin_dir) as other:
        addresses = [group.primary.address, other.primary.address]
        client = group.connect(addresses, replicas=[group.replicas, other.replicas])
        client.create_table("begun")
        client.shards[1].delete("begun")
        table = create_counts(client, "counts")
        other.await_copy("counts")
        other.kill_primary()
        assert_has_counts(table)
        assert sum(map(len, table.scan())) == len(KEYS)
        other.standby.client.promote()
        assert table.insert(KEYS + 1000).inserted.all()
        monkeypatch.setenv("HASHERY_SERVER", ",".join(addresses))
        monkeypatch.setenv("HASHERY_REPLICAS", f";{other.standby.address}")
        with hashery.connect() as again:
            # A create finishes a table only if it still knows the servers that it was begun on.
            again.create_table("begun", exist_ok=True)


def test_a_forked_child_and_a_task_fail_over_too(group):
    table = create_counts(group.connect(), "counts", durability="replicated")
    group.freeze_primary()
    child = multiprocessing.get_context("fork").Process(target=assert_has_counts, args=(table,))
    child.start()

    async def read():
        async with await hashery.aio.connect(group.primary.address, replicas=group.replicas) as c:
            counts = await c.table("counts")
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(counts.erase([7]), 0.1)
            return (await counts.find([7]))["n"]

    assert asyncio.run(read()) == 7
    child.join(PATIENCE_SECONDS)
    assert child.exitcode == 0


def test_only_a_client_with_replicas_has_threads_and_they_end_with_it(group):
    earlier = set(threading.enumerate())

    def probes():
        return sum(thread.name == "hashery-probe" for thread in {*threading.enumerate()} - earlier)

    group.connect(replicas=[])
    assert probes() == 0
    closed = group.connect()
    dropped = hashery.connect(group.primary.address, replicas=group.replicas)
    assert probes() == 4
    closed.close()
    del dropped
    wait_until(lambda: not probes(), "the probes to end")


@pytest.mark.parametrize(
    ("address", "replicas", "cause"),
    [
        ("unix:a", ["b"], "HOST:PORT"),
        ("unix:a", 7, "a list of addresses"),
        ("unix:a", ["unix:b", "unix:b"], "unix:b twice"),
        ("unix:a", [f"unix:{number}" for number in range(17)], "at most 16"),
        ("unix:a,unix:b", ["unix:c", "unix:d"], "a list for each of the 2 shards"),
        ("unix:a,unix:b", "unix:c,unix:d", "a list for each of the 2 shards"),
        ("unix:a,unix:b", [["unix:b"], []], "unix:b twice"),
    ],
)
def test_replicas_that_cannot_be_right_are_refused_before_any_call(address, replicas, cause):
    with pytest.raises(hashery.InvalidArgumentError, match=f"^replicas: .*{cause}"):
        hashery.connect(address, replicas=replicas)


def test_a_primary_that_waits_for_its_standby_is_not_called_dead(group):
    group.primary.client.create_table("kept", durability="replicated")
    group.standby.stop()
    with pytest.raises(hashery.UnavailableError, match=r"^no standby is connected.* in doubt"):
        group.primary.client.delete("kept")
