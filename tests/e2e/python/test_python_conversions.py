"""The Python client converts what is safe and refuses what would lose something."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hashery

GRID = np.arange(24).reshape(4, 6)


@pytest.fixture
def store(cpu_client, name):
    """Stores values in a column of the given type, and reads them back."""

    def round_trip(values, kind):
        table = cpu_client.create_table(name, columns={"value": kind})
        keys = range(len(values))
        table.insert(keys, {"value": values})
        return table.find(keys)["value"]

    return round_trip


@pytest.mark.parametrize(
    "values",
    [
        np.asfortranarray(GRID),
        GRID[::-1, ::2],
        GRID.astype(">i8"),
        GRID.astype(">i2").T,
        np.broadcast_to(GRID[0], (3, 6)),
        np.frombuffer(b"\0" + GRID.tobytes(), GRID.dtype, offset=1).reshape(4, 6),
        list(GRID),
    ],
    ids=["fortran", "strided", "big-endian", "transposed", "broadcast", "unaligned", "list"],
)
@pytest.mark.parametrize("dtype", ["int64", "float32", "bfloat16"])
def test_any_layout_and_byte_order_stores_the_same_values(store, values, dtype):
    assert_array_equal(store(values, (dtype, len(values[0]))), values)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([2**64 - 1, 1], "uint64"),
        ([2**53 + 1, 2.0], "int64"),
        ([np.uint64(2**53 + 1), np.int64(-1)], "int64"),
        (np.array([2**63 - 1], np.uint64), "int64"),
        (np.array([2**64 - 1], object), "uint64"),
        (np.array([-128, 127]), "int8"),
        (np.array([-3.0, 2.0**53 - 1]), "int64"),
        ([True, False], "int32"),
        ([True, False], "float16"),
        ([0, 1], "bool"),
        ([2**24, -3], "float32"),
        ([2**70], "float32"),
        ([1e300, 1], "float64"),
        ([np.inf, -np.inf], "float16"),
        ([np.inf, -0.5, 2.0**127], "bfloat16"),
    ],
    ids=str,
)
def test_values_that_fit_are_stored_exactly(store, values, dtype):
    expected = [x.item() if isinstance(x, np.generic) else x for x in values]
    assert store(values, dtype).tolist() == expected


@pytest.mark.parametrize(
    ("values", "dtype", "cause"),
    [
        ([2**63], "int64", "got 9223372036854775808, expected -9223372036854775808 to"),
        ([2**63 + 1, -1], "uint64", "got -1, expected 0 to"),
        ([2**64], "uint64", "got 18446744073709551616"),
        ([10**5000], "int64", "expected"),
        (np.array([1, -1]), "uint64", "got -1"),
        (np.array([128]), "int8", "got 128, expected -128 to 127"),
        ([2], "bool", "got 2, expected 0 to 1"),
        ([1.5], "int64", "got 1.5, expected int64"),
        ([2**60, 1.5], "int64", "got 1.5"),
        ([np.nan], "int32", "got nan"),
        ([np.inf], "int32", "got inf"),
        (np.array([2.0**53]), "int64", "lost digits"),
        (np.array([2**24], np.float32), "int64", "lost digits"),
        ([2**24 + 1], "float32", "got 16777217, expected a float"),
        ([2**53 + 1], "float64", "got 9007199254740993"),
        ([2**63 + 1, -1], "float64", "got 9223372036854775809"),
        ([257], "bfloat16", "got 257"),
        ([10**400], "float64", "range of float64"),
        ([1e39], "float32", "range of float32"),
        ([65520.0], "float16", "range of float16"),
        ([3.4e38], "bfloat16", "range of bfloat16"),
        (["1"], "int64", "expected numbers"),
        ([1j], "float64", "expected numbers"),
        ([None], "float32", "got None"),
        ([[1, 2], [3]], "int64", "array|equally long"),
        (np.ma.array([1, 2], mask=[0, 1]), "int64", "masked"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_values_that_do_not_fit_are_refused(store, values, dtype, cause):
    with pytest.raises(hashery.InvalidArgumentError, match=f'column "value": .*({cause})'):
        store(values, dtype)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_floats_are_rounded_to_a_narrower_column(store, dtype):
    values = [0.1, np.nan, 1e-60]
    stored = store(values, dtype)
    assert stored.dtype == dtype
    assert_array_equal(stored, np.array(values).astype(dtype))


def test_bfloat16_rounds_once_to_nearest_even_and_comes_back_as_float32(store):
    step, hair = 2.0**-7, 2.0**-40
    rounded = {
        1 + step / 2: 1,
        1 + step / 2 + hair: 1 + step,
        1 + 3 * step / 2: 1 + 2 * step,
        1 + 3 * step / 2 - hair: 1 + step,
        -1 - step / 2 - hair: -1 - step,
        1e-60: 0,
        np.nan: np.nan,
    }
    stored = store(list(rounded), "bfloat16")
    assert stored.dtype == np.float32
    assert_array_equal(stored, list(rounded.values()))


def test_bytes_are_keys_of_a_uint8_vector_table(cpu_client, name):
    table = cpu_client.create_table(name, key=("uint8", 4))
    table.insert([b"ab\0\0", b"\xff\0cd"])
    assert table.find([[255, 0, 99, 100], [97, 98, 0, 0]]).rows.tolist() == [1, 0]
    with pytest.raises(hashery.InvalidArgumentError, match="keys: got b'ab', expected 4 bytes"):
        table.find([b"ab"])


@pytest.mark.parametrize(("dtype", "cell"), [("<f4", 1), (">f4", 1), ("<f8", 0), (">f8", 0)])
def test_points_keep_their_precision(cpu_client, dtype, cell):
    points = np.array([[1 - 1e-12]], dtype)
    result = cpu_client.voxelize(points, [1], range_min=0, range_max=2)
    assert result.voxel_coords.tolist() == [[cell]]


def test_integer_points_keep_every_digit(cpu_client):
    result = cpu_client.voxelize(np.array([[2**24], [2**24 + 1]], np.int32), [1])
    assert result.voxel_coords.tolist() == [[0], [1]]
