"""Many callers at once get results that some serial order explains."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from deployment import each_transport
from numpy.testing import assert_array_equal

import hashery

pytestmark = each_transport

CALLERS = 64
ROUNDS = 8


def run_callers(work):
    """Starts work(caller) for every caller together, and returns their results."""
    start = threading.Barrier(CALLERS)

    def run(caller):
        start.wait(60)
        return work(caller)

    with ThreadPoolExecutor(CALLERS) as pool:
        return list(pool.map(run, range(CALLERS)))


def test_concurrent_inserts_equal_a_serial_replay_and_are_all_counted(client, name):
    table = client.create_table(name, columns={"writer": "int64"})
    before = client.info().counters

    def insert(caller):
        random = np.random.default_rng(caller)
        calls = []
        for request in range(caller * ROUNDS, (caller + 1) * ROUNDS):
            # The first key is this request's alone, so its row gives the request's place in line.
            keys = np.r_[-1 - request, random.integers(0, 5000, 31)]
            done = table.insert(keys, {"writer": np.full(32, request)}, on_conflict="replace")
            calls.append((request, keys.tolist(), done))
        assert np.all(np.diff([done.rows[0] for _, _, done in calls]) > 0)
        return calls

    calls = [call for calls in run_callers(insert) for call in calls]
    counters, after = table.describe().counters, client.info().counters

    rows, writers = {}, {}
    for request, keys, done in sorted(calls, key=lambda call: call[2].rows[0]):
        for key, row, inserted in zip(keys, done.rows, done.inserted, strict=True):
            assert inserted == (key not in rows)
            assert row == rows.setdefault(key, len(rows))
            writers[key] = request
    assert len(table) == len(rows)
    assert_array_equal(table.find(list(writers))["writer"], list(writers.values()))

    assert (counters.requests, counters.elements) == (len(calls), 32 * len(calls))
    assert 1 <= counters.launches <= counters.requests
    assert after.requests - before.requests == counters.requests
    assert after.launches - before.launches == counters.launches


def test_no_caller_sees_half_of_a_request(client, name):
    table = client.create_table(name, columns={"writer": "int64"})
    keys = np.arange(200)

    def mix(caller):
        for step in range(ROUNDS):
            match (caller + step) % 4:
                case 0:
                    values = {"writer": np.full(200, caller + 1)}
                    flags = table.insert(keys, values, on_conflict="replace").inserted
                case 1:
                    flags = table.erase(keys).erased
                case _:
                    flags = table.find(keys)["writer"]
            assert len(set(flags.tolist())) == 1

    run_callers(mix)


def test_a_request_that_does_not_fit_fails_alone(client, name):
    table = client.create_table(name, max_rows=CALLERS)

    def insert(caller):
        with pytest.raises(hashery.ResourceExhaustedError, match="max_rows"):
            table.insert(1000 + np.arange(CALLERS + 1))
        return table.insert([caller]).rows[0]

    assert sorted(run_callers(insert)) == list(range(CALLERS))


def test_callers_that_create_the_same_table_share_it(client, name):
    def create_and_insert(caller):
        return client.create_table(name, exist_ok=True).insert([caller]).rows[0]

    assert sorted(run_callers(create_and_insert)) == list(range(CALLERS))


def test_concurrent_voxelize_calls_each_get_their_own_result(client):
    clouds = [np.random.default_rng(seed).random((500 + seed, 3)) for seed in range(CALLERS)]

    def voxelize(caller):
        result = client.voxelize(clouds[caller], 0.125, range_min=0, range_max=1, max_voxels=100)
        arrays = (result.voxel_coords, result.point_indices, result.point_row_splits)
        return [array.tolist() for array in arrays], result.dropped

    assert run_callers(voxelize) == [voxelize(caller) for caller in range(CALLERS)]
