"""The Python client cuts large reads into parts by itself, and large writes if it may."""

import signal
import threading
from contextlib import closing

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from relay import Relay
from server_process import ServerProcess
from waiting import wait_until

import hashery

COUNT = 50_001
KEYS = np.random.default_rng(0).integers(0, COUNT, COUNT)
COLUMNS = {"sum": "float32", "pair": ("bfloat16", 2)}
VALUES = {"sum": KEYS / 7, "pair": np.c_[KEYS % 100, -KEYS % 50]}


@pytest.fixture(scope="module")
def small_server(bin_dir):
    with ServerProcess(bin_dir, "--max-message-size", "128KiB") as process:
        yield process


@pytest.fixture(params=["grpc", "same_host"])
def clients(small_server, cpu_client, request):
    """One whose server takes only small messages, and one that never has to split."""
    with hashery.connect(small_server.address, transport=request.param, timeout=60) as client:
        yield client, cpu_client


def assert_same(split, whole):
    if isinstance(whole, np.ndarray):
        assert_array_equal(split, whole)
        assert (split.dtype, split.shape, split.flags.writeable) == (whole.dtype, whole.shape, True)
    elif isinstance(whole, list | dict):
        assert len(split) == len(whole)
        for key in whole if isinstance(whole, dict) else range(len(whole)):
            assert_same(split[key], whole[key])
    elif hasattr(whole, "__dict__"):
        assert_same(vars(split), vars(whole))
    else:
        assert split == whole


def test_a_tables_calls_give_the_same_in_parts_as_whole(clients, name):
    def work(client):
        table = client.create_table(name, columns=COLUMNS, durability="none")
        return [
            table.insert(KEYS, VALUES, on_conflict="add", allow_split=True),
            table.erase(KEYS[::2], allow_split=True),
            table.insert(-KEYS, VALUES, allow_split=True),
            table.find(np.arange(-COUNT, COUNT)),
            table.read_rows(KEYS),
            client.find_many([(table, KEYS), (table, [1], iter(["sum"]))]),
        ]

    assert_same(*map(work, clients))
    assert clients[0].describe(name).counters.requests > 30


def test_a_grids_calls_give_the_same_in_parts_as_whole(clients, name):
    points = np.random.default_rng(1).uniform(-20, 20, (COUNT, 4))
    points[::1000] = np.nan
    points[1::100, 3] = np.nan

    def work(client):
        grid = client.create_grid(name, 1, features={"heat": "mean"}, durability="none")
        return [
            grid.insert(points, time=5, max_range=25, allow_split=True),
            grid.erase(cells=np.c_[KEYS % 40 - 20, KEYS % 7, KEYS % 11], allow_split=True),
            grid.find(points[1:1000].repeat(10, axis=0)),
            grid.nearest(points[1:1000].repeat(10, axis=0), 1),
        ]

    assert_same(*map(work, clients))


def test_an_import_in_parts_raises_the_end_only_after_the_last(clients, name):
    table = clients[0].create_table(name, durability="none")
    rows = np.arange(COUNT) * 2
    table.import_rows(rows, -rows, end_row=10**6, allow_split=True)
    assert_array_equal(table.find(-rows).rows, rows)
    assert table.describe().end_row == 10**6


def test_a_write_in_parts_returns_all_that_it_evicted(clients, name):
    table = clients[0].create_table(name, max_rows=10_000, when_full="evict", durability="none")
    done = table.insert(np.arange(COUNT), return_evicted=True, allow_split=True)
    kept = np.concatenate([page.keys for page in table.scan()])
    assert_array_equal(np.sort(np.r_[done.evicted.keys, kept]), np.arange(COUNT))


def test_a_write_stops_at_its_first_refused_part_and_says_how_far_it_came(clients, name):
    table = clients[0].create_table(name, columns={"n": "int8"}, max_rows=30_000, durability="none")
    # The parts after the refused one would fit, since their keys are there already.
    keys = np.r_[np.arange(COUNT), np.zeros(COUNT, int)]
    with pytest.raises(hashery.ResourceExhaustedError, match="max_rows") as raised:
        table.insert(keys, {"n": np.ones_like(keys)}, on_conflict="add", allow_split=True)
    assert 0 < raised.value.applied == len(table)
    assert f"the first {len(table)} of {len(keys)} elements were applied" in str(raised.value)
    assert table.find([0])["n"].tolist() == [1]


def test_an_insert_that_returns_columns_is_never_split(clients, name):
    table = clients[0].create_table(name, columns={"n": "int64"}, durability="none")
    options = {"on_conflict": "add", "return_columns": "n", "allow_split": True}
    ones = np.ones(COUNT, int)
    with pytest.raises(hashery.InvalidArgumentError, match=r"return_columns: .* call find"):
        table.insert(ones, {"n": ones}, **options)
    # Just under the limit, where any other write would go in two parts.
    assert set(table.insert(ones[:7500], {"n": ones[:7500]}, **options)["n"]) == {7500}


def test_a_write_with_a_wrong_argument_applies_no_part(clients, name):
    table = clients[0].create_table(name, columns={"n": "int8"})
    for values, cause in ((KEYS[1:] % 9, "one length"), (np.r_[KEYS[1:] % 9, 300], "got 300")):
        with pytest.raises(hashery.InvalidArgumentError, match=cause):
            table.insert(KEYS, {"n": values}, allow_split=True)
    assert len(table) == 0


@pytest.mark.parametrize("transport", ["grpc", "same_host"])
def test_each_part_of_a_write_applies_once_through_a_kill(cpu_deployment):
    flags = ("--max-message-size", "16KiB")
    cpu_deployment.restart(signal.SIGTERM, *flags)
    keys = np.arange(200_000) % 1000
    with cpu_deployment.connect() as client:
        table = client.create_table("table", columns={"n": "int64"}, durability="async")
        options = {"on_conflict": "add", "allow_split": True}
        values = {"n": np.ones_like(keys)}
        writer = threading.Thread(target=table.insert, args=(keys, values), kwargs=options)
        writer.start()
        wait_until(lambda: len(table), "the first part")
        cpu_deployment.restart(signal.SIGKILL, *flags)
        writer.join()
        assert set(table.find(range(1000))["n"].tolist()) == {200}


@pytest.mark.parametrize("channels", [1, 3])
def test_a_large_read_is_spread_over_the_connections(cpu_server, name, channels):
    with (
        closing(Relay(cpu_server.address)) as relay,
        hashery.connect(relay.address, transport="grpc", channels=channels) as client,
    ):
        table = client.create_table(name)
        table.insert(np.arange(1000) * 1000)
        relay.losses["Find"] = 1
        keys = np.arange(10**6)
        assert_array_equal(table.find(keys).rows, np.where(keys % 1000, -1, keys // 1000))
        assert len(relay.peers["Find"]) == channels
        assert (len(set(relay.requests["Find"])) == 1) == (channels == 1)
