"""The Python client sends a call again when, and only when, that is safe."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from deployment import each_stop, each_transport
from server_process import PATIENCE_SECONDS
from waiting import wait_until

import hashery
from hashery._protocol import message


def insert_ids(relay):
    requests = map(type(message("InsertRequest")).FromString, relay.requests["Insert"])
    return [request.request_id for request in requests]


@each_stop
@each_transport
def test_writers_ride_through_a_restart_and_each_write_applies_once(deployment, stop):
    table = deployment.client.create_table("counter", columns={"count": "int64"})
    is_back = threading.Event()

    def count_up(key):
        calls = 0
        while not is_back.is_set():
            table.insert([key], {"count": [1]}, on_conflict="add")
            calls += 1
        return calls

    with ThreadPoolExecutor(4) as pool:
        calls = pool.map(count_up, range(4))
        try:
            wait_until(lambda: len(table) == 4, "every writer to begin")
            deployment.restart(stop)
        finally:
            is_back.set()
        assert list(calls) == table.find(range(4))["count"].tolist()


def test_writes_whose_replies_are_lost_apply_once(relay, relayed, name):
    writes = ["CreateSession", "ClearSession", "ImportRows", "Insert", "Erase"]
    relay.losses.update(dict.fromkeys(writes, 2))
    table = relayed.create_table(name, columns={"count": "int64"})
    table.clear()
    table.import_rows([0], [1])
    done = table.insert([5, 5], {"count": [1, 2]}, on_conflict="add")
    assert done.inserted.tolist() == [True, False]
    assert table.erase([1]).erased.tolist() == [True]
    assert table.find([5])["count"].tolist() == [3]
    for method in writes:
        assert relay.requests[method] == relay.requests[method][:1] * 3


def test_grid_writes_whose_replies_are_lost_apply_once(relay, relayed, name):
    relay.losses.update(InsertPoints=1, EraseVoxels=1)
    grid = relayed.create_grid(name, 1)
    assert grid.insert([[0, 0, 0], [5, 0, 0]]).new_voxels == 2
    assert grid.erase(cells=[[5, 0, 0]]).count == 1
    assert grid.find([[0, 0, 0]]).counts.tolist() == [1]


def test_reads_and_streams_that_have_not_begun_are_sent_again(relay, relayed, name):
    table = relayed.create_table(name)
    table.insert([4, 2])
    relay.losses.update(Find=2, Scan=2)
    assert table.find([2]).rows.tolist() == [1]
    assert [page.keys.tolist() for page in table.scan()] == [[4, 2]]


def test_a_stream_that_has_begun_is_not_sent_again(relay, relayed, name):
    table = relayed.create_table(name)
    table.insert([4, 2])
    relay.losses["Scan"] = relay.replies_before_loss = 1
    pages = table.scan(page_rows=1)
    assert next(pages).keys.tolist() == [4]
    with pytest.raises(hashery.UnavailableError):
        next(pages)
    assert len(relay.requests["Scan"]) == 1


def test_a_backup_that_breaks_off_leaves_the_old_file_and_no_other(relay, relayed, name, tmp_path):
    table = relayed.create_table(name, durability="none")
    table.insert(np.arange(300_000))
    (tmp_path / "old").write_text("precious")
    relay.replies_before_loss = 1
    for file in ("old", "new"):
        relay.losses["Backup"] = 1
        with pytest.raises(hashery.UnavailableError):
            table.backup(tmp_path / file)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "precious"}


def test_calls_without_an_id_are_sent_once_and_say_that_the_outcome_is_unknown(
    relay, relayed, name, tmp_path
):
    relayed.create_table(name).backup(tmp_path / "backup")
    calls = {
        "RenameSession": lambda: relayed.rename(name, f"{name}.new"),
        "DeleteSession": lambda: relayed.delete(f"{name}.new"),
        "Restore": lambda: relayed.restore(name, tmp_path / "backup"),
    }
    for method, call in calls.items():
        relay.losses.update({method: 1, "GetServerInfo": 1})
        with pytest.raises(hashery.UnavailableError, match="outcome of this write is unknown"):
            call()
        assert len(relay.requests[method]) == 1


@pytest.mark.parametrize("options", [{"retry_time": 0}, {"retry_time": 0.2}, {"timeout": 1}])
def test_retries_end_with_the_retry_time_or_the_timeout(relay, relayed, name, options):
    relayed.create_table(name)
    options = {"retry_time": float("inf"), "transport": "grpc"} | options
    with hashery.connect(relay.address, **options) as client:
        table = client.table(name)
        relay.losses["Insert"] = 10**6
        gave_up = (hashery.UnavailableError, hashery.DeadlineExceededError)
        with pytest.raises(gave_up, match="outcome of this write is unknown"):
            table.insert([1])
    if options["retry_time"] == 0:
        assert len(relay.requests["Insert"]) == 1


def test_a_refusal_after_a_lost_reply_does_not_pass_for_a_write_that_never_happened(
    cpu_client, relay, relayed, name
):
    table = relayed.create_table(name)
    relay.losses["Insert"] = 1
    relay.before["GetServerInfo"] = lambda: cpu_client.rename(name, f"{name}.new")
    with pytest.raises(hashery.NotFoundError, match="outcome of this write is unknown"):
        table.insert([1])


@each_transport
def test_closing_a_client_ends_its_retries(cpu_deployment):
    with cpu_deployment.connect(retry_time=float("inf"), timeout=None) as client:
        table = client.create_table("table")
        cpu_deployment.stop(signal.SIGKILL)
        threading.Timer(0.05, client.close).start()
        with pytest.raises(hashery.Error):
            table.insert([1])


def test_writes_in_flight_together_have_client_numbers_of_their_own(relay, relayed, name):
    table = relayed.create_table(name)
    relay.before["Insert"] = threading.Barrier(3, timeout=PATIENCE_SECONDS).wait
    with ThreadPoolExecutor(3) as pool:
        for _ in range(2):
            list(pool.map(table.insert, [[1], [2], [3]]))
    first, second = insert_ids(relay)[:3], insert_ids(relay)[3:]
    assert len({identity.client for identity in first}) == 3
    assert {(x.client, x.sequence + 1) for x in first} == {(x.client, x.sequence) for x in second}
    assert all(identity.oldest_pending == identity.sequence for identity in first + second)


def test_a_process_does_not_go_on_with_its_parents_ids(relay, relayed, name, monkeypatch):
    table = relayed.create_table(name)
    table.insert([1])
    monkeypatch.setattr(os, "getpid", lambda: -1)
    table.insert([2])
    parent, child = insert_ids(relay)
    assert parent.client != child.client


@pytest.mark.parametrize("retry_time", [-1, float("nan"), None, "30s"], ids=repr)
def test_a_wrong_retry_time_is_named(cpu_server, retry_time):
    with pytest.raises(hashery.InvalidArgumentError, match="retry_time"):
        hashery.connect(cpu_server.address, retry_time=retry_time)
