"""A stream of frames goes into one table in several calls, and says how far it got."""

import signal
from itertools import pairwise

import numpy as np
import pytest
from deployment import Deployment
from numpy.testing import assert_array_equal

import hashery

pa = pytest.importorskip("pyarrow")

LIMIT = ("--max-message-size", "64KiB")
# Each of these batches is over the limit.
BATCH = 5000
COLUMNS = {"n": "int64"}


def batch(number, rows=BATCH):
    ids = np.arange(number * rows, (number + 1) * rows)
    return pa.record_batch({"id": ids, "n": -ids})


@pytest.fixture(scope="module")
def small_server(bin_dir):
    with Deployment(bin_dir, "cpu", flags=LIMIT) as started:
        yield started


@pytest.fixture(params=["grpc", "same_host"])
def client(small_server, request):
    return small_server.connect(transport=request.param)


def assert_has_first(table, count):
    ids = np.arange(count)
    assert_array_equal(table.find(ids)["n"], -ids)
    assert len(table) == count


def failure_of(table, batches, kind, cause):
    with pytest.raises(kind, match=cause) as caught:
        table.insert(batches, key="id")
    error = caught.value
    assert f"; the first {error.applied} rows were applied" in str(error)
    return error


@pytest.mark.parametrize("is_in_memory", [True, False])
def test_rows_past_the_size_limit_apply_in_order(client, name, is_in_memory):
    random = np.random.default_rng(0)
    table = client.create_table(name, columns=COLUMNS)
    ids, ends = random.integers(0, 9000, 20_000), [0, 0, 1, 30, 9000, 9100, 9101, 20_000]
    frame = pa.table({"id": ids, "n": np.arange(len(ids))})
    frame = pa.concat_tables(frame[start:stop] for start, stop in pairwise(ends))
    done = table.insert(frame if is_in_memory else frame.to_reader(), key="id", on_conflict="max")

    model = client.create_table(f"{name}.model", columns=COLUMNS)
    expected = model.insert(ids, {"n": frame["n"]}, on_conflict="max", allow_split=True)
    assert_array_equal(done.rows, expected.rows, strict=True)
    assert_array_equal(done.inserted, expected.inserted, strict=True)
    assert_array_equal(table.find(ids)["n"], model.find(ids)["n"])


def test_a_stream_is_read_only_a_little_ahead_of_the_table(client, name):
    table, behind = client.create_table(name, columns=COLUMNS, durability="none"), []

    def batches():
        for number in range(6):
            behind.append(number * BATCH - len(table))
            yield batch(number)

    table.insert(batches(), key="id")
    assert max(behind) < BATCH
    assert_has_first(table, 6 * BATCH)


def test_a_source_may_fill_the_same_arrays_for_each_batch(client, name):
    table, arrays = (
        client.create_table(name, columns=COLUMNS),
        np.zeros(10, [("id", "i8"), ("n", "i8")]),
    )

    def batches():
        for start in range(0, 50, 10):
            arrays["id"] = np.arange(start, start + 10)
            arrays["n"] = -arrays["id"]
            yield arrays

    table.insert(batches(), key="id")
    assert_has_first(table, 50)


def test_small_batches_share_a_call(client, name):
    table = client.create_table(name, columns=COLUMNS)
    table.insert((batch(number, rows=1) for number in range(200)), key="id")
    assert table.describe().counters.requests < 10
    assert_has_first(table, 200)


def test_a_bad_batch_ends_a_stream_but_keeps_all_of_a_frame_out(client, name):
    table = client.create_table(name, columns=COLUMNS)
    frame = pa.Table.from_batches(
        [batch(0), batch(1), pa.record_batch({"id": [1, 2], "n": [1, None]})]
    )
    cause = f'"n": got a null in row {2 * BATCH + 1}'
    with pytest.raises(hashery.InvalidArgumentError, match=cause):
        table.insert(frame, key="id")
    assert len(table) == 0
    assert (
        failure_of(table, frame.to_reader(), hashery.InvalidArgumentError, cause).applied
        == 2 * BATCH
    )
    assert_has_first(table, 2 * BATCH)


def test_a_frame_that_fits_a_message_applies_wholly_or_not_at_all(cpu_client, name):
    table = cpu_client.create_table(name, columns=COLUMNS, max_rows=399_999, durability="none")
    with pytest.raises(hashery.ResourceExhaustedError):
        table.insert(pa.Table.from_batches(batch(x, rows=200_000) for x in range(2)), key="id")
    assert len(table) == 0


def test_a_source_that_fails_is_the_cause_of_an_error_with_the_count(client, name):
    table = client.create_table(name, columns=COLUMNS)

    def batches(count):
        yield from map(batch, range(count))
        raise OSError("the file is cut short")

    with pytest.raises(OSError, match="cut short"):
        table.insert(batches(0), key="id")
    error = failure_of(table, batches(2), hashery.Error, "OSError: the file is cut short")
    assert (error.applied, type(error.__cause__)) == (2 * BATCH, OSError)
    assert_has_first(table, 2 * BATCH)


def test_nothing_follows_a_part_that_is_refused(client, name):
    table = client.create_table(name, columns=COLUMNS, max_rows=BATCH + 100)
    later = pa.record_batch({"id": [0] * BATCH, "n": [7] * BATCH})
    with pytest.raises(hashery.ResourceExhaustedError) as caught:
        table.insert([batch(0), batch(1), later], key="id", on_conflict="replace")
    assert caught.value.applied == BATCH
    assert_has_first(table, BATCH)


def test_a_stream_never_goes_on_into_a_table_that_replaced_its_own(client, name):
    table = client.create_table(name, columns=COLUMNS)
    other = client.create_table(f"{name}.other", columns=COLUMNS)

    def batches():
        yield batch(0)
        other.rename(name, replace=True)
        yield batch(1)

    assert (
        failure_of(table, batches(), hashery.AbortedError, "had the name before").applied <= BATCH
    )
    assert len(other) == 0


def test_a_stream_fails_if_a_crash_took_its_first_rows(bin_dir):
    with Deployment(bin_dir, "cpu", flags=LIMIT) as deployment:
        table = deployment.client.create_table("rows", columns=COLUMNS, durability="snapshot")

        def batches():
            yield batch(0)
            deployment.restart(signal.SIGKILL)
            yield batch(1)

        with pytest.raises(hashery.DataLossError) as caught:
            table.insert(batches(), key="id")
        assert (caught.value.applied, len(table)) == (0, 0)


def test_on_shards_a_failure_counts_the_rows_that_every_shard_has(cluster, name):
    table = cluster.client.create_table(
        name, columns=COLUMNS, max_rows=1_050_000, durability="none"
    )
    # Each is large enough to be a call of its own.
    batches = (batch(number, rows=700_000) for number in range(2))
    error = failure_of(table, batches, hashery.ResourceExhaustedError, "no shard applied its part")
    assert error.applied == 700_000
    assert_has_first(table, 700_000)
