"""PipelineService.Run: many operations on one stream, in order, each with its own status."""

import grpc
import numpy as np
import pytest
from held_queue import MARKED_BYTES, VOXELS, await_queued, create_slow_grid, held, marked_insert
from waiting import attempts, wait_until
from wire import array, tensor
from wire_grpc import (
    KIB,
    MIB,
    Connection,
    code_of,
    column,
    on_cpu,
    operation,
    reply_in,
    table_spec,
)

from hashery._protocol import message

COUNTING = table_spec({"total": ("int64",)})


@pytest.fixture
def pipeline(connection):
    with connection.pipeline() as opened:
        yield opened


@pytest.fixture
def table(connection, name):
    connection.run("create_session", name=name, table=COUNTING)
    return name


def insert(name, keys, **options):
    return operation("insert", name=name, keys=tensor(keys), **options)


def find(name, keys, **options):
    return operation("find", name=name, keys=tensor(keys), **options)


def add_one(name, count):
    ones = [column("total", np.ones(count), "int64")]
    return insert(name, np.arange(count), columns=ones, on_conflict="ON_CONFLICT_ADD")


def codes(outcomes):
    return [code_of(outcome) for outcome in outcomes]


def rows_in(outcome):
    return array(reply_in(outcome, outcome.WhichOneof("reply")).rows).tolist()


def test_each_read_sees_exactly_the_writes_sent_before_it(connection, pipeline, name):
    names = [f"{name}-{level}" for level in ("SYNC", "ASYNC", "NONE")]
    for each in names:
        spec = COUNTING | {"durability": f"DURABILITY_{each.rpartition('-')[2]}"}
        connection.run("create_session", name=each, table=spec)
    random = np.random.default_rng(1)
    totals, sent, expected = dict.fromkeys(names, 0), [], []
    for each in random.choice(names, 700).tolist():
        count = random.choice([1, 100, 40_000], p=[0.7, 0.28, 0.02])
        is_write = random.random() < 0.5
        totals[each] += is_write
        sent.append(add_one(each, count) if is_write else find(each, np.arange(count)))
        expected.append((count, None if is_write else totals[each]))
    for outcome, (count, total) in zip(pipeline.exchange(*sent), expected, strict=True):
        reply = reply_in(outcome, "insert" if total is None else "find")
        assert reply.rows.shape == [count]
        assert total is None or array(reply.columns[0].values)[0] == total


def test_a_lookup_in_several_tables_sees_the_writes_before_it_and_no_later(pipeline, name):
    names = [f"{name}-a", f"{name}-b"]
    pipeline.exchange(*(operation("create_session", name=x, table=COUNTING) for x in names))
    both = operation("find_many", finds=[{"name": x, "keys": tensor([0])} for x in names])
    outcomes = pipeline.exchange(*[add_one(names[0], 1), add_one(names[1], 9000), both] * 30)
    seen = [[array(x.columns[0].values)[0] for x in y.find_many.finds] for y in outcomes[2::3]]
    assert seen == [[total, total] for total in range(1, 31)]


def test_sessions_are_created_renamed_and_deleted_between_their_neighbours(pipeline, name):
    other = f"{name}-renamed"
    steps = [
        (find(name, [5]), "NOT_FOUND"),
        (operation("create_session", name=name, table=COUNTING), "OK"),
        (insert(name, [4, 5]), "OK"),
        (operation("get_session", name=name), "OK"),
        (operation("rename_session", name=name, new_name=other), "OK"),
        (insert(name, [6]), "NOT_FOUND"),
        (find(other, [5]), "OK"),
        (operation("clear_session", name=other), "OK"),
        (insert(other, [5]), "OK"),
        (operation("list_sessions"), "OK"),
        (operation("delete_session", name=other), "OK"),
        (find(other, [5]), "NOT_FOUND"),
    ]
    outcomes = pipeline.exchange(*[sent for sent, _ in steps] * 5)
    assert codes(outcomes) == [code for _, code in steps] * 5
    for first in range(0, len(outcomes), len(steps)):
        assert outcomes[first + 3].get_session.size == 2
        assert (rows_in(outcomes[first + 6]), rows_in(outcomes[first + 8])) == ([1], [0])
        assert {x.name: x.size for x in outcomes[first + 9].list_sessions.sessions}[other] == 1


