"""Indexes, room and statistics. None of them changes a key's row."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hashery

INDEXES = ["linear", "cuckoo", "slab"]
each_index = pytest.mark.parametrize("index", INDEXES)


def create_filled(client, name, count, **options):
    """Key k has row k and the value -k."""
    table = client.create_table(name, columns={"value": "int64"}, **options)
    table.insert(np.arange(count), {"value": -np.arange(count)})
    return table


def assert_holds(table, is_present):
    keys = np.arange(len(is_present))
    got = table.find(keys)
    assert_array_equal(got.rows, np.where(is_present, keys, -1))
    assert_array_equal(got["value"], np.where(is_present, -keys, 0))
    assert len(table) == is_present.sum()


@each_index
@pytest.mark.parametrize("reuse_rows", [True, False])
def test_rows_under_churn_are_those_of_a_dict_and_a_stack(client, name, index, reuse_rows):
    random = np.random.default_rng(6)
    table = client.create_table(name, index=index, reuse_rows=reuse_rows)
    rows, free, fresh = {}, [], itertools.count()
    for _ in range(25):
        keys = random.integers(0, 3000, 1000).tolist()
        for key in keys:
            if key not in rows:
                rows[key] = free.pop() if free and reuse_rows else next(fresh)
        assert table.insert(keys).rows.tolist() == [rows[key] for key in keys]
        keys = random.integers(0, 3000, 1500).tolist()
        free += [rows.pop(key) for key in keys if key in rows]
        table.erase(keys)
        assert table.find(range(3000)).rows.tolist() == [rows.get(key, -1) for key in range(3000)]
    info = table.describe()
    assert (info.end_row, info.reuse_rows) == (next(fresh), reuse_rows)


@pytest.mark.parametrize(("before", "after"), list(itertools.product(INDEXES, repeat=2)))
def test_changing_the_index_keeps_rows_and_the_order_of_free_ones(client, name, before, after):
    table = create_filled(client, name, 5000, index=before)
    table.erase([4000, 17, 4999])
    stats = table.set_index(after)
    assert (stats.index, stats.size, table.describe().index) == (after, 4997, after)
    assert_holds(table, ~np.isin(np.arange(6000), [4000, 17, *range(4999, 6000)]))
    assert table.insert([-1, -2, -3, -4]).rows.tolist() == [4999, 17, 4000, 5000]


@each_index
def test_a_table_does_not_grow_within_what_was_reserved(client, name, index):
    table = create_filled(client, name, 10, index=index)
    reserved = table.reserve(50_000)
    assert reserved.capacity >= 50_000
    assert_holds(table, np.arange(20) < 10)
    for keys in np.split(np.arange(50_000), 5):
        table.insert(keys, {"value": -keys})
    full = table.stats()
    assert (full.capacity, full.row_bytes) == (reserved.capacity, reserved.row_bytes)
    assert table.reserve(1).capacity == reserved.capacity
    assert_holds(table, np.arange(50_001) < 50_000)


@each_index
def test_shrinking_frees_the_trailing_rows_and_moves_no_key(client, name, index):
    table = create_filled(client, name, 600_000, index=index)
    table.erase([5, *range(1000, 600_000), 3])
    before, after = table.stats(), table.shrink()
    assert (before.end_row, after.end_row, after.size) == (600_000, 1000, 998)
    assert after.index_bytes < before.index_bytes / 4
    # Of the 9 MiB erased, the keys and the column may each keep a GPU mapping's 2 MiB.
    assert before.row_bytes - after.row_bytes >= 4 * 2**20
    assert_holds(table, ~np.isin(np.arange(2000), [3, 5, *range(1000, 2000)]))
    assert table.insert([-1, -2, -3]).rows.tolist() == [3, 5, 1000]


def test_without_reuse_no_row_comes_twice_until_the_table_is_cleared(client, name):
    table = create_filled(client, name, 4, reuse_rows=False, max_rows=4)
    table.erase([1, 3])
    table.shrink()
    assert table.insert([3, 1]).rows.tolist() == [4, 5]
    table.clear()
    assert table.insert([3, 1]).rows.tolist() == [0, 1]


@each_index
def test_statistics_account_for_every_key(client, name, index):
    table = create_filled(client, name, 20_000, index=index)
    table.erase(np.arange(1000))
    stats, info = table.stats(), table.describe()
    assert (stats.index, stats.size, stats.end_row) == (index, 19_000, 20_000)
    assert stats.size <= stats.capacity == info.capacity
    assert stats.index_bytes + stats.row_bytes == info.memory_bytes
    assert stats.row_bytes >= 20_000 * 16
    assert 0 < stats.load <= (2 if index == "slab" else 1)
    assert sum(stats.probe_lengths) == stats.size
    assert stats.probe_lengths[-1] > 0
    assert len(stats.probe_lengths) <= (3 if index == "cuckoo" else 32)


@each_index
def test_an_empty_table_can_be_measured_shrunk_and_used(client, name, index):
    table = client.create_table(name, capacity=1000)
    table.set_index(index)
    table.shrink()
    stats = table.stats()
    assert isinstance(stats, hashery.TableStats)
    assert (stats.size, stats.end_row, stats.load, stats.probe_lengths) == (0, 0, 0, ())
    assert table.find([1]).rows.tolist() == [-1]
    assert table.insert([1]).rows.tolist() == [0]
