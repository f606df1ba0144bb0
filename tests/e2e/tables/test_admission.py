"""Admission and eviction by frequency, as users reach them. The engine's tests have the model."""

import collections

import numpy as np
import pytest
from cli_process import Cli
from numpy.testing import assert_array_equal
from server_group import ServerGroup, await_same

import hashery

VECTORS = {"embedding": ("float32", 2)}
COUNTING = {"max_rows": 30, "when_full": "evict", "evict_by": "frequency", "admit_after": 2}


def batches(seed, count):
    return np.random.default_rng(seed).zipf(1.2, (count, 40)) % 500


def test_a_key_gets_its_row_from_the_element_that_names_it_for_the_nth_time(client, name):
    table = client.create_table(name, columns={"n": "int64"}, defaults={"n": -1}, admit_after=3)
    table.find([7, 7, 7])
    table.insert([7, 7, 7], on_missing="skip")
    done = table.insert([7, 8, 7, 7, 7], {"n": [1, 2, 4, 8, 16]}, on_conflict="add")
    assert done.rows.tolist() == [-1, -1, -1, 0, 0]
    assert done.inserted.tolist() == [False, False, False, True, False]
    assert table.find([7, 8])["n"].tolist() == [24, -1]
    assert (len(table), table.stats().candidates) == (1, 1)
    assert table.erase([8]).erased.tolist() == [False]
    assert table.insert([8, 8, 9], return_columns="n")["n"].tolist() == [-1, -1, -1]
    assert table.insert([9], on_missing="admit").rows.tolist() == [1]
    assert table.stats().candidates == 1


def test_a_key_without_a_row_pools_as_its_default_and_takes_no_update(client, name):
    defaults = {"embedding": hashery.Normal()}
    table = client.create_table(name, columns=VECTORS, defaults=defaults, admit_after=2)
    start = table.find([1, 2])["embedding"]
    assert_array_equal(table.pool([1, 2, 2], insert=True).values, start[[0, 1, 1]])
    table.update([1, 2], np.ones((2, 2), np.float32), hashery.SGD(lr=1))
    assert_array_equal(table.find([1, 2])["embedding"], start - np.float32([[0], [1]]))


def test_a_hot_key_outlasts_a_batch_of_new_ones_but_not_for_ever(client, name):
    table = client.create_table(name, max_rows=4, when_full="evict", evict_by="frequency")
    table.insert([0] * 30)
    has_row = []
    for first in range(1, 300, 3):
        table.insert([first, first + 1, first + 2][: 2 + first % 2])
        has_row.append(bool(table.find([0]).rows[0] >= 0))
    # Its count of 30 halves five times, once for each 40 keys.
    assert all(has_row[:40])
    assert not any(has_row[70:])


def test_real_ids_get_rows_by_their_exact_counts(client, name, samples):
    ids = np.fromfile(samples / "ids" / "criteo_keys.u64", "<u8")
    table = client.create_table(name, key="uint64", admit_after=3, durability="none")
    rows = np.concatenate([table.insert(part).rows for part in np.array_split(ids, 7)])
    counts, expected = collections.Counter(), {}
    for key, row in zip(ids.tolist(), rows.tolist(), strict=True):
        counts[key] += 1
        assert row == (expected.setdefault(key, len(expected)) if counts[key] >= 3 else -1)
    assert table.stats().candidates == len(counts) - len(expected)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"admit_after": 0}, "admit_after: got 0, expected 1 to 65535"),
        ({"admit_after": 2.5}, "admit_after"),
        ({"max_candidates": 5}, "needs an admit_after above 1"),
        ({"admit_after": 2, "max_candidates": 10**9}, "max_candidates: got 1000000000"),
        ({"evict_by": "frequency", "max_rows": 5}, "needs when_full to be evict"),
        ({"evict_by": "lfu"}, "recency.*frequency"),
    ],
)
def test_a_bad_option_is_named(cpu_client, name, options, cause):
    with pytest.raises(hashery.InvalidArgumentError, match=cause):
        cpu_client.create_table(name, **options)


def test_counts_that_outgrow_the_memory_limit_are_refused_whole(client, name):
    table = client.create_table(name, admit_after=2, memory_limit="1MiB")
    with pytest.raises(hashery.ResourceExhaustedError, match=r"max_candidates.*memory limit"):
        table.insert(np.arange(100_000))
    assert table.insert([5]).rows.tolist() == [-1]


