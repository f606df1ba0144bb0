"""Lookups and updates in parts, on shards, in pipelines, and sent twice."""

import functools

import numpy as np
import pytest
from deployment import each_transport
from dtypes import bits
from models.embedding_model import RULES, EmbeddingModel, random_bags
from numpy.testing import assert_array_equal
from server_process import ServerProcess

import hashery
from hashery._protocol import message_class

KINDS = ["sum", "mean padding", "weights padding", "flat weights padding"]
COLUMNS = {"embedding": ("float32", 1)}
ONE = hashery.SGD(1)


@pytest.fixture(scope="module")
def small_server(bin_dir):
    with ServerProcess(bin_dir, "--max-message-size", "8KiB") as process:
        yield process


@pytest.fixture
def small_client(small_server, transport):
    with hashery.connect(small_server.address, transport=transport, timeout=60) as client:
        yield client


@each_transport
@pytest.mark.parametrize("kind", KINDS)
def test_a_large_lookup_goes_in_parts_of_whole_bags(small_client, name, random, kind):
    model = EmbeddingModel(random.normal(size=(30, 8)), default=2)
    table, bags = model.create(small_client, name), random_bags(random, kind, bags=200)
    expected = bits(model.pool(bags))
    assert_array_equal(bits(table.pool(bags.keys, **bags.options).values), expected)
    large, small = small_client.pool_many([(table, bags.keys, bags.options), (table, [40])])
    assert_array_equal(bits(large.values), expected)
    assert small.values.tolist() == [[2] * 8]

    with pytest.raises(hashery.ResourceExhaustedError, match="allow_split=True"):
        table.pool(bags.keys, insert=True, **bags.options)
    with pytest.raises(hashery.ResourceExhaustedError, match="allow_split=True"):
        small_client.pool_many(
            [(table, [40], {"insert": True}), (table, bags.keys, {"insert": True})]
        )
    model.assert_matches(table)
    got = table.pool(bags.keys, insert=True, allow_split=True, **bags.options)
    assert_array_equal(bits(got.values), bits(model.pool(bags, insert=True)))
    model.assert_matches(table)


def test_a_large_lookup_with_bad_splits_inserts_nothing(small_client, name):
    table = small_client.create_table(name, columns=COLUMNS)
    splits = np.r_[0:4000:10, 3980, 4000]
    with pytest.raises(hashery.InvalidArgumentError, match="row_splits: got 3980 after 3990"):
        table.pool(np.arange(4000), splits, insert=True, allow_split=True)
    assert len(table) == 0


def test_a_large_update_is_refused_and_never_split(small_client, name):
    tables = [small_client.create_table(f"{name}.{at}", columns=COLUMNS) for at in range(2)]
    keys = np.ones(500, np.int64)
    with pytest.raises(hashery.ResourceExhaustedError, match=r"fewer elements in a call$"):
        small_client.update_many([(table, keys, np.ones((500, 1)), ONE) for table in tables])
    with pytest.raises(hashery.ResourceExhaustedError, match=r"fewer elements in a call$"):
        tables[0].update(np.tile(keys, 2), np.ones((1000, 1)), ONE)
    assert [table.describe().steps for table in tables] == [{}, {}]


@pytest.mark.parametrize(
    ("rule", "dtype"), [*zip(RULES, ["bfloat16", "float16", "float32", "float32"], strict=True)]
)
def test_shards_update_as_one_server_and_add_bags_in_their_order(
    cluster, name, random, rule, dtype
):
    client, rule = cluster.client, RULES[rule]
    model = EmbeddingModel(random.normal(size=(30, 6)), dtype, default=0.5)
    table = model.create(client, name)
    shard_of = table.shard_of(range(50)).__getitem__
    # A step with few keys leaves some shards without any, and they must count it all the same.
    for step, kind in enumerate([*KINDS, *KINDS]):
        size = {"bags": 2, "distinct": 1} if step % 3 == 1 else {}
        bags, insert = random_bags(random, kind, **size), step >= 2
        lookup = (table, bags.keys, bags.options | {"insert": insert})
        update = functools.partial(table.update, bags.keys, rule=rule, **bags.options)
        if step < len(KINDS):
            got = table.pool(lookup[1], **lookup[2]).values
            done = update(got)
        else:
            got = client.pool_many([lookup])[0].values
            (done,) = client.update_many([(table, bags.keys, got, rule, bags.options)])
        assert_array_equal(bits(got), bits(model.pool(bags, insert=insert, shard_of=shard_of)))
        assert done.updated == model.update(bags, got, rule)
        model.assert_matches(table)
        assert {x.steps["embedding"] for x in table.describe().shards.values()} == {step + 1}
    assert table.pool([], [0, 0], mode="mean").values.tolist() == [[0] * 6]


def test_a_sharded_handle_trains_the_table_that_replaced_its_own(cluster, name):
    client = cluster.client
    table = client.create_table(name, columns=COLUMNS)
    new = cluster.connect().create_table(f"{name}.new", columns=COLUMNS)
    new.insert(range(20))
    new.rename(name, replace=True)
    assert client.update_many([(table, range(20), np.ones((20, 1)), ONE)])[0].updated == 20
    assert table.pool(range(20), [0, 20]).values.tolist() == [[-20]]


@pytest.mark.parametrize("is_sharded", [False, True])
def test_a_pipeline_runs_lookups_and_updates_in_order(client, cluster, name, is_sharded):
    client = cluster.client if is_sharded else client
    tables = [client.create_table(f"{name}.{at}", columns=COLUMNS) for at in range(2)]
    keys, options = np.arange(10), {"row_splits": [0, 10]}
    lookups = [(table, keys, options | {"insert": True}) for table in (*tables, tables[0])]
    with client.pipeline() as pipeline:
        seen = []
        for _ in range(5):
            seen.append(pipeline.submit(client.pool_many, lookups))
            pipeline.submit(client.update_many, [(x, keys, [[1]], ONE, options) for x in tables])
            pipeline.submit(tables[0].update, keys, [[1]], ONE, **options)
        last = pipeline.submit(tables[1].pool, keys, mode="mean", **options)
    sums = [[got.values.item() for got in step.result()] for step in seen]
    assert sums == [[-20 * step, -10 * step, -20 * step] for step in range(5)]
    assert last.result().values.tolist() == [[-5]]


def test_calls_whose_replies_are_lost_apply_once(relay, relayed, name):
    methods = ["Pool", "PoolMany", "Update", "UpdateMany"]
    relay.losses.update(dict.fromkeys(methods, 2))
    tables = [relayed.create_table(f"{name}.{at}", columns=COLUMNS) for at in range(2)]
    tables[0].pool([1], insert=True)
    relayed.pool_many([(tables[0], [5]), (tables[1], [1], {"insert": True})])
    assert tables[0].update([1, 5], [[1], [1]], ONE).updated == 1
    done = relayed.update_many([(table, [1], [[2]], ONE) for table in tables])
    assert [each.updated for each in done] == [1, 1]
    assert [table.find([1])["embedding"].item() for table in tables] == [-3, -2]
    assert [table.describe().steps["embedding"] for table in tables] == [2, 1]
    for method in methods:
        assert relay.requests[method] == relay.requests[method][:1] * 3
    sent = message_class("PoolManyRequest").FromString(relay.requests["PoolMany"][0])
    assert [pool.HasField("request_id") for pool in sent.pools] == [False, True]
