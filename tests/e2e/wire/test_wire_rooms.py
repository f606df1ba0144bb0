"""A large find may work straight in its caller's buffers, and gives what any other route gives."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from wire import array, tensor
from wire_grpc import MIB, column, table_spec

COUNT = 40_000
ASKED = np.arange(COUNT)[::-1] * 2
ROWS = np.where(ASKED < COUNT, ASKED, -1)
ELEMENTS = {"wide": "int64", "narrow": "int32", "byte": "uint8"}
UNTOUCHED = b"\xa5"


@pytest.fixture
def table(connection, name):
    spec = table_spec({name: (element,) for name, element in ELEMENTS.items()})
    connection.run("create_session", name=name, table=spec)
    keys = np.arange(COUNT)
    columns = [column(name, keys % 251, element) for name, element in ELEMENTS.items()]
    connection.run("insert", name=name, keys=tensor(keys), columns=columns)
    return name


def assert_right(reply, names):
    assert_array_equal(array(reply.rows), ROWS)
    assert [each.name for each in reply.columns] == names
    for each in reply.columns:
        assert_array_equal(array(each.values), np.maximum(ROWS, 0) % 251)


@pytest.mark.parametrize("names", [[], ["wide"], ["narrow"], ["byte"], ["narrow", "wide"]], ids=str)
def test_the_results_stay_inside_a_room_of_any_size_and_place(same_host, buffer_kind, table, names):
    keys, results = (same_host.allocate(2 * MIB, buffer_kind) for _ in range(2))
    rows_alone = 8 * COUNT
    for offset, size in [(0, MIB), (512, MIB), (8, MIB), (256, rows_alone), (0, rows_alone - 1)]:
        results.write(0, UNTOUCHED * results.size)
        staged = keys.stage(ASKED, offset=offset)
        room = results.room(offset, size)
        reply = same_host.run("find", room, name=table, keys=staged, columns={"names": names})
        assert_right(results.unstage(reply), names)
        outside = results.read(0, results.size)
        outside = outside[:offset] + outside[offset + size :]
        assert outside.count(UNTOUCHED) == len(outside)


def test_the_finds_of_one_call_share_its_room(same_host, buffer_kind, table):
    results = same_host.allocate(2 * MIB, buffer_kind)
    finds = [
        {"name": table, "keys": tensor(keys), "columns": {"names": []}}
        for keys in (ASKED, ASKED[::-1])
    ]
    reply = results.unstage(same_host.run("find_many", results.room(), finds=finds))
    assert_array_equal(array(reply.finds[0].rows), ROWS)
    assert_array_equal(array(reply.finds[1].rows), ROWS[::-1])


def test_a_room_may_cover_the_keys(same_host, buffer_kind, table):
    buffer = same_host.allocate(2 * MIB, buffer_kind)
    for names in ([], ["wide"], ["wide", "byte"]):
        for offset in (0, 256, 4 * COUNT):
            keys = buffer.stage(ASKED, offset=offset)
            reply = same_host.run(
                "find", buffer.room(), name=table, keys=keys, columns={"names": names}
            )
            assert_right(buffer.unstage(reply), names)
