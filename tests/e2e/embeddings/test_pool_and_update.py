"""Lookups and updates give the model's bits, and bad ones change nothing."""

import time

import numpy as np
import pytest
from deployment import each_transport
from dtypes import bits, round_to
from models.embedding_model import RULES, Bags, EmbeddingModel, random_bags
from numpy.testing import assert_array_equal
from waiting import wait_until

import hashery

DTYPES = ["float32", "float16", "bfloat16"]
KINDS = ["sum", "mean padding", "weights padding", "flat", "flat weights padding"]
ONE = hashery.SGD(1)


def ones(client, name, keys=(1, 2), **options):
    columns, defaults = {"embedding": ("float32", 2)}, {"embedding": 1}
    table = client.create_table(name, columns=columns, defaults=defaults, **options)
    table.insert(keys)
    return table


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 6, 132])
def test_a_lookup_has_the_models_bits(client, name, random, dtype, width):
    model = EmbeddingModel(random.normal(size=(40, width)), dtype, default=0.25)
    table = model.create(client, name)
    for kind, wanted in zip(KINDS, [None, *DTYPES, None], strict=True):
        bags = random_bags(random, kind)
        got = table.pool(bags.keys, dtype=wanted, **bags.options).values
        assert_array_equal(bits(got), bits(model.pool(bags, dtype=wanted)), kind)
    model.assert_matches(table)


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
@pytest.mark.parametrize(("dtype", "width"), [*zip(DTYPES, [132, 6, 16], strict=True)])
def test_updates_have_the_models_bits(client, name, random, rule, dtype, width):
    model = EmbeddingModel(random.normal(size=(40, width)), dtype)
    table = model.create(client, name)
    for step, kind in enumerate(KINDS):
        bags, scale = random_bags(random, kind), [1, 1 / 3][step % 2]
        gradients = random.normal(size=(len(bags), width)).astype(["float32", "float16"][step % 2])
        done = table.update(bags.keys, gradients, rule, gradient_scale=scale, **bags.options)
        assert done.updated == model.update(bags, gradients, rule, scale)
        model.assert_matches(table)


@each_transport
def test_many_tables_in_one_call_are_as_one_call_each(client, name, random):
    shapes = zip([4, 7, 64, 16, 33], [*DTYPES, *DTYPES[:2]], strict=True)
    models = [EmbeddingModel(random.normal(size=(30, w)), dtype, 0.5) for w, dtype in shapes]
    tables = [model.create(client, f"{name}.{at}") for at, model in enumerate(models)]
    rules = [*RULES.values(), hashery.SGD(0.001)]
    for insert in (False, True):
        every = [random_bags(random, kind) for kind in KINDS]
        pairs = list(zip(tables, every, strict=True))
        pooled = client.pool_many([(x, y.keys, y.options | {"insert": insert}) for x, y in pairs])
        for got, model, bags in zip(pooled, models, every, strict=True):
            assert_array_equal(bits(got.values), bits(model.pool(bags, insert=insert)))
        steps = [(got.values, rule) for got, rule in zip(pooled, rules, strict=True)]
        updates = [(x, y.keys, *z, y.options) for (x, y), z in zip(pairs, steps, strict=True)]
        for at, done in enumerate(client.update_many(updates)):
            assert done.updated == models[at].update(every[at], *steps[at])
            models[at].assert_matches(tables[at])
    assert client.pool_many([]) == client.update_many([]) == []


def test_a_lookup_inserts_as_an_insert_of_its_keys_would(client, name):
    options = {
        "columns": {"embedding": ("float32", 5)},
        "defaults": {"embedding": hashery.Normal()},
    }
    table, twin = (client.create_table(f"{name}.{at}", **options) for at in range(2))
    keys = [9, 0, 4, 9, 2]
    before = table.pool(keys, [0, 2, 5], padding_key=0).values
    assert len(table) == 0
    assert_array_equal(table.pool(keys, [0, 2, 5], padding_key=0, insert=True).values, before)
    twin.insert([9, 4, 9, 2])
    assert table.find(keys).rows.tolist() == twin.find(keys).rows.tolist()
    assert_array_equal(table.pool(keys).values, twin.find(keys)["embedding"])


def test_calls_without_keys_or_bags(client, name):
    table = ones(client, name)
    assert table.pool([]).values.shape == table.pool([], [0], insert=True).values.shape == (0, 2)
    assert table.pool([], [0, 0, 0], mode="mean").values.tolist() == [[0, 0], [0, 0]]
    assert table.update([], [], ONE).updated == 0
    assert table.update([], [[1, 1]], ONE, row_splits=[0, 0]).updated == 0
    assert table.describe().steps == {"embedding": 2}


