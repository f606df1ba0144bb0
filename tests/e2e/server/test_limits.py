"""A request past the server's limits on messages and memory is refused, and changes nothing."""

import numpy as np
import pytest
import wire
from refusals import assert_as_filled, assert_refused, create_filled
from server_process import ServerProcess
from wire import tensor

import hashery


@pytest.fixture(scope="module")
def small_server(bin_dir, server):
    with ServerProcess(bin_dir, "--max-message-size", "1MiB", device=server.device) as process:
        yield process


@pytest.fixture(params=["grpc", "same_host"])
def small_messages(small_server, request):
    with hashery.connect(small_server.address, transport=request.param) as client:
        yield client


def test_a_request_over_the_size_limit_is_refused(small_messages, name):
    table = create_filled(small_messages, name)
    keys = np.arange(2**17 + 1)
    refusal = wire.refusal(small_messages.address, "Erase", name=name, keys=tensor(keys))
    assert_refused(refusal, "RESOURCE_EXHAUSTED", "1048576|1 ?MiB")
    with pytest.raises(hashery.ResourceExhaustedError, match=r"1048576.*-size.*allow_split"):
        table.erase(keys)
    assert_as_filled(table)


def test_a_find_whose_reply_is_over_the_size_limit_is_refused(small_messages, name):
    create_filled(small_messages, name)
    lookup = {"name": name, "keys": tensor(np.arange(100_000))}
    assert_refused(
        wire.refusal(small_messages.address, "Find", **lookup), "RESOURCE_EXHAUSTED", "reply"
    )
    rows = wire.call(small_messages.address, "Find", **lookup, columns={}).rows
    assert (wire.array(rows) >= 0).sum() == 2


def test_an_insert_whose_reply_is_over_the_size_limit_adds_nothing(small_messages, name):
    table = small_messages.create_table(name, key="int32")
    with pytest.raises(hashery.ResourceExhaustedError, match="reply"):
        table.insert(np.arange(200_000))
    assert len(table) == 0


def test_returned_columns_count_towards_the_size_of_a_reply(small_messages, name):
    table = create_filled(small_messages, name)
    keys = np.arange(100_000)
    for method, fields in {
        "Insert": {"name": name, "keys": tensor(keys), "return_columns": {"names": ["pair"]}},
        "ReadRows": {"name": name, "rows": tensor(keys)},
        "FindMany": {"finds": [{"name": name, "keys": tensor(keys[:25_000])}] * 4},
    }.items():
        refusal = wire.refusal(small_messages.address, method, **fields)
        assert_refused(refusal, "RESOURCE_EXHAUSTED", "reply")
    assert_as_filled(table)


def test_evicted_rows_that_would_not_fit_the_reply_stay_in_the_table(small_messages, name):
    columns = {"block": ("uint8", 4096)}
    table = small_messages.create_table(name, columns=columns, max_rows=300, when_full="evict")
    table.insert(np.arange(300))
    with pytest.raises(hashery.ResourceExhaustedError, match="reply"):
        table.insert(np.arange(300, 600), return_evicted=True)
    assert table.find(np.arange(300), columns=[]).found.all()


@pytest.mark.parametrize("page_rows", [None, 10**6])
def test_a_scan_cuts_its_pages_to_the_size_limit(small_messages, name, page_rows):
    table = small_messages.create_table(name, columns={"block": ("uint8", 4096)})
    table.insert(np.arange(1000))
    sizes = [len(page) for page in table.scan(page_rows=page_rows)]
    assert sum(sizes) == 1000
    assert max(sizes) * 4096 < 2**20


def test_a_voxelize_whose_reply_is_over_the_size_limit_is_refused(small_messages):
    points = np.arange(100_000, dtype=np.float32)[:, None]
    with pytest.raises(hashery.ResourceExhaustedError, match="reply"):
        small_messages.voxelize(points, [1])
    assert len(small_messages.voxelize(points, [1], max_voxels=10).voxel_coords) == 10


@pytest.fixture(scope="module")
def little_memory(bin_dir, server):
    with (
        ServerProcess(bin_dir, "--memory-limit", "64MiB", device=server.device) as process,
        hashery.connect(process.address) as client,
    ):
        yield client


def test_an_insert_past_the_memory_limit_leaves_the_table_whole(little_memory, name):
    table = little_memory.create_table(name, columns={"block": ("uint8", 4096)})
    table.insert([-1], {"block": np.full((1, 4096), 9)})
    with pytest.raises(hashery.ResourceExhaustedError, match="memory"):
        table.insert(np.arange(20_000))
    assert len(table) == 1
    got = table.find([-1, 0])
    assert got.rows.tolist() == [0, -1]
    assert (got["block"][0] == 9).all()
    assert table.insert([5]).rows.tolist() == [1]
    little_memory.delete(name)


@pytest.mark.parametrize("index", ["linear", "cuckoo", "slab"])
def test_room_past_the_memory_limit_is_refused_and_nothing_is_kept(little_memory, name, index):
    table = create_filled(little_memory, name)
    table.set_index(index)
    for call in (lambda: table.reserve(10**8), lambda: table.import_rows([10**8], [7])):
        with pytest.raises(hashery.ResourceExhaustedError, match="memory"):
            call()
        assert little_memory.info().memory_bytes < 2**24
    assert_as_filled(table)
    little_memory.delete(name)


def test_a_table_past_the_memory_limit_is_not_created(little_memory, name):
    with pytest.raises(hashery.ResourceExhaustedError, match="memory"):
        little_memory.create_table(name, capacity=10**8)
    assert name not in [session.name for session in little_memory.list()]


def test_a_voxelize_past_the_memory_limit_is_refused_and_the_next_works(little_memory):
    points = np.arange(5_000_000, dtype=np.float32)[:, None]
    with pytest.raises(hashery.ResourceExhaustedError, match="memory"):
        little_memory.voxelize(points, [1])
    assert len(little_memory.voxelize(points[:10], [1]).voxel_coords) == 10


def test_deleting_a_table_makes_room_for_another(little_memory, name):
    for _ in range(4):
        table = little_memory.create_table(name, columns={"block": ("uint8", 4096)})
        assert table.insert(np.arange(6000)).inserted.all()
        info = little_memory.info()
        assert 6000 * 4096 <= info.memory_bytes <= info.memory_limit_bytes
        little_memory.delete(name)
