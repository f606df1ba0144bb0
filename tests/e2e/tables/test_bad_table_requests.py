"""Bad defaults, limits, row numbers and renames get the proper code, and change nothing."""

import math

import pytest
import wire
from refusals import assert_as_filled, assert_refused, cases, create_filled
from wire import tensor

import hashery
from hashery._protocol import DTYPES

INT64 = {"dtype": DTYPES["int64"]}
OTHER_COLUMN = {"columns": {"names": ["other"]}}


def column(name, dtype, *shape):
    return {"name": name, "type": {"dtype": DTYPES[dtype], "shape": shape}}


def default(dtype, **value):
    return {"columns": [column("a", dtype) | {"default_value": value}]}


def batch(rows, keys, **fields):
    return {"batch": {"rows": tensor(rows), "keys": tensor(keys)} | fields}


BAD_DEFINITIONS = {
    "65 bytes of key": ({"key": column("", "uint8", 65)["type"]}, r"key: got uint8\[65\]"),
    "33 columns": ({"columns": [column(f"c{i}", "bool") for i in range(33)]}, "got 33.*32"),
    "long row": ({"columns": [column("a", "uint8", 2**16), column("b", "bool")]}, "65537.*65536"),
    "constant's dtype": (default("int8", constant=tensor(1)), '"a": default: got int64'),
    "constant's shape": (default("int64", constant=tensor([1, 2])), r"default: got int64\[2\]"),
    "constant's bytes": (default("int64", constant=tensor(1, data=b"")), "default: got 0 bytes"),
    "bool of 2": (default("bool", constant=tensor(1, "bool", data=b"\2")), "default: .*0 or 1"),
    "random integers": (default("int32", uniform={"high": 9}), "default: .*float.*int32"),
    "low above high": (default("float32", uniform={"low": 2, "high": 1}), "low: got 2"),
    "NaN bound": (default("float32", uniform={"high": math.nan}), "default: .*nan"),
    "endless bound": (default("float32", uniform={"high": math.inf}), "default: .*inf"),
    "past float16": (default("float16", uniform={"high": 1e5}), "default: .*65504"),
    "negative stddev": (default("float32", normal={"stddev": -1}), "stddev: got -1"),
    "NaN mean": (default("float32", normal={"mean": math.nan}), "default: .*nan"),
    "evict without a limit": ({"when_full": "WHEN_FULL_EVICT"}, "when_full: .*max_rows"),
    "unknown when_full": ({"when_full": 99}, "when_full: .*99"),
    "negative ttl": ({"ttl_seconds": -1}, "ttl_seconds: got -1"),
    "NaN ttl": ({"ttl_seconds": math.nan}, "ttl_seconds: got nan"),
    "endless ttl": ({"ttl_seconds": math.inf}, "ttl_seconds: got inf"),
}

BAD_CALLS = {
    "rows' dtype": (("ReadRows", {"rows": tensor([0], "int32")}), r"rows: got int32\[1\]"),
    "rows' shape": (("ReadRows", {"rows": tensor([[0]])}), r"rows: got int64\[1, 1\]"),
    "rows' bytes": (("ReadRows", {"rows": tensor([0], shape=[9])}), "rows: got 8 bytes"),
    "no rows": (("ReadRows", {}), "rows: .*not set"),
    "column to read": (("ReadRows", {"rows": tensor([0])} | OTHER_COLUMN), 'column "other"'),
    "column to scan": (("Scan", OTHER_COLUMN), 'column "other"'),
    "negative page": (("Scan", {"page_rows": -1}), "page_rows: got -1"),
    "negative room": (("Reserve", {"capacity": -1}), "capacity: got -1"),
    "endless room": (("Reserve", {"capacity": 2**62}), f"capacity: got {2**62}"),
    "unknown index": (("SetIndex", {"index": 99}), "index: .*99"),
    "bad new name": (("RenameSession", {"new_name": "a/b", "replace": True}), 'name: got "a/b"'),
    "no new name": (("RenameSession", {}), "name: got"),
    "rows fall": (("ImportRows", batch([5, 4], [7, 8])), "rows"),
    "row twice": (("ImportRows", batch([5, 5], [7, 8])), "rows"),
    "negative row": (("ImportRows", batch([-1, 5], [7, 8])), "rows: .*-1"),
    "row wraps to 5": (("ImportRows", batch([2**32 + 5], [7])), f"rows: .*{2**32 + 5}"),
    "more rows than keys": (("ImportRows", batch([5, 6], [7])), "rows|keys"),
    "negative end": (("ImportRows", batch([5], [7]) | {"end_row": -1}), "end_row: got -1"),
    "endless end": (("ImportRows", batch([5], [7]) | {"end_row": 2**62}), "end_row: got"),
    "column to import": (
        ("ImportRows", batch([5], [7], columns=[{"name": "pair", "values": tensor([1])}])),
        'column "pair": got int64',
    ),
}


