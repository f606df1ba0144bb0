"""A sharded table takes the calls of a table on one server, and answers alike."""

import copy
import multiprocessing
import pickle
from pathlib import Path

import numpy as np
import pytest
import wire
from cluster import KEYS, SHARDS, Cluster, assert_has_counts, create_counts, keys_on, values_by_key
from contents import arrays_of
from deployment import each_transport
from dtypes import ALL_DTYPES, INTEGER_DTYPES, random_values
from numpy.testing import assert_array_equal
from server_process import PATIENCE_SECONDS
from tensor_libraries import LIBRARIES
from wire_grpc import on_cpu

import hashery
from hashery._shards.routing import positions_by_shard, shard_of_keys

VECTORS = Path(__file__).resolve().parents[2] / "golden" / "shard-routing.txt"


def assert_same_columns(got, expected):
    assert list(got.columns) == list(expected.columns)
    for column, values in expected.columns.items():
        assert (got[column].dtype, got[column].shape) == (values.dtype, values.shape)
        assert got[column].tobytes() == values.tobytes()


def test_the_routing_hash_gives_the_frozen_vectors():
    lines = [line.split() for line in VECTORS.read_text().splitlines() if line[0] != "#"]
    assert len(lines) > 100
    for key, shards, shard in lines:
        keys = np.frombuffer(bytes.fromhex(key) * 2, np.uint8).reshape(2, -1)
        assert shard_of_keys(keys, int(shards)).tolist() == [int(shard)] * 2, key