def test_keys_without_bags_may_have_any_leading_shape(client, name):
    table, keys = ones(client, name), np.array([[1, 2, 1], [1, 1, 5]])
    assert table.update(keys, np.ones((2, 3, 2)), ONE, weights=keys).updated == 2
    assert table.pool(keys).values[..., 0].tolist() == [[-3, -1, -3], [-3, -3, 1]]


@pytest.mark.parametrize(
    ("key", "keys"),
    [
        ("string", ["", "süß", "b"]),
        (("int32", 3), [[0, 0, 0], [0, 0, 1], [1, 0, 0]]),
        (("uint8", 2), [b"\0\0", b"ab", b"ba"]),
        ("uint64", [2**64 - 1, 0, 1]),
    ],
)
def test_keys_of_every_kind_pool_and_pad(client, name, key, keys):
    table = ones(client, name, keys[:0], key=key)
    options = {"row_splits": [0, 3], "padding_key": keys[0]}
    assert table.pool(keys, insert=True, **options).values.tolist() == [[2, 2]]
    assert table.update(keys, [[1, 3]], ONE, **options).updated == len(table) == 2
    assert table.find(keys)["embedding"].tolist() == [[1, 1], [0, -2], [0, -2]]


@pytest.mark.parametrize(("dtype", "step"), [("bfloat16", 2**-12), ("float16", 2**-15)])
def test_updates_too_small_for_16_bits_still_add_up(client, name, dtype, step):
    table = EmbeddingModel(np.full((50, 40), 1.5), dtype).create(client, name)
    assert round_to(dtype, np.array([1.5 - step])) == 1.5
    for _ in range(64):
        table.update(range(50), np.ones((50, 40)), hashery.SGD(step))
    moved = 1.5 - table.find(range(50))["embedding"].astype(np.float64).mean()
    assert moved == pytest.approx(64 * step, rel=0.1)


def test_the_smallest_float16s_round_as_the_model_does(client, name, random):
    model = EmbeddingModel(random.normal(size=(50, 8)) * 2**-16, "float16")
    table, bags = model.create(client, name), Bags(np.arange(50), {})
    gradients = random.normal(size=(50, 8)).astype(np.float32) * 2**-20
    assert table.update(bags.keys, gradients, ONE).updated == model.update(bags, gradients, ONE)
    model.assert_matches(table)


GOOD = {"keys": [1, 2, 9], "row_splits": [0, 1, 3]}
BAD_BAGS = {
    "splits that start late": ({"row_splits": [1, 1, 3]}, "row_splits"),
    "splits that end early": ({"row_splits": [0, 1, 2]}, "row_splits"),
    "splits that end late": ({"row_splits": [0, 1, 2**40]}, "row_splits"),
    "splits that fall": ({"row_splits": [0, 4, 3]}, "row_splits"),
    "a negative split": ({"row_splits": [0, -1, 3]}, "row_splits"),
    "no splits": ({"row_splits": []}, "row_splits"),
    "one number as splits": ({"row_splits": 3}, "row_splits"),
    "a matrix of splits": ({"row_splits": [[0, 1, 3]]}, "row_splits"),
    "fractions as splits": ({"row_splits": [0, 1.5, 3]}, "row_splits"),
    "bags of a matrix": ({"keys": [[1, 2, 9]]}, "flat list"),
    "too few weights": ({"weights": [1, 1]}, r"weights: got float32\[2\]"),
    "weights of a mean": ({"weights": [1, 1, 1], "mode": "mean"}, "weights"),
    "an unknown mode": ({"mode": "max"}, "one of sum, mean"),
    "an unknown column": ({"column": "other"}, 'unknown column "other"'),
    "a column of integers": ({"column": "count"}, "float32, float16 or bfloat16|gradients"),
    "two padding keys": ({"padding_key": [1, 2]}, "padding_key"),
}
BAD_UPDATES = {
    "too few gradients": ({"gradients": [[1, 1]]}, r"gradients: got float32\[1, 2\]"),
    "too wide gradients": ({"gradients": np.ones((2, 3))}, r"gradients: got float32\[2, 3\]"),
    "a NaN": ({"gradients": [[1, 1], [np.nan, 1]]}, "finite"),
    "an infinity": ({"gradients": np.float16([[np.inf, 1], [1, 1]])}, "finite"),
    "an infinite weight": ({"weights": [1, np.inf, 1]}, "finite"),
    "an infinite scale": ({"gradient_scale": np.inf}, "gradient_scale"),
    "a rate past float32": ({"rule": hashery.SGD(1e39)}, "lr"),
    "a rate as the rule": ({"rule": 0.1}, "hashery.SGD"),
}
BAD = BAD_BAGS | BAD_UPDATES


@pytest.fixture(params=["one_server", "shards"])
def any_client(request, client, cluster):
    return client if request.param == "one_server" else cluster.client