def test_the_calls_for_upkeep_and_information_can_be_piped(pipeline, table, server):
    assert pipeline.run("reserve", name=table, capacity=50_000).capacity >= 50_000
    assert pipeline.run("shrink", name=table).capacity < 50_000
    slab = pipeline.run("set_index", name=table, index="INDEX_KIND_SLAB").index
    assert pipeline.run("get_stats", name=table).index == slab == 3
    assert pipeline.run("get_server_info").device == server.device


def test_a_failure_has_the_status_of_the_call_by_itself_and_spares_its_neighbours(
    connection, pipeline, name
):
    connection.run("create_session", name=name, table=table_spec(max_rows=4))
    faults = [
        {"name": "absent", "keys": tensor([1])},
        {"name": name, "keys": tensor([1], "int32")},
        {"name": name, "keys": tensor(np.arange(10_000))},
    ]
    sent = [insert(name, [0])]
    for key, fault in enumerate(faults, 1):
        sent += [operation("insert", **fault), insert(name, [key])]
    outcomes = pipeline.exchange(*sent)
    assert [rows_in(outcome) for outcome in outcomes[::2]] == [[0], [1], [2], [3]]
    assert codes(outcomes[1::2]) == ["NOT_FOUND", "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"]
    for fault, outcome in zip(faults[:2], outcomes[1::2], strict=False):
        assert connection.start("insert", **fault).details() == outcome.message


def test_an_operation_without_a_request_fails_and_the_stream_goes_on(pipeline, table):
    outcomes = pipeline.exchange(message("Operation"), insert(table, [1]))
    assert codes(outcomes) == ["INVALID_ARGUMENT", "OK"]


@pytest.mark.parametrize("cause", ["NOT_FOUND", "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"])
def test_after_success_applies_nothing_after_a_gap(connection, pipeline, name, cause):
    connection.run("create_session", name=name, table=table_spec(max_rows=5))
    failing = {
        "NOT_FOUND": insert("absent", [9], after_success=True),
        "INVALID_ARGUMENT": insert(name, [[9]], after_success=True),
        "RESOURCE_EXHAUSTED": insert(name, np.arange(100), after_success=True),
    }[cause]
    first, second, third, fourth = (insert(name, [key], after_success=True) for key in range(4))
    outcomes = pipeline.exchange(first, second, failing, third, fourth, find(name, range(4)), third)
    assert codes(outcomes) == ["OK", "OK", cause, "ABORTED", "ABORTED", "OK", "OK"]
    assert rows_in(outcomes[5]) == [0, 1, -1, -1]


def test_after_success_remembers_a_failure_that_was_already_answered(pipeline, table):
    assert codes(pipeline.exchange(find("absent", [1]))) == ["NOT_FOUND"]
    assert codes(pipeline.exchange(insert(table, [1], after_success=True))) == ["ABORTED"]


def test_a_request_id_makes_a_piped_write_apply_once(pipeline, table):
    write = add_one(table, 3)
    write.insert.request_id.client, write.insert.request_id.sequence = 77, 1
    first, repeat, found = pipeline.exchange(write, write, find(table, [0]))
    assert reply_in(first, "insert") == reply_in(repeat, "insert")
    assert array(found.find.columns[0].values).tolist() == [1]


def test_a_timeout_too_long_to_matter_is_no_limit(pipeline, table):
    sent = [insert(table, [1], timeout_micros=x) for x in (60 * 10**6, 2**63 - 1, 2**62, -1)]
    assert codes(pipeline.exchange(*sent)) == ["OK"] * 4


