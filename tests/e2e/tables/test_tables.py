"""Tables, through the Python client, on both devices."""

import numpy as np
import pytest
from dtypes import INTEGER_DTYPES
from numpy.testing import assert_array_equal

import hashery


def rows_by_first_appearance(keys):
    rows = {}
    return [rows.setdefault(key, len(rows)) for key in keys.tolist()]


def test_real_click_ids_are_numbered_by_first_appearance(client, name, samples):
    keys = np.fromfile(samples / "ids" / "criteo_keys.u64", "<u8")
    table = client.create_table(name, key="uint64")
    done = table.insert(keys)
    assert len(keys) == 45_836
    assert len(table) == done.inserted.sum() == 13_079
    assert_array_equal(done.rows, rows_by_first_appearance(keys))
    assert_array_equal(done.rows[done.inserted], np.arange(13_079))
    assert_array_equal(table.find(keys).rows, done.rows)


def test_no_key_is_reserved(client, name):
    keys = [0, 2**63, 2**64 - 2, 2**64 - 1, *range(1, 1001)]
    table = client.create_table(name, key="uint64")
    table.insert(keys)
    assert len(table) == 1004
    assert_array_equal(table.find(keys).rows, np.arange(1004))


def test_a_table_with_room_for_one_key_misses_and_then_grows(client, name):
    table = client.create_table(name, capacity=1)
    table.insert([7])
    assert table.find([8]).found.tolist() == [False]
    table.insert(range(1000, 2000))
    assert_array_equal(table.find([7, *range(1000, 2000)]).rows, np.arange(1001))


def test_an_insert_past_max_rows_changes_nothing(client, name):
    table = client.create_table(name, max_rows=4)
    with pytest.raises(hashery.ResourceExhaustedError, match="max_rows"):
        table.insert([1, 2, 3, 4, 5])
    assert len(table) == 0
    assert not table.find([1, 2, 3, 4, 5]).found.any()
    assert table.insert([5, 4, 5, 3, 2, 2]).rows.tolist() == [0, 1, 0, 2, 3, 3]


@pytest.mark.parametrize(("on_conflict", "value"), [("keep", 1), ("replace", 3)])
def test_duplicates_in_a_request_apply_in_order(client, name, on_conflict, value):
    table = client.create_table(name, columns={"value": "int32"})
    done = table.insert([5, 9, 5], {"value": [1, 2, 3]}, on_conflict=on_conflict)
    assert done.rows.tolist() == [0, 1, 0]
    assert done.inserted.tolist() == [True, True, False]
    assert table.find([5, 9])["value"].tolist() == [value, 2]


def test_ids_that_share_a_double_are_different_keys(client, name):
    table = client.create_table(name)
    table.insert([9007199254740993])
    assert table.find([9007199254740992, 9007199254740993]).rows.tolist() == [-1, 0]


def test_a_miss_has_no_row_and_zeros(client, name):
    table = client.create_table(name, columns={"embedding": ("float32", 2)})
    table.insert([1], {"embedding": [[0.5, -2]]})
    got = table.find([2, 1])
    assert got.rows.tolist() == [-1, 0]
    assert got.found.tolist() == [False, True]
    assert got["embedding"].tolist() == [[0, 0], [0.5, -2]]


def test_replace_leaves_the_columns_that_it_does_not_give(client, name):
    table = client.create_table(name, columns={"a": "int8", "b": "float64"})
    table.insert([1], {"a": [3], "b": [4.5]})
    table.insert([1, 2], {"a": [6, 7]}, on_conflict="replace")
    got = table.find([1, 2])
    assert (got["a"].tolist(), got["b"].tolist()) == ([6, 7], [4.5, 0])


def test_an_erased_row_is_reused_without_its_old_values(client, name):
    table = client.create_table(name, columns={"value": "int64"})
    table.insert([10, 20, 30], {"value": [1, 2, 3]})
    assert table.erase([10, 99, 10, 30]).erased.tolist() == [True, False, False, True]
    assert table.insert([40, 50, 60]).rows.tolist() == [2, 0, 3]
    assert table.find([10, 20, 40, 50])["value"].tolist() == [0, 2, 0, 0]


