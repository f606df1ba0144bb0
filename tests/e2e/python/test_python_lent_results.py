"""Large results stay in the buffer that the server wrote, and behave like any other array."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hashery import _threads
from hashery._transport import loans

# Enough for several threads to share a copy.
COUNT = 2**18 + 3
KEYS = np.arange(COUNT)


@pytest.fixture
def transport():
    return "same_host"


@pytest.fixture
def table(cpu_client, name, monkeypatch):
    """The first thousand keys are their own rows."""
    monkeypatch.setattr(_threads, "usable_cores", lambda: 16)
    table = cpu_client.create_table(name, durability="none")
    table.insert(KEYS[:1000])
    return table


def rows_for(shift):
    return np.where(KEYS + shift < 1000, KEYS + shift, -1)


def test_results_outlast_later_calls_and_the_client(cpu_client, table, monkeypatch):
    monkeypatch.setattr(loans, "MOST_LENT_HOST_BYTES", 2**23)
    address = table.find(KEYS).rows.ctypes.data
    results = [table.find(KEYS + shift) for shift in range(4)]
    assert results[0].rows.ctypes.data == address
    assert [got.rows.flags.owndata for got in results] == [False, False, True, True]
    view = results.pop(0).rows[5:]
    assert_array_equal(table.find(KEYS[::-1]).rows, rows_for(0)[::-1])
    cpu_client.close()
    assert_array_equal(view, rows_for(0)[5:])
    for shift, got in enumerate(results, 1):
        assert_array_equal(got.rows, rows_for(shift))
        assert_array_equal(got.found, rows_for(shift) >= 0)


def test_a_thread_that_wakes_late_keeps_no_buffer_from_the_next_call(table, monkeypatch):
    never_begun = []
    monkeypatch.setattr(_threads, "hand_over", never_begun.append)
    address = table.find(KEYS).rows.ctypes.data
    assert never_begun
    assert table.find(KEYS).rows.ctypes.data == address


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:os.fork")
def test_after_a_fork_each_process_has_its_own_results(table):
    kept, written, dropped = (table.find(KEYS).rows for _ in range(3))
    assert not kept.flags.owndata
    for mark in (5, 6):
        before, (waiting, go) = written[0], os.pipe()
        if (child := os.fork()) == 0:
            try:
                os.read(waiting, 1)
                kept[:] = 7
                os._exit(int(written[0] != before or (dropped != rows_for(0)).any()))
            finally:
                os._exit(2)
        written[0], dropped = mark, rows_for(0)
        assert_array_equal(table.find(KEYS + 1).rows, rows_for(1))
        os.write(go, b".")
        os.close(go), os.close(waiting)
        assert os.waitpid(child, 0)[1] == 0
        assert_array_equal(kept, rows_for(0))
    assert written[0] == 6
    # Its buffer has private pages, which would hide the next reply.
    del written
    assert_array_equal(table.find(KEYS + 2).rows, rows_for(2))


def test_a_piece_that_fails_fails_the_whole(monkeypatch):
    monkeypatch.setattr(_threads, "usable_cores", lambda: 16)
    with pytest.raises(ZeroDivisionError):
        _threads.in_pieces(lambda piece: 1 / (100 - piece.stop), 100, 2**30)