@cases(BAD_DEFINITIONS)
def test_a_bad_definition_creates_no_table(client, name, given, cause):
    refusal = wire.refusal(client.address, "CreateSession", name=name, table={"key": INT64} | given)
    assert_refused(refusal, "INVALID_ARGUMENT", cause)
    with pytest.raises(hashery.NotFoundError):
        client.describe(name)


@cases(BAD_CALLS)
def test_a_bad_call_changes_nothing(client, name, given, cause):
    table, (method, fields) = create_filled(client, name), given
    refusal = wire.refusal(client.address, method, name=name, **fields)
    assert_refused(refusal, "INVALID_ARGUMENT", cause)
    assert_as_filled(table)


@pytest.mark.parametrize(
    ("rows", "keys", "error", "cause"),
    [
        ([1, 5], [7, 8], hashery.FailedPreconditionError, "row"),
        ([4, 5], [7, 2], hashery.AlreadyExistsError, "key"),
        ([4, 5, 6], [7, 8, 7], hashery.AlreadyExistsError, "key"),
    ],
    ids=["row in use", "key present", "key repeated"],
)
@pytest.mark.parametrize("index", ["linear", "cuckoo", "slab"])
def test_an_import_that_clashes_adds_nothing(client, name, index, rows, keys, error, cause):
    table = create_filled(client, name)
    table.set_index(index)
    with pytest.raises(error, match=cause):
        table.import_rows(rows, keys, end_row=50)
    assert_as_filled(table)


def test_an_import_past_max_rows_never_evicts(client, name):
    table = client.create_table(name, max_rows=2, when_full="evict")
    table.insert([1])
    with pytest.raises(hashery.ResourceExhaustedError, match="max_rows"):
        table.import_rows([1, 2], [2, 3])
    assert table.find([1, 2, 3]).rows.tolist() == [0, -1, -1]


def test_renaming_nothing_leaves_the_table_that_it_would_replace(client, name):
    table = create_filled(client, name)
    with pytest.raises(hashery.NotFoundError, match=f"{name}.next"):
        client.rename(f"{name}.next", name, replace=True)
    assert_as_filled(table)


def test_one_bad_lookup_fails_the_call(client, name):
    table = create_filled(client, name)
    good = {"name": name, "keys": tensor([1])}
    for finds, code, cause in [
        ([good, good | {"name": "absent"}, good], "NOT_FOUND", "absent"),
        ([good, good | {"keys": tensor([1], "int8")}], "INVALID_ARGUMENT", "keys: got int8"),
        ([good, good | OTHER_COLUMN], "INVALID_ARGUMENT", 'column "other"'),
        ([good] * 1025, "INVALID_ARGUMENT", "1025.*1024"),
    ]:
        assert_refused(wire.refusal(client.address, "FindMany", finds=finds), code, cause)
    assert_as_filled(table)