def test_shards_count_their_own_keys_and_like_takes_the_options(cluster, name):
    options = COUNTING | {"max_candidates": 100}
    table = cluster.client.create_table(name, columns=VECTORS, **options)
    assert (table.insert(np.arange(20)).rows == -1).all()
    table.pool(np.r_[0:10, 30, 30], [0, 12], insert=True)
    assert np.flatnonzero(table.find(np.arange(40)).rows >= 0).tolist() == [*range(10), 30]
    assert table.stats().candidates == 10
    twin = cluster.client.create_table(f"{name}.twin", like=table)
    assert {option: getattr(twin.describe(), option) for option in options} == options
    assert twin.stats().candidates == 0
    for option, other in [("admit_after", 3), ("max_candidates", 99), ("evict_by", "recency")]:
        with pytest.raises(hashery.AlreadyExistsError, match=option):
            cluster.client.create_table(name, like=table, exist_ok=True, **{option: other})


def test_like_can_turn_admission_and_eviction_off(cpu_client, cli, name):
    table = cpu_client.create_table(name, max_candidates=100, **COUNTING)
    cpu_client.create_table(f"{name}.a", like=table, admit_after=1, when_full="refuse")
    off = ["--admit-after", 1, "--when-full", "refuse"]
    cli.run("table", "create", f"{name}.b", "--like", name, *off)
    for ending in "ab":
        info = cpu_client.describe(f"{name}.{ending}")
        assert (info.evict_by, info.max_candidates, info.max_rows) == ("recency", None, 30)


def test_the_command_line_shares_max_candidates_among_shards(bin_dir, cluster, name, tmp_path):
    cli = Cli(bin_dir, ",".join(cluster.addresses), tmp_path)
    made = cli.json("table", "create", name, "--admit-after", 4, "--max-candidates", 100)
    assert (made["admit_after"], made["max_candidates"]) == (4, 100)
    assert [x.describe(name).max_candidates for x in cluster.alone] == [34, 33, 33]


def test_a_frozen_table_with_host_columns_counts_nothing(deployment):
    table = deployment.client.create_table(
        "t", columns=VECTORS, host_columns=["embedding"], **COUNTING
    )
    table.pool([1, 2, 2], insert=True)
    table.freeze()
    with pytest.raises(hashery.FailedPreconditionError, match="frozen"):
        table.pool([1, 3], insert=True)
    deployment.restart()
    table.thaw()
    assert table.insert([1, 3]).rows.tolist() == [1, -1]


def test_a_published_copy_has_just_the_admitted_keys(cpu_client, name):
    table = cpu_client.create_table(name, columns=VECTORS, track_changes=True, **COUNTING)
    copy = cpu_client.create_table(f"{name}.copy", columns=VECTORS, admit_after=5)
    for ids in batches(1, 12):
        table.pool(ids, insert=True)
        hashery.publish(table, cpu_client, name=copy.name)
        assert_array_equal(copy.find(range(500)).rows >= 0, table.find(range(500)).rows >= 0)
    assert table.describe().evicted > 0


def test_the_counts_go_on_after_a_promotion(bin_dir, server, cpu_client, name):
    options = COUNTING | {"columns": VECTORS, "max_candidates": 60}
    unbroken = cpu_client.create_table(name, **options)
    with ServerGroup(bin_dir) as group:
        table = group.primary.client.create_table(name, **options)
        for step, ids in enumerate(batches(2, 45)):
            if step == 10:
                follower = group.follow(device=server.device)
                await_same(follower, group.primary)
            if step == 25:
                await_same(follower, group.primary)
                group.primary.stop()
                follower.client.promote(force=True)
                table = follower.client.table(name)
            for each in (table, unbroken):
                each.pool(ids[:20], insert=True)
            assert_array_equal(table.insert(ids[20:]).rows, unbroken.insert(ids[20:]).rows)
    assert unbroken.describe().evicted > 20


def test_the_command_line_sets_the_options_and_an_import_loses_no_key(cli, name, tmp_path):
    limits = ["--max-rows", 9, "--when-full", "evict", "--evict-by", "frequency"]
    cli.run("table", "create", name, *limits, "--admit-after", 2, "--max-candidates", 50)
    (tmp_path / "ids.csv").write_text("key\n1\n2\n2\n3\n3\n")
    assert cli.json("table", "insert", name, "ids.csv")["skipped"] == 3
    assert cli.json("table", "stats", name)["candidates"] == 1
    cli.run("table", "export", name, "-o", "all.npz")
    for new, flags in [(f"{name}.a", []), (f"{name}.b", ["--renumber"])]:
        assert cli.json("table", "import", new, "all.npz", *flags)["inserted"] == 2
        info = cli.json("describe", new)
        assert info | {"evict_by": "frequency", "admit_after": 2, "max_candidates": 50} == info
    assert cli.json("table", "import", name, "ids.csv")["inserted"] == 1
    assert cli.json("table", "stats", name)["candidates"] == 0
    (tmp_path / "new.csv").write_text("key\n4\n4\n")
    said = cli.run("table", "insert", name, "new.csv").stdout
    assert "inserted 1 of 2 keys and skipped 1 not yet admitted" in said
