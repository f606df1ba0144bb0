"""Keys that leave by themselves: the least recently used, and those whose time is up."""

import itertools
import time
from datetime import timedelta

import numpy as np
import pytest
from waiting import attempts, wait_until

import hashery

TTL = 0.25


def create_cache(client, name, max_rows, **options):
    columns = {"value": "int64"}
    return client.create_table(
        name, columns=columns, max_rows=max_rows, when_full="evict", **options
    )


def put(table, keys):
    return table.insert(keys, {"value": [10 * key for key in keys]}, return_evicted=True)


def test_the_least_recently_used_keys_go_first_and_are_returned(client, name):
    table = create_cache(client, name, 4)
    assert len(put(table, [4, 3, 2]).evicted) == 0
    put(table, [1])
    table.find([3])
    done = put(table, [5, 6, 7])
    assert done.evicted.keys.tolist() == [4, 2, 1]
    assert done.evicted.rows.tolist() == [0, 2, 3]
    assert done.evicted["value"].tolist() == [40, 20, 10]
    assert table.find([3, 5, 6, 7])["value"].tolist() == [30, 50, 60, 70]
    info = table.describe()
    assert (info.size, info.when_full, info.evicted, table.stats().evicted) == (4, "evict", 3, 3)


def test_an_insert_never_evicts_its_own_keys(client, name):
    table = create_cache(client, name, 2)
    put(table, [1])
    put(table, [2])
    assert put(table, [3, 3, 1]).evicted.keys.tolist() == [2]


def test_an_insert_of_more_keys_than_fit_evicts_and_renews_nothing(client, name):
    table = create_cache(client, name, 2)
    put(table, [1])
    put(table, [2])
    with pytest.raises(hashery.ResourceExhaustedError, match="max_rows"):
        put(table, [1, 3, 4])
    assert (len(table), table.describe().evicted) == (2, 0)
    assert put(table, [5]).evicted.keys.tolist() == [1]


def test_looking_at_rows_and_rebuilding_do_not_count_as_use(client, name):
    table = create_cache(client, name, 2)
    put(table, [1, 2])
    table.find([1])
    table.read_rows([1])
    list(table.scan())
    table.stats()
    table.set_index("cuckoo")
    table.shrink()
    assert put(table, [3]).evicted.keys.tolist() == [2]


@pytest.mark.parametrize("index", ["linear", "cuckoo", "slab"])
@pytest.mark.parametrize("reuse_rows", [True, False])
def test_a_busy_cache_equals_a_plain_model(client, name, index, reuse_rows):
    random = np.random.default_rng(8)
    table = create_cache(client, name, 100, index=index, reuse_rows=reuse_rows)
    rows, used, free, fresh, evictions = {}, {}, [], itertools.count(), 0
    for request in range(150):
        keys = random.integers(0, 300, random.integers(1, 90)).tolist()
        action = random.choice(["insert", "find", "erase"], p=[0.6, 0.3, 0.1])
        if action == "erase":
            table.erase(keys)
            free += [rows.pop(key) for key in keys if key in rows]
            continue
        used |= dict.fromkeys(keys, request)
        if action == "find":
            assert table.find(keys).rows.tolist() == [rows.get(key, -1) for key in keys]
            continue
        excess = max(0, len(rows.keys() | keys) - 100)
        victims = sorted(rows, key=lambda key: (used[key], rows[key]))[:excess]
        free += [rows.pop(key) for key in victims]
        evictions += excess
        for key in keys:
            if key not in rows:
                rows[key] = free.pop() if free and reuse_rows else next(fresh)
        done = put(table, keys)
        assert done.evicted.keys.tolist() == victims
        assert done.evicted["value"].tolist() == [10 * key for key in victims]
        assert done.rows.tolist() == [rows[key] for key in keys]
    assert table.describe().evicted == evictions > 1000


def test_keys_expire_in_an_idle_table_and_not_before_their_time(client, name):
    table = client.create_table(name, ttl=timedelta(seconds=TTL))
    start = time.monotonic()
    table.insert([1, 2, 3])
    wait_until(lambda: len(table) == 0, "the keys to expire")
    assert time.monotonic() - start >= TTL
    assert not table.find([1, 2, 3]).found.any()
    info = table.describe()
    assert (info.ttl, info.expired, info.evicted, table.stats().expired) == (TTL, 3, 0, 3)
    assert sorted(table.insert([4, 5, 6]).rows.tolist()) == [0, 1, 2]
    client.delete(name)


def test_an_insert_renews_a_key_and_a_find_does_not(client, name):
    table = client.create_table(name, ttl=TTL, max_rows=10, when_full="evict")
    renewed = time.monotonic()
    table.insert([1, 2])
    for _ in attempts("the key that is only looked up to expire"):
        is_gone = not table.find([2]).found[0]
        now = time.monotonic()
        had_expired = table.insert([1]).inserted[0]
        # A stall of this process may rightly let the renewed key go too.
        assert not had_expired or time.monotonic() - renewed >= TTL
        renewed = now
        if is_gone:
            break
    client.delete(name)
