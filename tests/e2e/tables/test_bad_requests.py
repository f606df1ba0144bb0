"""A bad request gets the proper code and a message that names the cause, and changes nothing."""

import math

import grpc
import numpy as np
import pytest
import wire
from refusals import assert_as_filled, assert_refused, cases, create_filled
from wire import tensor

import hashery
from hashery._protocol import DTYPES

INT64 = {"dtype": DTYPES["int64"]}
NEW_KEYS = tensor([1, 7])
POINTS = tensor(np.zeros((2, 3)), "float32")


def pair_column(values, name="pair"):
    return {"name": name, "values": values}


GOOD_PAIRS = pair_column(tensor(np.ones((2, 2)), "float32"))

BAD_KEYS = {
    "dtype": (tensor([1, 7], "int32"), r"keys: got int32\[2\], expected int64\[2\]"),
    "shape": (tensor([[1, 7]]), r"keys: got int64\[1, 2\], expected int64\[1\]"),
    "scalar": (tensor(1), r"keys: got int64, expected int64\[1\]"),
    "too few bytes": (tensor([1, 7], shape=[3]), "keys: got 16 bytes, expected 24"),
    "too many bytes": (tensor([1, 7], shape=[1]), "keys: got 16 bytes, expected 8"),
    "negative axis": (tensor([1, 7], shape=[-2]), "keys: .*negative"),
    "bytes wrap to 16": (tensor([1, 7], shape=[2**61 + 2]), "keys: .*overflows"),
    "axes wrap to 0": (tensor([], shape=[2**32, 2**32]), "keys: .*overflows"),
    "unknown dtype": (tensor([1, 7], dtype=99), "keys: .*unknown dtype 99"),
    "left out": (None, "keys: .*not set"),
}

BAD_INSERTS = {
    "dtype": (
        {"columns": [pair_column(tensor(np.ones((2, 2)), "float64"))]},
        r'column "pair": got float64\[2, 2\], expected float32\[2, 2\]',
    ),
    "shape": (
        {"columns": [pair_column(tensor(np.ones((2, 3)), "float32"))]},
        r'column "pair": got float32\[2, 3\], expected float32\[2, 2\]',
    ),
    "fewer values than keys": (
        {"columns": [pair_column(tensor(np.ones((1, 2)), "float32"))]},
        r'column "pair": got float32\[1, 2\], expected float32\[2, 2\]',
    ),
    "byte count": (
        {"columns": [pair_column(tensor(np.ones((2, 2)), "float32", data=b"abc"))]},
        'column "pair": got 3 bytes, expected 16',
    ),
    "unknown column": (
        {"columns": [GOOD_PAIRS, pair_column(NEW_KEYS, "other")]},
        'unknown column "other"',
    ),
    "column twice": ({"columns": [GOOD_PAIRS, GOOD_PAIRS]}, 'column "pair".*more than once'),
    "unknown on_conflict": ({"on_conflict": 99}, "on_conflict: .*99"),
    "unknown on_missing": ({"on_missing": 99}, "on_missing: .*99"),
    "unknown returned column": ({"return_columns": {"names": ["other"]}}, 'unknown column "other"'),
    "returned twice": ({"return_columns": {"names": ["pair"] * 2}}, '"pair".*more than once'),
}

BAD_TABLES = {
    "no kind": (None, "kind|table"),
    "no key": ({}, "key: .*not set"),
    "float key": ({"key": {"dtype": DTYPES["float32"]}}, "key: got float32"),
    "long key": ({"key": INT64 | {"shape": [9]}}, r"key: got int64\[9\]"),
    "unknown index": ({"key": INT64, "index": 99}, "index: .*99"),
    "negative capacity": ({"key": INT64, "capacity": -1}, "capacity: got -1"),
    "negative max_rows": ({"key": INT64, "max_rows": -1}, "max_rows: got -1"),
    "column name": ({"key": INT64, "columns": [{"name": "a b", "type": INT64}]}, '"a b"'),
    "column overflows": (
        {"key": INT64, "columns": [{"name": "a", "type": INT64 | {"shape": [2**32, 2**32]}}]},
        'column "a": .*overflows',
    ),
}

BAD_SETTINGS = {
    "zero size": ({"voxel_size": [1, 0, 1]}, "voxel_size: got 0"),
    "negative size": ({"voxel_size": [1, 1, -1]}, "voxel_size: got -1"),
    "NaN size": ({"voxel_size": [math.nan] * 3}, "voxel_size: got nan"),
    "no size": ({"voxel_size": []}, "voxel_size: got 0 numbers"),
    "minimum above maximum": ({"range_min": [0, 3, 0], "range_max": [2] * 3}, "range_min: got 3"),
    "one corner": ({"range_min": [0] * 3}, "range_max"),
    "endless range": ({"range_min": [0] * 3, "range_max": [math.inf] * 3}, "range_max: got inf"),
    "too many cells": ({"range_min": [0] * 3, "range_max": [1e30] * 3}, "cells"),
    "no points a voxel": ({"max_points_per_voxel": 0}, "max_points_per_voxel: got 0"),
    "negative max_voxels": ({"max_voxels": -1}, "max_voxels: got -1"),
    "unknown convention": ({"convention": 99}, "convention: .*99"),
}

