"""Reading a table by rows, and putting the rows back."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from deployment import each_transport
from numpy.testing import assert_array_equal
from waiting import attempts, wait_until

import hashery

pytestmark = each_transport

COLUMNS = {"pair": ("float32", 2), "label": "int16"}


def create_with_gaps(client, name):
    """Row r has the key [r, -r]. Returns the table and its live rows."""
    rows = np.arange(1000)
    keys = np.c_[rows, -rows]
    table = client.create_table(name, key=("int32", 2), columns=COLUMNS, defaults={"label": -1})
    table.insert(keys, {"pair": keys / 2, "label": rows})
    is_gone = (rows % 7 == 0) | ((rows > 300) & (rows < 600)) | (rows > 990)
    table.erase(keys[is_gone])
    return table, rows[~is_gone]


def create_large(client, name):
    """64 MiB, which is more than a connection holds in flight."""
    table = client.create_table(name, columns={"block": ("uint8", 2**14)}, defaults={"block": 1})
    table.insert(np.arange(2**12))
    return table


@pytest.mark.parametrize("page_rows", [None, 1, 64, 2**62])
def test_a_scan_gives_every_live_row_in_order(client, name, page_rows):
    table, rows = create_with_gaps(client, name)
    pages = list(table.scan(page_rows=page_rows))
    assert all(1 <= len(page) <= (page_rows or 1000) for page in pages)
    assert_array_equal(np.concatenate([page.rows for page in pages]), rows)
    for page in pages:
        assert_array_equal(page.keys, np.c_[page.rows, -page.rows])
        assert_array_equal(page["pair"], page.keys / 2)
        assert_array_equal(page["label"], page.rows)


@pytest.mark.parametrize("columns", [[], ["label"], ["label", "pair"]])
def test_a_scan_and_a_read_give_the_columns_asked_for(client, name, columns):
    table, _ = create_with_gaps(client, name)
    assert list(next(table.scan(columns=columns)).columns) == columns
    assert list(table.read_rows([1], columns=columns).columns) == columns


def test_a_scan_of_no_keys_has_no_pages(client, name):
    table = client.create_table(name)
    assert list(table.scan()) == []
    table.insert([1, 2])
    table.erase([1, 2])
    assert list(table.scan()) == []


def test_rows_are_read_by_number_and_those_without_a_key_are_marked(client, name):
    table, _ = create_with_gaps(client, name)
    got = table.read_rows([8, 7, 2, 8, -1, 1000, 2**32 + 2, 2**63 - 1, -(2**63)])
    assert got.rows.tolist() == [8, -1, 2, 8, *[-1] * 5]
    assert_array_equal(got.found, got.rows >= 0)
    assert got.keys.tolist() == [[8, -8], [0, 0], [2, -2], [8, -8], *[[0, 0]] * 5]
    assert got["label"].tolist() == [8, 0, 2, 8, *[0] * 5]
    assert table.read_rows([]).keys.shape == (0, 2)


def test_a_scan_beside_writers_gives_lasting_keys_once_and_whole_pages(client, name):
    table = client.create_table(name, columns={"version": "int64", "triple": "int64"})
    keys = np.arange(4000)
    table.insert(keys, {"triple": 3 * keys})
    lasting, done = keys[::2], threading.Event()

    def rewrite():
        for version in itertools.takewhile(lambda _: not done.is_set(), itertools.count(1)):
            values = {"version": np.full(len(lasting), version)}
            table.insert(lasting, values, on_conflict="replace")

    def churn():
        random = np.random.default_rng(7)
        while not done.is_set():
            passing = 2 * random.integers(0, 6000, (2, 3000)) + 1
            table.erase(passing[0])
            table.shrink()
            table.insert(passing[1], {"triple": 3 * passing[1]})
            table.set_index(str(random.choice(["linear", "cuckoo", "slab"])))

    def versions_in_a_scan():
        pages = list(table.scan(page_rows=50))
        assert (np.diff(np.concatenate([page.rows for page in pages])) > 0).all()
        seen = np.concatenate([page.keys for page in pages])
        assert_array_equal(seen[seen % 2 == 0], lasting)
        versions = set()
        for page in pages:
            assert_array_equal(page["triple"], 3 * page.keys)
            in_page = set(page["version"][page.keys % 2 == 0].tolist())
            assert len(in_page) <= 1
            versions |= in_page
        return len(versions)

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(rewrite), pool.submit(churn)]
        try:
            overlaps = 0
            for _ in attempts("five scans that overlap with writes"):
                overlaps += versions_in_a_scan() > 1
                if overlaps == 5:
                    break
        finally:
            done.set()
            for writer in writers:
                writer.result()


def test_a_scan_stays_with_its_table_when_another_takes_the_name(client, name):
    pages = create_large(client, name).scan(page_rows=64)
    seen = [next(pages).keys]
    client.create_table(f"{name}.next").rename(name, replace=True)
    seen += [page.keys for page in pages]
    assert_array_equal(np.concatenate(seen), np.arange(2**12))


def test_an_abandoned_scan_lets_go_of_its_table(client, name):
    before = client.info().memory_bytes
    for _page in create_large(client, name).scan(page_rows=16):
        client.create_table(f"{name}.next").rename(name, replace=True)
        break
    wait_until(lambda: client.info().memory_bytes < before + 2**24, "the table's memory")


def test_a_scan_ends_with_an_error_when_its_client_is_closed(cpu_client, name, transport):
    create_with_gaps(cpu_client, name)
    with hashery.connect(cpu_client.address, transport=transport) as client:
        pages = client.table(name).scan(page_rows=1)
        next(pages)
    with pytest.raises(hashery.FailedPreconditionError, match="closed"):
        next(pages)


@pytest.mark.parametrize("index", ["linear", "cuckoo", "slab"])
def test_importing_a_scan_keeps_every_row(client, name, index):
    source, rows = create_with_gaps(client, name)
    copy = client.create_table(f"{name}.copy", key=source.key, columns=source.columns, index=index)
    for page in source.scan(page_rows=100):
        copy.import_rows(page.rows, page.keys, page.columns)
    assert copy.describe().end_row == rows[-1] + 1
    copy.import_rows([], [], end_row=source.describe().end_row)

    keys = np.c_[np.arange(1000), -np.arange(1000)]
    original, copied = source.find(keys), copy.find(keys)
    assert_array_equal(copied.rows, original.rows)
    assert_array_equal(copied["pair"], original["pair"])
    gaps = np.setdiff1d(np.arange(1000), rows)
    new_keys = np.c_[np.arange(len(gaps) + 1), np.ones(len(gaps) + 1, int)]
    assert copy.insert(new_keys).rows.tolist() == [*gaps[::-1], 1000]


def test_an_import_fills_in_defaults_and_without_reuse_leaves_its_gaps(client, name):
    table = client.create_table(name, columns=COLUMNS, defaults={"label": -1}, reuse_rows=False)
    table.import_rows([2, 5], [20, 50], {"pair": [[1, 2], [3, 4]]}, end_row=9)
    got = table.find([50, 20])
    assert (got.rows.tolist(), got["label"].tolist()) == ([5, 2], [-1, -1])
    assert table.insert([1]).rows.tolist() == [9]
