"""What the tests of bad requests share: a small table, and the check that it did not change."""

import re

import pytest


def cases(table):
    return pytest.mark.parametrize(("given", "cause"), table.values(), ids=table.keys())


def assert_refused(refusal, code, cause):
    assert refusal[0] == code, refusal
    assert re.search(cause, refusal[1]), refusal


def create_filled(client, name):
    table = client.create_table(name, columns={"pair": ("float32", 2)})
    table.insert([1, 2], {"pair": [[1, 2], [3, 4]]})
    return table


def assert_as_filled(table):
    got = table.find([1, 2, 7])
    assert got.rows.tolist() == [0, 1, -1]
    assert got["pair"].tolist() == [[1, 2], [3, 4], [0, 0]]
    assert len(table) == 2
    assert table.insert([100]).rows.tolist() == [2]