BAD_CLOUDS = {
    "narrow points": ({"points": tensor(np.zeros((5, 2)), "float32")}, r"points: .*\b2\b.*\b3\b"),
    "flat points": ({"points": tensor(np.zeros(6), "float32")}, r"points: got float32\[6\]"),
    "integer points": ({"points": tensor(np.zeros((2, 3)))}, "points: got int64"),
    "byte count": ({"points": POINTS | {"data": b"abc"}}, "points: got 3 bytes, expected 24"),
    "overflow": ({"points": POINTS | {"shape": [2**62 + 2, 3]}}, "points: .*overflows"),
    "splits fall": ({"row_splits": tensor([0, 2, 1, 2])}, "row_splits"),
    "splits overrun": ({"row_splits": tensor([0, 3])}, "row_splits"),
    "splits stop short": ({"row_splits": tensor([0, 1])}, "row_splits"),
    "splits start late": ({"row_splits": tensor([1, 2])}, "row_splits"),
    "splits empty": ({"row_splits": tensor([])}, "row_splits"),
    "splits dtype": ({"row_splits": tensor([0, 2], "int32")}, "row_splits: got int32"),
}

KEYED_METHODS = ["Insert", "Find", "Erase"]
NAMED_METHODS = {method: {"keys": NEW_KEYS} for method in KEYED_METHODS} | {
    "GetSession": {},
    "ClearSession": {},
    "DeleteSession": {},
    "RenameSession": {"new_name": "never-made"},
    "ReadRows": {"rows": NEW_KEYS},
    "Scan": {},
    "ImportRows": {"batch": {"rows": NEW_KEYS, "keys": NEW_KEYS}},
    "Reserve": {"capacity": 1},
    "Shrink": {},
    "SetIndex": {"index": "INDEX_KIND_SLAB"},
    "GetStats": {},
}


@pytest.mark.parametrize("method", KEYED_METHODS)
@cases(BAD_KEYS)
def test_bad_keys_are_refused(client, name, method, given, cause):
    table = create_filled(client, name)
    refusal = wire.refusal(client.address, method, name=name, keys=given)
    assert_refused(refusal, "INVALID_ARGUMENT", cause)
    assert_as_filled(table)


@cases(BAD_INSERTS)
def test_an_insert_with_a_bad_part_adds_and_replaces_nothing(client, name, given, cause):
    table = create_filled(client, name)
    fields = {"name": name, "keys": NEW_KEYS, "on_conflict": "ON_CONFLICT_REPLACE"} | given
    assert_refused(wire.refusal(client.address, "Insert", **fields), "INVALID_ARGUMENT", cause)
    assert_as_filled(table)


def test_finding_an_unknown_column_lists_the_known_ones(client, name):
    with pytest.raises(hashery.InvalidArgumentError, match='"other": the table has pair'):
        create_filled(client, name).find([1], columns=["other"])


@cases(BAD_TABLES)
def test_a_bad_definition_creates_no_table(client, name, given, cause):
    refusal = wire.refusal(client.address, "CreateSession", name=name, table=given)
    assert_refused(refusal, "INVALID_ARGUMENT", cause)
    with pytest.raises(hashery.NotFoundError):
        client.describe(name)


@cases(BAD_SETTINGS)
def test_bad_voxelize_settings_are_refused(server, given, cause):
    settings = {"voxel_size": [1, 1, 1]} | given
    refusal = wire.refusal(server.address, "Voxelize", points=POINTS, settings=settings)
    assert_refused(refusal, "INVALID_ARGUMENT", cause)


@cases(BAD_CLOUDS)
def test_bad_points_and_row_splits_are_refused(server, given, cause):
    fields = {"points": POINTS, "settings": {"voxel_size": [1, 1, 1]}} | given
    assert_refused(wire.refusal(server.address, "Voxelize", **fields), "INVALID_ARGUMENT", cause)


@pytest.mark.parametrize("method", NAMED_METHODS)
def test_an_unknown_name_is_not_found(server, name, method):
    refusal = wire.refusal(server.address, method, name=name, **NAMED_METHODS[method])
    assert_refused(refusal, "NOT_FOUND", name)


@pytest.mark.parametrize(
    "bad_name",
    ["", "a/b", "..", "-a", "a b", "a\nb", "a\0b", "é", "a" * 129, "a" * 100_000],
    ids=lambda bad_name: f"{bad_name[:3]!a} of {len(bad_name)}",
)
def test_an_ill_formed_name_is_refused_by_every_method(server, bad_name):
    for method, fields in (NAMED_METHODS | {"CreateSession": {"table": {"key": INT64}}}).items():
        refusal = wire.refusal(server.address, method, name=bad_name, **fields)
        assert_refused(refusal, "INVALID_ARGUMENT", "name: got .* expected 1 to 128")
        assert refusal[1].isprintable()


def test_bytes_that_are_no_message_are_refused(client, name):
    table = create_filled(client, name)
    with pytest.raises(grpc.RpcError) as raised:
        wire.call_with_bytes(client.address, "Insert", b"\xff" * 9)
    # gRPC itself may answer, and its versions differ on the code.
    assert raised.value.code().name in ("INVALID_ARGUMENT", "INTERNAL", "UNIMPLEMENTED")
    assert_as_filled(table)


@pytest.mark.parametrize("transport", ["grpc"])
def test_a_very_long_message_keeps_its_code(client, name):
    columns = {f"{number:0>128}": "int8" for number in range(32)}
    client.create_table(name, key="int64", columns=columns)
    for _ in range(30):
        with pytest.raises(hashery.AlreadyExistsError, match=r"already exists.*\.\.\.$"):
            client.create_table(name, key="int32", columns=columns, exist_ok=True)
