"""Every kind of key and column keeps what it is given, under every index."""

import hashlib
import uuid

import numpy as np
import pytest
from deployment import each_transport
from dtypes import ALL_DTYPES, bits, random_values
from numpy.testing import assert_array_equal

import hashery

pytestmark = each_transport

each_index = pytest.mark.parametrize("index", ["linear", "cuckoo", "slab"])


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_a_column_of_any_width_keeps_every_bit(client, name, dtype):
    random = np.random.default_rng(1)
    shapes = {"one": (), "odd": (3,), "even": (16,), "block": (3, 5, 7)}
    columns = {column: (dtype, shape) for column, shape in shapes.items()}
    values = {column: random_values(random, dtype, (101, *shapes[column])) for column in shapes}
    table = client.create_table(name, columns=columns)
    table.insert(np.arange(101), values)
    order = random.permutation(101)
    got = table.find(order)
    for column, given in values.items():
        assert got[column].dtype == given.dtype
        assert_array_equal(bits(got[column]), bits(given[order]))


def test_a_row_holds_32_columns_of_64_kib_in_all(client, name):
    random = np.random.default_rng(2)
    widths = [*range(1, 32), 2**16 - sum(range(1, 32))]
    values = {f"c{width}": random_values(random, "uint8", (9, width)) for width in widths}
    table = client.create_table(name, columns={f"c{width}": ("uint8", width) for width in widths})
    table.insert(np.arange(9), values)
    got = table.find(np.arange(9))
    assert list(got.columns) == list(values)
    for column, given in values.items():
        assert_array_equal(got[column], given)
    some = table.find([4], columns=["c31", "c2"])
    assert list(some.columns) == ["c31", "c2"]
    assert_array_equal(some["c2"], values["c2"][[4]])


@each_index
def test_voxel_blocks_of_16_kb_survive_growth_and_erasure(client, name, index):
    random = np.random.default_rng(3)
    cells = random.permutation(np.indices((8, 8, 8)).reshape(3, -1).T - 4)
    blocks = random.random((512, 16, 16, 16), np.float32)
    columns = {"tsdf": ("float32", (16, 16, 16))}
    table = client.create_table(name, key=("int32", 3), columns=columns, index=index, capacity=1)
    for part in np.split(np.arange(512), [1, 10, 100]):
        assert_array_equal(table.insert(cells[part], {"tsdf": blocks[part]}).rows, part)
    assert table.erase(cells[::3]).erased.all()
    blocks[::3] = 0
    got = table.find(cells)
    assert_array_equal(got.found, np.arange(512) % 3 != 0)
    assert np.array_equal(got["tsdf"], blocks)
    client.delete(name)


@each_index
@pytest.mark.parametrize(
    ("dtype", "length"),
    [("int8", 1), ("int16", 3), ("int32", 3), ("int32", 4), ("int64", 8), ("uint8", 13),
     ("uint8", 64)],
)  # fmt: skip
def test_keys_that_differ_in_one_bit_are_different_keys(client, name, index, dtype, length):
    count = 8 * length * np.dtype(dtype).itemsize
    keys = np.packbits(np.eye(count + 1, count, dtype=bool), axis=1).view(dtype)
    table = client.create_table(name, key=(dtype, length), index=index)
    assert_array_equal(table.insert(keys).rows, np.arange(count + 1))
    assert_array_equal(table.find(keys).rows, np.arange(count + 1))
    assert not table.find(~keys).found.any()
    assert_array_equal(table.read_rows(np.arange(count + 1)).keys, keys)


def test_digests_are_keys(client, name):
    digests = [hashlib.sha512(str(number).encode()).digest() for number in range(1000)]
    table = client.create_table(name, key=("uint8", 64))
    table.insert(digests[:500])
    assert table.find(digests).rows.tolist() == [*range(500), *[-1] * 500]
    assert [bytes(key) for key in table.read_rows([7, 3]).keys] == [digests[7], digests[3]]


IDS = [uuid.UUID(int=number) for number in (2**128 - 1, 0, 2**120, 1)]
ID_BYTES = [each.bytes for each in IDS]


@pytest.mark.parametrize(
    "keys",
    [
        IDS,
        tuple(map(bytearray, ID_BYTES)),
        [IDS[0], *ID_BYTES[1:]],
        np.array(IDS, object),
        np.array(ID_BYTES, "S16"),
        np.array(ID_BYTES, "V16"),
        list(np.array(ID_BYTES, "V16")),
        np.repeat(np.array(ID_BYTES, "S16"), 2)[::2],
    ],
    ids=["UUID", "bytearray", "mixed", "object", "S", "V", "list of V", "strided"],
)
def test_every_form_of_a_byte_key_is_the_same_key(cpu_client, name, keys):
    table = cpu_client.create_table(name, key=("uint8", 16))
    table.insert(ID_BYTES)
    assert table.find(keys).rows.tolist() == [0, 1, 2, 3]
    assert table.find(keys[:0]).rows.tolist() == []


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (IDS[:1], "got UUID.*expected 4 bytes"),
        (b"abcd", "got b'abcd', expected a list"),
        ([b"abcd", "abcd"], "got 'abcd', expected 4 bytes"),
        (["abcd"], "got elements of type <U4"),
        (np.array([b"abc"] * 4), r"got S3\[4\], expected S4\[n\] or V4\[n\]"),
        (np.array(b"abcd"), "got S4"),
        ([np.zeros(1, "u2,u2")[0]], "got .*expected 4 bytes"),
        (np.ma.array([b"abcd"], mask=[True]), "got masked"),
    ],
)
def test_bytes_of_another_length_are_never_cut_or_padded(cpu_client, name, keys, cause):
    table = cpu_client.create_table(name, key=("uint8", 4))
    with pytest.raises(hashery.InvalidArgumentError, match=f"keys: {cause}"):
        table.insert(keys)
    assert len(table) == 0