def test_vector_keys_differ_by_any_entry(client, name):
    table = client.create_table(name, key=("int32", 3))
    cells = [[0, 0, 0], [-1, -1, -1], [0, 0, 1], [0, 1, 0], [1, 0, 0], [-1, -1, -1]]
    assert table.insert(cells).rows.tolist() == [0, 1, 2, 3, 4, 1]


@pytest.mark.parametrize("dtype", INTEGER_DTYPES)
def test_the_extremes_of_an_integer_type_work_as_keys_and_values(client, name, dtype):
    extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    table = client.create_table(name, key=dtype, columns={"value": dtype})
    table.insert(extremes, {"value": extremes[::-1]})
    values = table.find(extremes)["value"]
    assert (values.dtype, values.tolist()) == (dtype, extremes[::-1])


def test_calls_with_no_keys_give_empty_results(client, name):
    table = client.create_table(name, key=("int32", 3), columns={"block": ("float32", (2, 4))})
    assert table.insert([], {"block": []}).rows.shape == (0,)
    assert table.find([])["block"].shape == (0, 2, 4)
    assert table.erase([]).erased.shape == (0,)


def test_a_cleared_table_counts_rows_from_zero(client, name):
    table = client.create_table(name)
    table.insert([1, 2, 3])
    table.erase([2])
    client.clear(name)
    assert len(table) == 0
    assert table.insert([3, 4]).rows.tolist() == [0, 1]
    table.clear()
    assert not table.find([3, 4]).found.any()


def test_a_deleted_table_is_gone_and_its_name_is_free(client, name):
    table = client.create_table(name)
    table.insert([1])
    client.delete(name)
    assert name not in [session.name for session in client.list()]
    with pytest.raises(hashery.NotFoundError, match=name):
        table.find([1])
    assert len(client.create_table(name, key="int32")) == 0


def test_exist_ok_opens_a_table_only_if_the_schema_is_the_same(client, name):
    client.create_table(name, columns={"a": "int32"}).insert([1])
    assert len(client.create_table(name, columns={"a": "int32"}, exist_ok=True)) == 1
    with pytest.raises(hashery.AlreadyExistsError, match=name):
        client.create_table(name, columns={"a": "int32"})
    with pytest.raises(hashery.AlreadyExistsError, match="int32"):
        client.create_table(name, columns={"a": "int64"}, exist_ok=True)


def test_describe_gives_the_definition_and_the_state(client, name):
    table = client.create_table(
        name, key=("int32", 2), columns={"hits": "int64"}, capacity=100, max_rows=500
    )
    table.insert([[1, 2], [3, 4], [1, 2]])
    info = client.describe(name)
    assert (info.name, info.kind, info.index) == (name, "table", "linear")
    assert (info.key, info.columns) == (("int32", (2,)), {"hits": ("int64", ())})
    assert (info.size, info.max_rows) == (2, 500)
    assert info.capacity >= 100
    assert info.memory_bytes >= 100 * 16
    assert (info.counters.requests, info.counters.launches, info.counters.elements) == (1, 1, 3)
    assert (info.durability, info.problem, info.voxel_size) == ("sync", None, None)
    assert info in client.list()


def test_sessions_are_listed_by_name(client, name):
    names = [f"{name}.b", f"{name}.c", f"{name}.a"]
    for each in names:
        client.create_table(each)
    assert [info.name for info in client.list() if info.name in names] == sorted(names)
    assert client.info().sessions == len(client.list())


def test_four_million_keys_fit_in_one_call(client, name):
    count = 4 * 2**20
    # An odd multiplier permutes the 64-bit integers, so these are distinct.
    keys = np.arange(count, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    values = np.arange(count, dtype=np.float32)
    table = client.create_table(name, key="uint64", columns={"value": "float32"})
    assert np.array_equal(table.insert(keys, {"value": values}).rows, np.arange(count))
    assert np.array_equal(table.find(keys[::-1])["value"], values[::-1])
    assert table.erase(keys).erased.all()
    client.delete(name)
