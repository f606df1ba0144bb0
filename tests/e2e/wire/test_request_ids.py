"""The server applies a write with a request id once, and repeats its first answer."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import wire
from wire import tensor


def request_id(sequence, client=77, **fields):
    return {"client": client, "sequence": sequence} | fields


def add_ones(name, keys, identity, **fields):
    return fields | {
        "name": name,
        "keys": tensor(keys),
        "columns": [{"name": "count", "values": tensor([1] * len(keys))}],
        "on_conflict": "ON_CONFLICT_ADD",
        "request_id": identity,
    }


@pytest.fixture(params=["at once", "after a kill", "after a snapshot and a kill"])
def interrupt(deployment, request):
    def run():
        if "snapshot" in request.param:
            for info in deployment.client.list():
                deployment.client.snapshot(info.name)
        if "kill" in request.param:
            deployment.restart(signal.SIGKILL)

    return run


def test_every_kind_of_write_applies_once_and_repeats_its_first_answer(deployment, interrupt):
    client, address = deployment.client, deployment.address
    table = client.create_table("table", columns={"count": "int64"})
    grid = client.create_grid("grid", 1)
    points = tensor([[0, 0, 0], [5, 5, 5], [9, 9, 9], [np.nan, 0, 0], [0, 0, 0]], "float64")
    far = {"outside": {"sphere": {"center": [0, 0, 0], "radius": 10}}}
    writes = [
        ("ClearSession", {"name": "table"}),
        ("ImportRows", {"name": "table", "batch": {"rows": tensor([0]), "keys": tensor([1])}}),
        ("Insert", add_ones("table", [5, 9, 5, 1], None)),
        ("Erase", {"name": "table", "keys": tensor([9, 8, 9])}),
        ("InsertPoints", {"name": "grid", "points": points}),
        ("EraseVoxels", {"name": "grid", "cells": tensor([[5, 5, 5], [1, 1, 1]], "int32")}),
        ("EraseVoxels", {"name": "grid", "filter": far}),
        ("CreateSession", {"name": "made", "grid": {"voxel_size": [1, 1, 1]}}),
    ]

    def send_all():
        replies = []
        for sequence, (method, fields) in enumerate(writes, 1):
            reply = wire.call(address, method, **fields | {"request_id": request_id(sequence)})
            # A receipt and a description are of the session as it is now.
            reply.ClearField("receipt")
            replies.append(reply.name if method.endswith("Session") else reply)
        return replies

    first = send_all()
    assert wire.array(first[2].rows).tolist() == [1, 2, 1, 0]
    assert (first[4].new_voxels, first[5].count, first[6].count) == (3, 1, 1)
    table.insert([8])
    grid.insert([[5, 5, 5], [9, 9, 9]])
    interrupt()
    assert send_all() == first
    got = table.find([1, 5, 8, 9])
    assert (got.rows.tolist(), got["count"].tolist()) == ([0, 1, 2, -1], [1, 2, 0, 0])
    assert grid.find([[0, 0, 0], [5, 5, 5], [9, 9, 9]]).counts.tolist() == [2, 1, 1]


def test_a_repeat_gets_the_rows_that_it_evicted(deployment, interrupt):
    table = deployment.client.create_table(
        "cache", columns={"count": "int64"}, max_rows=2, when_full="evict"
    )
    table.insert([1, 2], {"count": [10, 20]})
    insert = add_ones("cache", [3], request_id(1), return_evicted=True)
    first = wire.call(deployment.address, "Insert", **insert)
    assert wire.array(first.evicted.columns[0].values).tolist() == [10]
    interrupt()
    assert wire.call(deployment.address, "Insert", **insert) == first


def test_a_repeat_reads_its_columns_anew(client, name):
    table = client.create_table(name, columns={"count": "int64"})
    insert = add_ones(name, [5], request_id(1), return_columns={"names": ["count"]})
    wire.call(client.address, "Insert", **insert)
    table.insert([5], {"count": [10]}, on_conflict="add")
    repeat = wire.call(client.address, "Insert", **insert)
    assert wire.array(repeat.inserted).tolist() == [True]
    assert wire.array(repeat.columns[0].values).tolist() == [11]


def test_copies_of_a_write_that_arrive_together_apply_once(client, name):
    table = client.create_table(name, columns={"count": "int64"})
    copies = [add_ones(name, [key, -1], request_id(key)) for key in range(1, 11) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda copy: wire.call(client.address, "Insert", **copy), copies))
    assert all(wire.array(reply.inserted)[0] for reply in replies)
    assert table.find([-1, *range(1, 11)])["count"].tolist() == [10] + [1] * 10


def test_ids_of_different_clients_and_writes_without_one_all_apply(client, name):
    table = client.create_table(name, columns={"count": "int64"})
    for identity in (request_id(1), request_id(1, client=78), None, None):
        wire.call(client.address, "Insert", **add_ones(name, [5], identity))
    assert table.find([5])["count"].tolist() == [4]


def test_a_refused_write_may_use_its_id_again(client, name):
    table = client.create_table(name, columns={"count": "int64"}, max_rows=1)
    table.insert([1])
    insert = add_ones(name, [2], request_id(1))
    assert wire.refusal(client.address, "Insert", **insert)[0] == "RESOURCE_EXHAUSTED"
    table.erase([1])
    wire.call(client.address, "Insert", **insert)
    assert table.find([2])["count"].tolist() == [1]


def test_an_id_that_its_client_gave_up_is_refused(deployment, interrupt):
    table = deployment.client.create_table("table", columns={"count": "int64"})
    first, second = (add_ones("table", [5], request_id(n, oldest_pending=n)) for n in (1, 2))
    wire.call(deployment.address, "Insert", **first)
    wire.call(deployment.address, "Insert", **second)
    interrupt()
    assert wire.refusal(deployment.address, "Insert", **first)[0] == "FAILED_PRECONDITION"
    assert table.find([5])["count"].tolist() == [2]


def test_an_id_that_left_the_window_is_refused(cpu_client, name):
    table = cpu_client.create_table(name, key="int8", durability="none")
    first = {"name": name, "keys": tensor([1], "int8"), "request_id": request_id(1)}
    wire.call(cpu_client.address, "Insert", **first)
    table.erase([1])
    # The window holds 64 MiB of results, at 4 bytes a key.
    absent = {"name": name, "keys": tensor(np.zeros(2**20), "int8")}
    for sequence in range(1, 18):
        identity = request_id(sequence, client=78)
        wire.call(
            cpu_client.address,
            "Insert",
            **absent,
            on_missing="ON_MISSING_SKIP",
            request_id=identity,
        )
    assert wire.refusal(cpu_client.address, "Insert", **first)[0] == "FAILED_PRECONDITION"
    assert len(table) == 0
    cpu_client.delete(name)


@pytest.mark.parametrize(
    "identity",
    [request_id(0), request_id(1, client=0), request_id(1, oldest_pending=2)],
    ids=["no sequence", "no client", "pending from the future"],
)
def test_an_ill_formed_id_is_refused(cpu_client, name, identity):
    table = cpu_client.create_table(name, columns={"count": "int64"})
    code, cause = wire.refusal(cpu_client.address, "Insert", **add_ones(name, [5], identity))
    assert (code, "request_id" in cause, len(table)) == ("INVALID_ARGUMENT", True, 0)


def test_an_id_used_again_for_another_write_is_refused(cpu_client, name):
    table = cpu_client.create_table(name, columns={"count": "int64"})
    wire.call(cpu_client.address, "Insert", **add_ones(name, [5], request_id(1)))
    others = {
        "Insert": add_ones(name, [5, 6, 7], request_id(1)),
        "Erase": {"name": name, "keys": tensor([5]), "request_id": request_id(1)},
    }
    for method, fields in others.items():
        assert "request" in wire.refusal(cpu_client.address, method, **fields)[1]
    assert table.find([5, 6])["count"].tolist() == [1, 0]