@pytest.mark.parametrize("shards", [1, 5, 16, 17, 1024])
def test_each_shard_gets_its_elements_in_order(shards):
    chosen = np.random.default_rng(shards).integers(shards // 3, shards, 2000)
    positions = positions_by_shard(chosen)
    assert [*positions] == np.unique(chosen).tolist()
    assert all((chosen[own] == shard).all() for shard, own in positions.items())
    assert_array_equal(np.concatenate([*positions.values()]), chosen.argsort(kind="stable"))


def test_a_call_that_threads_divide_and_join_keeps_its_order(cluster, name, monkeypatch):
    monkeypatch.setattr("hashery._threads.usable_cores", lambda: 16)
    monkeypatch.setattr("hashery._threads._PIECE_BYTES", 64)
    monkeypatch.setattr("hashery._shards.routing._HASHED_TOGETHER", 100)
    table = cluster.client.create_table(name, columns={"pair": ("int64", 2)}, durability="none")
    keys = np.arange(1001)[::-1]
    rows = table.insert(keys[:900], {"pair": np.stack([keys, -keys]).T[:900]}).rows
    got = table.find(keys)
    assert got["pair"].tolist() == [[x, -x] for x in keys[:900]] + [[0, 0]] * 101
    assert got.rows.tolist() == [*rows, *[-1] * 101]
    assert (rows % SHARDS).tolist() == [shard_of_keys(x, SHARDS)[0] for x in keys[:900, None]]


@each_transport
def test_random_calls_answer_as_on_one_server(cluster, cpu_client, name, transport):
    random = np.random.default_rng(1)
    options = {"columns": {dtype: (dtype, 2) for dtype in ALL_DTYPES}, "durability": "none"}
    options["defaults"] = {"float32": hashery.Normal(seed=3), "int8": 7}
    table = cluster.connect(transport=transport).create_table(name, **options)
    twin = cpu_client.create_table(name, **options)
    rows = {}
    for step, count in enumerate([0, 1, 2, 9000, *random.integers(1, 300, 20)]):
        keys = random.integers(-200, 200, count)
        given = {
            dtype: random_values(random, dtype, (count, 2)) for dtype in ALL_DTYPES[step % 3 :]
        }
        rules = {"on_conflict": ("keep", "replace", "add", "min", "max")[step % 5]}
        rules["on_missing"] = "skip" if step % 7 == 6 else "insert"
        done, expected = (
            t.insert(keys, given, return_columns=ALL_DTYPES[::-2], **rules) for t in (table, twin)
        )
        assert_array_equal(done.inserted, expected.inserted)
        assert_array_equal(done.rows < 0, expected.rows < 0)
        assert_same_columns(done, expected)
        for key, row in zip(keys.tolist(), done.rows.tolist(), strict=True):
            assert row == -1 or rows.setdefault(key, row) == row

        keys = random.integers(-200, 200, count)
        got = table.find(keys)
        assert got.rows.tolist() == [rows.get(key, -1) for key in keys.tolist()]
        assert_array_equal(got.found, twin.find(keys).found)
        assert_same_columns(got, twin.find(keys))
        assert_array_equal(table.erase(keys[:150]).erased, twin.erase(keys[:150]).erased)
        rows = {key: row for key, row in rows.items() if key not in keys[:150]}
    assert values_by_key(table) == values_by_key(twin)


@on_cpu
@pytest.mark.parametrize(
    "key", [*INTEGER_DTYPES, ("int32", 3), ("int64", 8), ("uint8", 13)], ids=str
)
def test_a_key_is_routed_by_its_bytes_in_the_tables_dtype(cluster, name, key):
    table = cluster.client.create_table(name, key=key, durability="none")
    dtype, shape = table.key
    keys = random_values(np.random.default_rng(2), dtype, (50, *shape))
    expected = shard_of_keys(keys.view(np.uint8).reshape(50, -1), SHARDS)
    rows = table.insert(keys.tolist()).rows
    assert_array_equal(rows % SHARDS, expected)
    assert_array_equal(table.shard_of(keys), expected)
    swapped = np.asfortranarray(keys.astype(keys.dtype.newbyteorder(">")))
    assert_array_equal(table.find(swapped[::-1]).rows, rows[::-1])


def test_a_row_is_the_servers_own_times_the_shards_plus_the_shard(cluster, name):
    table = create_counts(cluster.client, name)
    for shard, address in enumerate(cluster.addresses):
        keys, place = keys_on(table, shard), {"index": shard, "count": SHARDS}
        local = wire.call(address, "Find", name=name, keys=wire.tensor(keys), shard=place).rows
        assert wire.array(local).tolist() == list(range(len(keys)))
        assert table.find(keys).rows.tolist() == list(range(shard, len(keys) * SHARDS, SHARDS))
    rows = table.find([9, 5]).rows.tolist()
    batch = table.read_rows([rows[0], -1, 10**6, rows[1], -(2**63), rows[0]])
    assert batch.rows.tolist() == [rows[0], -1, -1, rows[1], -1, rows[0]]
    assert batch.keys.tolist() == batch["n"].tolist() == [9, 0, 0, 5, 0, 9]
    assert batch.found.tolist() == [True, False, False, True, False, True]


def test_a_scan_goes_shard_after_shard_and_imports_with_its_rows(cluster, name):
    table = create_counts(cluster.client, name)
    table.erase(KEYS[::2].tolist() + KEYS[250:].tolist())
    scanned = arrays_of(table, page_rows=16)
    assert scanned["rows"].tolist() == sorted(scanned["rows"], key=lambda row: (row % SHARDS, row))
    assert sorted(scanned["keys"]) == KEYS[1:250:2].tolist()

    other = cluster.client.create_table(f"{name}.copy", columns=table.columns)
    other.import_rows(scanned["rows"], scanned["keys"], {"n": scanned["n"]})
    np.testing.assert_equal(arrays_of(other), scanned)
    other.import_rows([], [], end_row=1000)
    info = other.describe()
    assert (info.end_row, [x.end_row for x in info.shards.values()]) == (1000, [334, 333, 333])


def test_each_shard_evicts_at_its_own_share_of_the_limit(cluster, name):
    table = cluster.client.create_table(name, columns={"n": "int64"}, max_rows=7, when_full="evict")
    keys = [keys_on(table, shard) for shard in range(SHARDS)]
    first = [keys[2][0], keys[2][1], keys[0][0], keys[0][1], keys[0][2]]
    assert len(table.insert(first, {"n": first}, return_evicted=True).evicted) == 0
    evicted = table.insert([keys[2][2], keys[1][0], keys[0][3]], return_evicted=True).evicted
    assert evicted.keys.tolist() == evicted["n"].tolist() == [keys[0][0], keys[2][0]]
    assert (evicted.rows.tolist(), evicted.found.tolist()) == ([0, 2], [True, True])
    assert (len(table), table.describe().evicted) == (6, 2)


def test_find_many_answers_each_lookup_in_order(cluster, name):
    counts = create_counts(cluster.client, name)
    names = cluster.client.create_table(f"{name}.bytes", key=("uint8", 2))
    row = names.insert([b"ab"]).rows[0]
    lookups = [(counts, KEYS[::-1]), (names, [b"xy", b"ab"]), (counts, []), (counts, [7, -1], [])]
    backwards, by_name, none, rows = cluster.client.find_many(lookups)
    assert backwards["n"].tolist() == KEYS[::-1].tolist()
    assert (by_name.rows.tolist(), none["n"].tolist()) == ([-1, row], [])
    assert (rows.found.tolist(), rows.columns) == ([True, False], {})
    assert cluster.client.find_many([]) == []


BAD_WRITES = {
    "too_few_values": ({"n": KEYS[1:]}, {}, r'column "n": got int64\[299\], expected int64\[300\]'),
    "one_value": ({"n": 1}, {}, r'column "n": got int64, expected int64\[300\]'),
    "wrong_shape": ({"n": np.c_[KEYS]}, {}, r"got int64\[300, 1\], expected int64\[300\]"),
    "bool_byte": ({"b": np.uint8(2 * (KEYS == 9)).view(bool)}, {}, "bool whose byte is 2"),
    "unknown_column": ({"m": KEYS}, {}, 'unknown column "m"'),
    "unknown_returned": ({}, {"return_columns": "m"}, '^unknown column "m"'),
}


@on_cpu
@pytest.mark.parametrize(("columns", "options", "cause"), BAD_WRITES.values(), ids=BAD_WRITES)
def test_a_bad_insert_reaches_no_shard(cluster, name, columns, options, cause):
    table = cluster.client.create_table(name, columns={"n": "int64", "b": "bool"})
    with pytest.raises(hashery.InvalidArgumentError, match=cause):
        table.insert(KEYS, columns, **options)
    assert table.describe().counters.requests == 0


@on_cpu
def test_rows_that_do_not_suit_their_keys_are_not_imported(cluster, name):
    table = cluster.client.create_table(name)
    keys = [keys_on(table, 0)[0], *keys_on(table, 1)[:2]]
    for rows, cause in {
        (0, 1, 5): "got 5 for a key of shard 1 of 3.* insert these keys",
        (0, 4, 1): "got 1 after 4, expected those of shard 1 to rise",
        (0, -2, 1): "got -2, expected at least 0",
        (0, 1, 5637144577): "got 5637144577, expected at most 5637144575",
    }.items():
        with pytest.raises(hashery.InvalidArgumentError, match=cause):
            table.import_rows(rows, keys)
    with pytest.raises(hashery.InvalidArgumentError, match=r"^end_row: .* 0 to 5637144576"):
        table.import_rows([0, 1, 4], keys, end_row=5637144577)
    with pytest.raises(hashery.InvalidArgumentError, match=r"keys: got int64, expected int64\[1\]"):
        table.find(5)
    assert table.describe().end_row == 0


@each_transport
def test_the_size_limit_is_for_each_shards_part(bin_dir, name, transport):
    with Cluster(bin_dir, "cpu", "--max-message-size", "64KiB") as cluster:
        client = cluster.connect(transport=transport)
        table = client.create_table(name, columns={"n": "int64"}, durability="none")
        keys = np.arange(30_000)
        lopsided = np.r_[KEYS, keys[table.shard_of(keys) == 2]]
        with cluster.blamed(hashery.ResourceExhaustedError, 2, "pass allow_split=True"):
            table.insert(lopsided, {"n": lopsided})
        assert len(table) == 0
        assert table.insert(keys[:9000], {"n": keys[:9000]}).inserted.all()
        rows = table.insert(keys, {"n": keys}, allow_split=True).rows
        assert_array_equal(table.read_rows(rows)["n"], keys)
        (got,) = client.find_many([(table, keys)])
        assert_array_equal(got.rows, rows)


@pytest.mark.parametrize("library", LIBRARIES)
def test_tensors_are_answered_in_kind(cluster, name, library):
    library = LIBRARIES[library]()
    table = cluster.client.create_table(name, key="int32", columns={"v": ("bfloat16", 2)})
    expected = np.c_[KEYS % 100, -(KEYS % 7)]
    keys = library.make(KEYS, "int32")
    rows = table.insert(keys, {"v": library.make(expected, "float32")}).rows
    assert_array_equal(library.read(rows)[0] % SHARDS, library.read(table.shard_of(keys))[0])
    with cluster.client.pipeline() as pipeline:
        later = pipeline.submit(table.find, keys)
    for got in (table.find(keys), later.result(), *cluster.client.find_many([(table, keys)])):
        values, dtype = library.read(got["v"])
        assert dtype == ("bfloat16" if library.has_bfloat16 else "float32")
        assert_array_equal(values, expected)
        assert library.read(got.found)[0].all()


def test_an_embedding_trains_as_on_one_server(cluster, cpu_client, name, torch_device):
    import torch

    from hashery.torch import Embedding

    pair = [Embedding.create(client, name, 4, lr=0.25) for client in (cluster.client, cpu_client)]
    start = pair[0].table.find(KEYS)["embedding"]
    for step in range(3):
        ids = torch.arange(step, 200).reshape(1, -1).to(torch_device)
        for embedding in pair:
            embedding(ids).square().sum().backward()
    assert values_by_key(pair[0].table) == values_by_key(pair[1].table)
    assert_array_equal(pair[0].table.find([5])["embedding"][0], start[5] / 8)


@on_cpu
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:os.fork")
def test_a_table_works_after_a_pickle_and_after_a_fork(cluster, name):
    table = create_counts(cluster.client, name)
    for other in (pickle.loads(pickle.dumps(table)), copy.deepcopy(table), table.with_timeout(60)):
        assert_has_counts(other)
    child = multiprocessing.get_context("fork").Process(
        target=table.erase, args=(KEYS,), daemon=True
    )
    child.start()
    child.join(PATIENCE_SECONDS)
    assert (child.exitcode, len(table)) == (0, 0)
