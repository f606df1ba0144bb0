"""Renaming tables, and looking up several at once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from waiting import wait_until

import hashery

KEYS = np.arange(200)


def create_model(client, name, version):
    table = client.create_table(name, columns={"version": "int64"})
    table.insert(KEYS, {"version": np.full(len(KEYS), version)})
    return table


def test_a_renamed_table_keeps_its_rows_and_frees_its_name(client, name):
    table = create_model(client, name, 1)
    client.rename(name, f"{name}.b")
    with pytest.raises(hashery.NotFoundError):
        table.find([1])
    table = client.table(f"{name}.b")
    table.rename(name, replace=True)
    assert (table.name, table.describe().name) == (name, name)
    assert table.find([7]).rows.tolist() == [7]
    assert [info.name for info in client.list() if info.name.startswith(f"{name}.")] == []


def test_a_rename_takes_a_name_in_use_only_if_told_to(client, name):
    old, new = create_model(client, name, 1), create_model(client, f"{name}.next", 2)
    with pytest.raises(hashery.AlreadyExistsError, match=name):
        new.rename(name)
    assert [table.find([0])["version"][0] for table in (old, new)] == [1, 2]
    new.rename(name, replace=True)
    assert old.find([0])["version"].tolist() == [2]


def test_replacing_a_table_with_itself_loses_nothing(client, name):
    table = create_model(client, name, 1)
    table.rename(name, replace=True)
    assert table.find(KEYS).found.all()


def test_readers_see_one_whole_model_at_every_moment_of_publishing(client, name):
    model, done = create_model(client, name, 0), threading.Event()
    reads = [
        lambda: model.find(KEYS),
        lambda: model.read_rows(KEYS),
        lambda: client.find_many([(model, KEYS)])[0],
        lambda: next(model.scan()),
    ]
    newest = [0] * len(reads)

    def read(reader):
        while not done.is_set():
            got = reads[reader]()
            assert got.rows.tolist() == KEYS.tolist()
            (version,) = set(got["version"].tolist())
            assert version >= newest[reader]
            newest[reader] = version

    with ThreadPoolExecutor(len(reads)) as pool:
        readers = [pool.submit(read, reader) for reader in range(len(reads))]
        try:
            for version in range(1, 51):
                create_model(client, f"{name}.next", version).rename(name, replace=True)
                assert model.find([0])["version"].tolist() == [version]
            wait_until(
                lambda: min(newest) == 50 or any(reader.done() for reader in readers),
                "every reader to see the last model",
            )
        finally:
            done.set()
            for reader in readers:
                reader.result()


def test_one_call_looks_up_several_tables(client, name):
    users = create_model(client, name, 5)
    cells = client.create_table(f"{name}.cells", key=("int32", 2), columns={"a": "int8"})
    cells.insert([[1, 2]], {"a": [9]})
    lookups = [(users, [3, -1]), (cells, [[0, 0], [1, 2]]), (users, [4], []), (cells, [], "a")]
    got = client.find_many(lookups)
    assert [each.rows.tolist() for each in got] == [[3, -1], [-1, 0], [4], []]
    assert [list(each.columns) for each in got] == [["version"], ["a"], [], ["a"]]
    assert (got[0]["version"].tolist(), got[1]["a"].tolist()) == ([5, 0], [0, 9])
    assert client.find_many([]) == []


def test_one_call_takes_1024_lookups(client, name):
    table = create_model(client, name, 1)
    got = client.find_many((table, [number % 200]) for number in range(1024))
    assert [each.rows[0] for each in got] == [number % 200 for number in range(1024)]
