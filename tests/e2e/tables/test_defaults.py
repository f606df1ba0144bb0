"""What a column holds for a key that was given no value."""

import math

import numpy as np
import pytest
from dtypes import ALL_DTYPES, FLOAT_DTYPES, bits
from numpy.testing import assert_array_equal
from server_process import ServerProcess

import hashery

RANDOM = [hashery.Uniform(-0.5, 2, seed=3), hashery.Normal(1, 0.25, seed=2**64 - 1)]
each_distribution = pytest.mark.parametrize("default", RANDOM, ids=["uniform", "normal"])
KEYS = np.arange(-1000, 1000)


def create(client, name, default, dtype="float32", column="v", **options):
    columns = {column: (dtype, 25)}
    return client.create_table(name, columns=columns, defaults={column: default}, **options)


def share_below(default, values):
    if isinstance(default, hashery.Uniform):
        return (values - default.low) / (default.high - default.low)
    deviations = (values - default.mean) / default.stddev
    return np.array([math.erfc(-each / math.sqrt(2)) / 2 for each in deviations.tolist()])


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_a_constant_fills_misses_and_new_rows(client, name, dtype):
    constant = True if dtype == "bool" else -1.5 if dtype in FLOAT_DTYPES else np.iinfo(dtype).max
    table = create(client, name, constant, dtype)
    table.insert([1, 2], {"v": np.zeros((2, 25))})
    table.erase([2])
    table.insert([3, 4])
    assert table.find([1, 2, 3, 4])["v"].tolist() == [[0] * 25] + [[constant] * 25] * 3
    assert table.describe().defaults == {"v": constant}


@each_distribution
@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_a_key_has_one_random_default_before_during_and_after_its_stay(
    client, name, default, dtype
):
    table = create(client, name, default, dtype)
    missed = bits(table.find(KEYS)["v"])
    assert len(np.unique(missed, axis=0)) == len(KEYS)
    assert_array_equal(bits(table.insert(KEYS[::-1], return_columns="v")["v"]), missed[::-1])
    assert_array_equal(bits(table.find(KEYS)["v"]), missed)
    table.erase(KEYS[::2])
    assert_array_equal(bits(table.find(KEYS)["v"]), missed)
    assert table.describe().defaults == {"v": default}


def test_random_defaults_are_the_same_in_any_table_on_any_server(client, name, bin_dir):
    types = {f"{dtype}.{kind}": (dtype, 7) for dtype in FLOAT_DTYPES for kind in (0, 1)}
    defaults = {column: RANDOM[int(column[-1])] for column in types}
    here = client.create_table(name, columns=types, defaults=defaults).find(KEYS)
    reordered = dict(reversed(types.items()))
    with ServerProcess(bin_dir, device="cpu") as server, hashery.connect(server.address) as other:
        there = other.create_table("t", columns=reordered, defaults=defaults, index="slab")
        got = there.find(KEYS)
    for column in types:
        assert_array_equal(bits(got[column]), bits(here[column]))


@each_distribution
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_random_defaults_follow_their_distribution(client, name, default, dtype):
    values = np.sort(create(client, name, default, dtype).find(KEYS)["v"], axis=None)
    shares = share_below(default, values.astype(np.float64))
    assert 0 <= shares[0] < 1e-3
    assert 1 - 1e-3 < shares[-1] <= 1
    # Kolmogorov's bound, which a true sample passes 99,999 times in 100,000.
    assert np.abs(shares - np.linspace(0, 1, len(values))).max() < 2.5 / math.sqrt(len(values))


@pytest.mark.parametrize("kind", [hashery.Uniform, hashery.Normal])
def test_keys_elements_seeds_and_column_names_give_unrelated_numbers(client, name, kind):
    base = create(client, name, kind()).find(KEYS)["v"]
    pairs = {
        "next key": (base[1:], base[:-1]),
        "next element": (base[:, 1:], base[:, :-1]),
        "next key, element before": (base[1:, :-1], base[:-1, 1:]),
        "seed": (base, create(client, f"{name}.seed", kind(seed=1)).find(KEYS)["v"]),
        "name": (base, create(client, f"{name}.name", kind(), column="w").find(KEYS)["w"]),
    }
    for change, (left, right) in pairs.items():
        assert abs(np.corrcoef(left.ravel(), right.ravel())[0, 1]) < 5 / left.size**0.5, change


def test_every_byte_of_a_long_key_seeds_its_default(client, name):
    table = create(client, name, hashery.Uniform(), key=("uint8", 61))
    assert len(np.unique(table.find(np.eye(62, 61, dtype=np.uint8))["v"], axis=0)) == 62


def test_a_gradient_is_added_to_the_random_default_of_a_key_that_was_looked_up(client, name):
    table = create(client, name, hashery.Normal(0, 0.01))
    start = table.insert([7], return_columns="v")["v"]
    gradient = np.full((2, 25), 0.125, np.float32)
    table.insert([7, 8], {"v": gradient}, on_conflict="add", on_missing="skip")
    got = table.find([7, 8])
    assert got.found.tolist() == [True, False]
    assert_array_equal(got["v"][:1], start + gradient[:1])
