"""Eight processes on shared tables, each by its own way in, get results that an order explains."""

import itertools
import multiprocessing
import queue

import pytest
from mixed_caller import call_tables
from models.serial_order import LANES, Call, TableModel, find_serial_order
from waiting import attempts

import hashery

INDEXES = ("linear", "cuckoo")
WAYS = ["grpc", "grpc", "pipeline", "pipeline", "same_host", "same_host"]


@pytest.fixture(scope="module")
def histories(server):
    ways = WAYS + (["same_host"] if server.device == "cpu" else ["gpu"]) * 2
    if "gpu" in ways:
        pytest.importorskip("torch")
    names = [f"eight-processes.{index}" for index in INDEXES]
    with hashery.connect(server.address) as client:
        for name, index in zip(names, INDEXES, strict=True):
            client.create_table(name, columns={"wide": ("int64", len(LANES))}, index=index)
    context = multiprocessing.get_context("spawn")
    barrier, results = context.Barrier(len(ways)), context.Queue()
    processes = [
        context.Process(target=call_tables, args=(server.address, names, *pair, barrier, results))
        for pair in zip(ways, itertools.count())
    ]
    reports = []
    try:
        for process in processes:
            process.start()
        for _ in attempts("the callers' results"):
            assert not any(process.exitcode for process in processes), "see the caller's traceback"
            try:
                reports.append(results.get(timeout=0.1))
            except queue.Empty:
                continue
            if len(reports) == len(ways):
                break
    finally:
        for process in processes:
            process.kill()
            process.join()
    assert all(buffers >= 4 for _, _, buffers in reports), "staging buffers were not in use"
    return [history for _, history, _ in sorted(reports)]


def test_a_serial_order_explains_every_result(histories):
    order = find_serial_order(histories, len(INDEXES))
    assert order is not None
    turns = len(list(itertools.groupby(order)))
    assert turns > 4 * len(histories), "the processes hardly overlapped"


@pytest.mark.parametrize("part", [0, 1, 2], ids=["flag", "row", "value"])
def test_no_order_explains_one_wrong_result(histories, part):
    position, call = next((i, c) for i, c in enumerate(histories[-1]) if c.action == "insert")
    flags, rows, digest = call.result
    wrong = ((not flags[0], *flags[1:]), (rows[0] + 1, *rows[1:]), digest ^ 1)[part]
    spoiled = list(histories[-1])
    spoiled[position] = call._replace(result=(*call.result[:part], wrong, *call.result[part + 1 :]))
    assert find_serial_order([*histories[:-1], spoiled], len(INDEXES)) is None


@pytest.mark.parametrize(("find_start", "order"), [(0.5, (1, 0)), (2, None)])
def test_no_order_explains_a_find_that_misses_a_finished_insert(find_start, order):
    calls = [Call(0, "insert", (5,), 1, 0, 1), Call(0, "find", (5,), 0, find_start, 3)]
    histories = [[call._replace(result=TableModel().apply(call)[1])] for call in calls]
    assert find_serial_order(histories, 1) == order