@on_cpu
@pytest.mark.parametrize("waits_for", ["its session", "the operation before it"])
def test_an_operation_that_does_not_start_in_time_is_dropped(
    connection, pipeline, table, waits_for
):
    grid = f"{table}-grid"
    create_slow_grid(connection, grid)
    point = {"name": grid, "points": tensor([[-9, 0, 0]], "float32")}
    late = {
        "its session": operation("insert_points", **point, timeout_micros=1),
        "the operation before it": insert(table, [1], timeout_micros=1, after_success=True),
    }[waits_for]
    with held(connection, grid):
        pipeline.send(operation("insert_points", **marked_insert(grid)), late)
        pipeline.send(insert(table, [2], after_success=True), insert(table, [3]))
        await_queued(connection, MARKED_BYTES)
    pipeline.half_close()
    assert codes(pipeline.outcomes) == ["OK", "DEADLINE_EXCEEDED", "ABORTED", "OK"]
    assert (connection.session(grid).size, connection.session(table).size) == (VOXELS + 1, 1)


@pytest.mark.parametrize("count", [0, 600])
def test_after_a_half_close_every_operation_is_answered_and_the_stream_ends(pipeline, table, count):
    pipeline.send(*(insert(table, [key]) for key in range(count)))
    pipeline.half_close()
    assert [rows_in(outcome) for outcome in pipeline.outcomes] == [[row] for row in range(count)]
    assert pipeline.outcomes.code() == grpc.StatusCode.OK


def test_a_cancelled_stream_has_applied_a_prefix_of_its_writes(connection, pipeline, table):
    pipeline.send(*(insert(table, np.arange(100) + 100 * part) for part in range(2000)))
    assert codes([next(pipeline.outcomes)]) == ["OK"]
    pipeline.cancel()
    connection.await_usage(streams=0)
    rows = array(connection.run("find", name=table, keys=tensor(np.arange(200_000))).rows)
    applied = np.count_nonzero(rows >= 0)
    assert applied % 100 == 0
    assert rows[:applied].tolist() == list(range(max(applied, 100)))


@pytest.mark.parametrize(("reply_bytes", "count"), [(64 * KIB, 700), (2 * MIB, 100)])
def test_the_server_runs_only_so_far_ahead_of_a_reader(
    connection, pipeline, name, reply_bytes, count
):
    spec = table_spec({"block": ("uint8", 4 * KIB)})
    connection.run("create_session", name=name, table=spec)
    pipeline.send(*[find(name, np.arange(reply_bytes // (4 * KIB)))] * count)
    wait_until(lambda: connection.info().usage.queued_bytes > 8 * MIB, "unread replies")
    for key in range(50):
        assert array(connection.run("insert", name=name, keys=tensor([key])).rows) == [key]
    in_transit = 8 * MIB // reply_bytes
    ahead = connection.session(name).counters.requests - 50
    assert ahead <= min(256, 64 * MIB // reply_bytes) + in_transit
    pipeline.half_close()
    assert codes(pipeline.outcomes) == ["OK"] * count


def test_neighbours_share_launches(connection, pipeline, table):
    for _ in attempts("a shared launch"):
        outcomes = pipeline.exchange(*(insert(table, np.arange(key + 1)) for key in range(200)))
        assert [rows_in(outcome)[-1] for outcome in outcomes] == list(range(200))
        counters = connection.session(table).counters
        assert counters.requests % 200 == 0
        if counters.launches < counters.requests:
            break


def test_a_stopping_server_ends_open_streams_and_keeps_what_it_answered(deployment):
    with Connection(deployment.address) as connection:
        connection.run("create_session", name="kept", table=COUNTING)
        with connection.pipeline() as idle, connection.pipeline() as busy:
            idle.run("get_server_info")
            busy.send(*(insert("kept", [key]) for key in range(5000)))
            answered = codes([next(busy.outcomes)])
            deployment.stop()
            with pytest.raises(grpc.RpcError) as ended:
                answered.extend(map(code_of, busy.outcomes))
            assert ended.value.code() == idle.outcomes.code() == grpc.StatusCode.UNAVAILABLE
    assert set(answered) <= {"OK", "UNAVAILABLE"}
    deployment.start()
    with Connection(deployment.address) as connection:
        assert connection.session("kept").size >= answered.count("OK")