@pytest.mark.parametrize("case", BAD)
def test_a_bad_call_is_refused_and_changes_no_table(any_client, name, case):
    table, other = (ones(any_client, f"{name}.{at}", durability="none") for at in range(2))
    table.add_column("count", "int64")
    (bad, cause), rule = BAD[case], hashery.Adam(1)
    update = GOOD | {"gradients": np.ones((2, 2)), "rule": rule} | bad
    calls = [
        lambda: table.update(**update),
        lambda: any_client.update_many([(other, [1], [[1, 1]], rule), (table, update)]),
    ]
    if case in BAD_BAGS:
        calls.append(lambda: table.pool(insert=True, **GOOD | bad))
    for call in calls:
        with pytest.raises(hashery.InvalidArgumentError, match=cause):
            call()
    for each in (table, other):
        info = each.describe()
        assert (info.size, info.steps, info.state_columns) == (2, {}, {})
        assert each.find([1, 2])["embedding"].tolist() == [[1, 1]] * 2


def test_only_numbers_that_reach_a_key_need_be_finite(any_client, name):
    table, nan, one = ones(any_client, name), [np.nan] * 2, [1, 1]
    options = {"padding_key": 0, "weights": [1, np.nan]}
    assert table.update([1, 0], [one, nan], ONE, **options).updated == 1
    assert table.update([2, 0], [nan, one, nan], ONE, row_splits=[0, 0, 1, 2], **options).updated
    assert table.pool([1, 2]).values.tolist() == [[0, 0]] * 2


def test_an_update_whose_result_would_overflow_changes_no_table(client, name):
    table, other = ones(client, name), ones(client, f"{name}.other")
    updates = [(other, [1], [[1, 1]], ONE), (table, [1, 2, 2], [[3e38, 1]] * 3, ONE)]
    with pytest.raises(hashery.InvalidArgumentError, match="finite"):
        client.update_many(updates)
    assert table.pool([1, 2]).values.tolist() == other.pool([1, 2]).values.tolist() == [[1, 1]] * 2


@pytest.mark.parametrize(
    "make",
    [
        lambda: hashery.SGD(-1),
        lambda: hashery.SGD("0.1"),
        lambda: hashery.SGD(1, weight_decay=np.nan),
        lambda: hashery.Adagrad(np.inf),
        lambda: hashery.RowWiseAdagrad(1, 0),
        lambda: hashery.Adam(1, (0.9, 1)),
        lambda: hashery.Adam(1, 0.9),
    ],
)
def test_a_bad_rule_cannot_be_made(make):
    with pytest.raises(hashery.InvalidArgumentError, match=r"^(lr|weight_decay|eps|betas): got"):
        make()


def test_malformed_lists_of_calls_are_refused(cpu_client, cluster, name):
    table, far = ones(cpu_client, name), ones(cluster.client, name)
    for lookups in (5, [table], [(table,)], [(table, [1], {"mod": "sum"})], [(far, [1])]):
        with pytest.raises(hashery.InvalidArgumentError, match=r"^lookups: "):
            cpu_client.pool_many(lookups)
    with pytest.raises(hashery.InvalidArgumentError, match=name):
        cpu_client.update_many([(table, [1], [[1, 1]], ONE)] * 2)


def test_a_lookup_that_inserts_evicts_and_a_new_key_gets_fresh_state(client, name):
    table = ones(client, name, [1, 2, 3], max_rows=3, when_full="evict")
    table.update([1, 2, 3], np.ones((3, 2)), hashery.Adagrad(1, initial_accumulator_value=3))
    assert table.pool([1, 4, 3], [0, 3], insert=True).values.tolist() == [[2, 2]]
    got = table.find([1, 2, 4], columns="embedding.sum")
    assert got.found.tolist() == [True, False, True]
    assert got["embedding.sum"][::2, 0].tolist() == [4, 3]
    assert table.update([2], [[1, 1]], hashery.Adagrad(1)).updated == 0


def test_a_lookup_that_cannot_insert_all_its_keys_inserts_none(client, name):
    table = ones(client, name, max_rows=3)
    with pytest.raises(hashery.ResourceExhaustedError, match="max_rows"):
        table.pool([1, 8, 9], insert=True)
    assert len(table) == 2


def test_only_a_lookup_that_inserts_keeps_a_key_from_expiring(client, name):
    table = ones(client, name, ttl=1)
    table.update([1, 2], np.ones((2, 2)), ONE)

    def has_expired():
        time.sleep(0.02)
        table.pool([1], insert=True)
        return table.pool([2]).values.tolist() == [[1, 1]]

    wait_until(has_expired, "key 2 to expire")
    assert table.pool([1]).values.tolist() == [[0, 0]]
