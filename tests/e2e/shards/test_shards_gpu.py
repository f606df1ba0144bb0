"""GPU tensors are divided among the shards on the GPU, with the results that the host gives."""

from contextlib import contextmanager

import numpy as np
import pytest
from cluster import SHARDS, values_by_key
from deployment import each_transport
from dtypes import random_values
from numpy.testing import assert_array_equal
from tensor_libraries import LIBRARIES

import hashery
from hashery._shards import routing
from hashery._shards.gpu_routing import GpuRouting
from hashery._tensors.libraries import kind_of

# Elements of 3, 4, 8 and 48 bytes, so that each size of unit is moved.
COLUMNS = {"a": ("int8", 3), "b": ("int32", 1), "c": ("int64", 1), "d": ("float32", 12)}


@pytest.fixture(params=["torch_gpu", "cupy_gpu"])
def library(request):
    return LIBRARIES[request.param]()


@contextmanager
def no_routing_on_host():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(routing, "positions_by_shard", None)
        yield


@pytest.mark.parametrize("key_bytes", [1, 4, 8, 12, 16])
def test_each_key_goes_to_the_shard_that_the_host_chooses(library, key_bytes):
    random = np.random.default_rng(key_bytes)
    for count, shards, skipped in [(1, 2, 0), (4096, 3, 1), (4097, 33, 0), (30_000, 256, 0)]:
        flat = random.integers(0, 256, skipped + count * key_bytes, np.uint8)
        keys = flat[skipped:].reshape(count, key_bytes)
        given = library.make(flat, "uint8")[skipped:].reshape(count, key_bytes)
        kind = kind_of(given)
        order = GpuRouting(kind, whole := kind.view("keys", given), shards)
        parts, expected = order.split(whole, "uint8"), routing.shard_of_keys(keys, shards)
        assert [part.shape[0] for part in parts] == np.bincount(expected, None, shards).tolist()
        assert_array_equal(library.read(parts[0].owner)[0], keys[expected.argsort(kind="stable")])
        joined = order.join(dict(enumerate(parts)), "uint8", holds_rows=False)
        assert_array_equal(library.read(joined.owner)[0], keys)


@each_transport
def test_calls_answer_as_they_do_from_the_host(cluster, name, transport, library):
    random, client = np.random.default_rng(1), cluster.connect(transport=transport)
    table, twin = (
        client.create_table(name + end, columns=COLUMNS, durability="none") for end in "ab"
    )

    def assert_same(got, expected, *fields):
        for field in fields:
            assert_array_equal(library.read(getattr(got, field))[0], getattr(expected, field))
        for column, values in getattr(expected, "columns", {}).items():
            assert library.read(got[column])[0].tobytes() == values.tobytes()

    for count in [1, 2, 20_000, 300]:
        keys, asked = random.integers(-9000, 9000, (2, count))
        values = {x: random_values(random, y, (count, width)) for x, (y, width) in COLUMNS.items()}
        given = {x: library.make(y, y.dtype.name) for x, y in values.items()}
        on_gpu = library.make(asked, "int64")
        with no_routing_on_host():
            done = table.insert(library.make(keys, "int64"), given, return_columns=["d"])
            got, (got_among_many,) = table.find(on_gpu), client.find_many([(table, on_gpu)])
            erased = table.erase(on_gpu[:150])
        assert_same(done, twin.insert(keys, values, return_columns=["d"]), "rows", "inserted")
        assert_same(got, twin.find(asked), "rows", "found")
        assert_same(got_among_many, twin.find(asked), "rows", "found")
        assert_same(erased, twin.erase(asked[:150]), "erased")
    with pytest.raises(hashery.InvalidArgumentError, match=r"got int8\[5, 3\], expected"):
        table.insert(on_gpu, {"a": given["a"][:5]})
    assert values_by_key(table) == values_by_key(twin)


def test_an_update_has_the_bits_that_it_has_from_the_host(cluster, name, library):
    random, rule = np.random.default_rng(2), hashery.Adam(0.1)
    table, twin = (
        cluster.client.create_table(name + end, columns={"embedding": ("float32", 4)})
        for end in "ab"
    )
    # With fewer keys than shards, some shard has only the step to count.
    for count in [5000, SHARDS - 1, 50]:
        keys, gradients = random.integers(0, 99, count), random.normal(size=(count, 4))
        on_gpu = library.make(keys, "int64"), library.make(gradients, "float32")
        with no_routing_on_host():
            pooled = table.pool(on_gpu[0], insert=True).values
            table.update(*on_gpu, rule)
        assert_array_equal(library.read(pooled)[0], twin.pool(keys, insert=True).values)
        twin.update(keys, gradients.astype(np.float32), rule)
    gradients[7] = np.nan
    with pytest.raises(hashery.InvalidArgumentError, match="got NaN or infinity"):
        table.update(on_gpu[0], library.make(gradients, "float32"), rule)
    assert values_by_key(table) == values_by_key(twin)
