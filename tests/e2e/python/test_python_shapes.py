"""Keys, rows and cells may have any leading shape, and the results have it too."""

import uuid

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from server_process import ServerProcess
from tensor_libraries import LIBRARIES

import hashery

SHAPE = (2, 3, 4)
IDS = np.arange(24).reshape(SHAPE) * 7
VECTORS = np.arange(48, dtype=np.float32).reshape(*SHAPE, 2)


def create(client, name, **options):
    return client.create_table(name, columns={"pair": ("float32", 2)}, **options)


def check_every_call(client, name, make=lambda x, _: x, read=lambda x: x):
    table, ids, every = create(client, name), make(IDS, "int32"), np.ones(SHAPE, bool)
    done = table.insert(ids, {"pair": make(VECTORS, "float32")}, return_columns="pair")
    rows = table.find(IDS.ravel()).rows.reshape(SHAPE)
    assert_array_equal(read(done.inserted), every, strict=True)
    assert repr(done) == "<hashery.InsertResult: 24 of 24 keys inserted>"
    with client.pipeline() as pipeline:
        piped = pipeline.submit(table.find, ids)
    one_of_many, flat = client.find_many([(table, ids), (table, [7])])
    assert flat["pair"].tolist() == [[2, 3]]
    by_row = table.read_rows(done.rows)
    for result in (done, table.find(ids), piped.result(), one_of_many, by_row):
        assert read(result.rows).tolist() == rows.tolist()
        assert_array_equal(read(result["pair"]), VECTORS, strict=True)
    assert read(by_row.keys).tolist() == IDS.tolist()
    assert_array_equal(read(by_row.found), every, strict=True)
    assert read(table.shard_of(ids)).tolist() == table.shard_of(IDS.ravel()).reshape(SHAPE).tolist()
    assert_array_equal(read(table.erase(ids).erased), every, strict=True)


@pytest.mark.parametrize("transport", ["grpc", "same_host"])
def test_results_have_the_shape_of_the_keys(cpu_client, name):
    check_every_call(cpu_client, name)


def test_results_from_shards_have_the_shape_of_the_keys(cluster, name):
    check_every_call(cluster.client, name)


@pytest.mark.parametrize("library", LIBRARIES)
def test_results_in_each_library_have_the_shape_of_the_keys(client, name, library):
    chosen = LIBRARIES[library]()
    check_every_call(client, name, chosen.make, lambda tensor: chosen.read(tensor)[0])


def test_keys_count_in_row_major_order_whatever_their_layout(cpu_client, name):
    done = cpu_client.create_table(name).insert(np.array([[5, 9], [7, 5]]).T)
    assert done.rows.tolist() == [[0, 1], [2, 0]]
    assert done.inserted.tolist() == [[True, True], [True, False]]


def test_a_vector_key_takes_the_last_axis(cpu_client, name):
    table = cpu_client.create_table(name, key=("int32", 4))
    assert table.insert(IDS).rows.tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(hashery.InvalidArgumentError, match=r"\[2, 4, 3\], expected .*\[2, 4, 4\]"):
        table.find(IDS.transpose(0, 2, 1))


def test_keys_of_bytes_may_be_nested(cpu_client, name):
    table = cpu_client.create_table(name, key=("uint8", 16))
    ids = [[uuid.UUID(int=2 * row + column) for column in range(2)] for row in range(3)]
    assert table.insert(ids).rows.tolist() == [[0, 1], [2, 3], [4, 5]]
    as_bytes = np.array([[each.bytes for each in row] for row in ids], "S16")
    assert table.find(as_bytes.T).rows.tolist() == [[0, 2, 4], [1, 3, 5]]


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1)])
def test_an_axis_may_be_empty_or_single(cpu_client, name, shape):
    got = create(cpu_client, name).find(np.zeros(shape, np.int64))
    assert (got.found.shape, got["pair"].shape) == (shape, (*shape, 2))


@pytest.mark.parametrize("shape", [(24, 2), (4, 3, 2, 2), (2, 3, 8), (2, 2, 3, 4)])
def test_values_of_another_shape_are_refused_even_if_they_are_as_many(cpu_client, name, shape):
    table = create(cpu_client, name)
    with pytest.raises(hashery.InvalidArgumentError, match=r'"pair": .* float32\[2, 3, 4, 2\]$'):
        table.insert(IDS, {"pair": VECTORS.reshape(shape)})
    assert len(table) == 0


def test_evicted_rows_stay_a_list(cpu_client, name):
    table = create(cpu_client, name, max_rows=4, when_full="evict")
    table.insert([1, 2, 3, 4])
    done = table.insert([[5, 6], [7, 8]], return_evicted=True)
    assert (done.rows.shape, done.evicted.keys.tolist()) == ((2, 2), [1, 2, 3, 4])


def test_a_call_in_parts_keeps_its_shape(bin_dir):
    ids = np.arange(60_000).reshape(3, 20_000)
    with (
        ServerProcess(bin_dir, "--max-message-size", "64KiB") as server,
        hashery.connect(server.address) as client,
    ):
        table = client.create_table("ids", durability="none")
        assert_array_equal(table.insert(ids, allow_split=True).rows, ids, strict=True)
        assert_array_equal(table.find(ids).rows, ids, strict=True)


def test_cells_may_have_any_leading_shape(cpu_client, name):
    grid = cpu_client.create_grid(name, 1)
    grid.insert([[1.5, 0.5, 0.5]])
    cells = [[[0, 0, 0], [1, 0, 0]]]
    assert grid.find(cells=cells).counts.tolist() == [[0, 1]]
    assert grid.erase(cells=cells).erased.tolist() == [[False, True]]
