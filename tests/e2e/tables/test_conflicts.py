"""Conflict rules give the bits that NumPy gives when it takes the elements one at a time."""

import numpy as np
import pytest
from deployment import each_transport
from dtypes import ALL_DTYPES, FLOAT_DTYPES, bits, random_values, round_to
from numpy.testing import assert_array_equal

pytestmark = each_transport

WIDTH = 13
UFUNCS = {"add": np.add, "min": np.minimum, "max": np.maximum}


def combine(rule, dtype, stored, given):
    with np.errstate(all="ignore"):
        result = UFUNCS[rule](stored, given)
    if dtype not in FLOAT_DTYPES:
        return result
    if rule != "add":
        # NumPy leaves open which zero is the lower.
        stored_wins = np.signbit(stored) == (rule == "min")
        result = np.where(stored == given, np.where(stored_wins, stored, given), result)
    return round_to(dtype, np.where(np.isnan(result), np.nan, result))


def hard_values(random, dtype, count):
    if dtype not in FLOAT_DTYPES:
        return random_values(random, dtype, (count, WIDTH))
    # Sums of mixed magnitudes depend on their order. The last lanes hold the special cases.
    values = random.normal(size=(count, WIDTH)) * 2.0 ** random.integers(-8, 8, (count, WIDTH))
    limits = np.finfo("float32" if dtype == "bfloat16" else dtype)
    values[:, -1] = random.choice([0.0, -0.0], count)
    values[:, -2] = random.uniform(-1, 1, count) * float(limits.tiny)
    values[:, -3] = random.uniform(-1, 1, count) * float(limits.max)
    values[:, -4] = random.choice([np.inf, -np.inf, 1], count)
    values[:, -5] = random.choice([np.nan, -np.nan, 1, 2, 3], count)
    values = round_to(dtype, values)
    values[:, -6] = random_values(random, dtype, count)
    return values


@pytest.mark.parametrize("dtype", ALL_DTYPES)
@pytest.mark.parametrize("rule", UFUNCS)
def test_a_reduction_equals_applying_the_elements_in_order(client, name, rule, dtype):
    random = np.random.default_rng(4)
    table = client.create_table(name, columns={"value": (dtype, WIDTH)})
    expected = {}
    for count in (700, 40, 700):
        keys, values = random.zipf(1.3, count), hard_values(random, dtype, count)
        table.insert(keys, {"value": values}, on_conflict=rule)
        for key, value in zip(keys.tolist(), values, strict=True):
            expected[key] = combine(rule, dtype, expected[key], value) if key in expected else value
    got = table.find(list(expected))["value"]
    assert_array_equal(bits(got), bits(np.stack(list(expected.values()))))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_hot_key_is_summed_in_order(client, name, dtype):
    values = np.random.default_rng(5).normal(size=100_000).astype(dtype)
    table = client.create_table(name, columns={"sum": dtype})
    table.insert(np.zeros(len(values), np.int64), {"sum": values}, on_conflict="add")
    assert table.find([0])["sum"][0] == np.add.accumulate(values)[-1]


@pytest.mark.parametrize(("rule", "value"), [("add", 4), ("min", 1), ("max", 3)])
def test_a_reduction_starts_from_the_first_value_and_leaves_other_columns(
    client, name, rule, value
):
    columns = {"value": "int32", "other": "int32"}
    table = client.create_table(name, columns=columns, defaults={"value": -50, "other": 7})
    done = table.insert([5, 9, 5], {"value": [1, 2, 3]}, on_conflict=rule)
    assert (done.rows.tolist(), done.inserted.tolist()) == ([0, 1, 0], [True, True, False])
    got = table.find([5, 9])
    assert (got["value"].tolist(), got["other"].tolist()) == ([value, 2], [7, 7])


@pytest.mark.parametrize(
    ("rule", "value"), [("keep", 10), ("replace", 4), ("add", 16), ("min", 2), ("max", 10)]
)
def test_skipping_updates_only_the_keys_that_are_present(client, name, rule, value):
    table = client.create_table(name, columns={"v": "float32"}, defaults={"v": -1}, max_rows=1)
    table.insert([5], {"v": [10]})
    done = table.insert(
        [6, 5, 6, 5], {"v": [1, 2, 3, 4]}, on_conflict=rule, on_missing="skip", return_columns="v"
    )
    assert done.rows.tolist() == [-1, 0, -1, 0]
    assert not done.inserted.any()
    assert done["v"].tolist() == [-1, value, -1, value]
    assert len(table) == 1


def test_an_insert_returns_columns_as_of_its_end(client, name):
    table = client.create_table(name, columns={"hits": "int64", "label": "int8", "unused": "bool"})
    table.insert([9], {"hits": [10], "label": [3]})
    done = table.insert(
        [5, 9, 5], {"hits": [1, 1, 1]}, on_conflict="add", return_columns=["label", "hits"]
    )
    assert list(done.columns) == ["label", "hits"]
    assert (done["hits"].tolist(), done["label"].tolist()) == ([2, 11, 2], [0, 3, 0])
    plain = table.insert([5])
    assert (plain.columns, plain.evicted) == ({}, None)
