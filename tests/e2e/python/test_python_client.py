"""The Python client's own behaviour: connecting, arguments, results and errors."""

import pickle
import signal
import socket
import time

import numpy as np
import pytest
from deployment import each_transport
from server_process import ServerProcess, freeze

import hashery


def test_the_address_defaults_to_the_environment(cpu_server, monkeypatch):
    monkeypatch.setenv("HASHERY_SERVER", cpu_server.address)
    with hashery.connect() as client:
        assert client.address == cpu_server.address


@pytest.mark.parametrize("host", ["127.0.0.1", "LOCALHOST", "0.0.0.0"])
def test_a_proxy_is_not_used_for_this_machine(cpu_server, monkeypatch, host):
    with socket.socket() as dead_proxy:
        dead_proxy.bind(("127.0.0.1", 0))
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{dead_proxy.getsockname()[1]}")
        monkeypatch.setenv("no_grpc_proxy", "none")
        with hashery.connect(cpu_server.address.replace("127.0.0.1", host)) as client:
            assert client.info().device == "cpu"


def test_connecting_to_nothing_names_the_address():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        with pytest.raises(hashery.UnavailableError, match=f"{address}; is hasheryd running"):
            hashery.connect(address)


@pytest.mark.parametrize("pattern", ["http://{}", "{}/", "{} ", "{}00000", "unix:"])
def test_an_ill_formed_address_is_refused(cpu_server, pattern):
    with pytest.raises(hashery.InvalidArgumentError, match="HOST:PORT or unix:PATH"):
        hashery.connect(pattern.format(cpu_server.address))


def test_a_server_that_does_not_answer_runs_into_the_timeout(bin_dir):
    with ServerProcess(bin_dir) as server:
        freeze(server.process)
        try:
            with pytest.raises(hashery.DeadlineExceededError, match=r"timeout of 0\.1 s"):
                hashery.connect(server.address, timeout=0.1)
        finally:
            server.process.send_signal(signal.SIGCONT)


@each_transport
def test_the_timeout_of_a_scan_is_for_each_page(bin_dir, transport):
    with ServerProcess(bin_dir) as server, hashery.connect(server.address) as patient:
        patient.create_table("t", columns={"block": ("uint8", 2**14)}).insert(range(2**12))
        with hashery.connect(server.address, timeout=1, transport=transport) as client:
            pages = client.table("t").scan(page_rows=16)
            next(pages)
            time.sleep(1.1)
            next(pages)
            freeze(server.process)
            try:
                with pytest.raises(hashery.DeadlineExceededError, match="timeout of 1 s"):
                    list(pages)
            finally:
                server.process.send_signal(signal.SIGCONT)


def test_leaving_a_with_block_closes_the_client_and_keeps_its_tables(cpu_client, name):
    with hashery.connect(cpu_client.address) as client:
        table = client.create_table(name)
        table.insert([1])
    with pytest.raises(hashery.Error, match="closed"):
        table.find([1])
    assert len(cpu_client.table(name)) == 1


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("int32", ("int32", ())),
        (np.float32, ("float32", ())),
        (np.dtype(">u2"), ("uint16", ())),
        (bool, ("bool", ())),
        (("bfloat16", 8), ("bfloat16", (8,))),
        ((np.uint8, [2, np.int64(3)]), ("uint8", (2, 3))),
        (hashery.TensorType("int8", (4,)), ("int8", (4,))),
    ],
    ids=str,
)
def test_a_type_is_a_dtype_with_an_optional_shape(cpu_client, name, given, expected):
    cpu_client.create_table(name, columns={"value": given})
    assert cpu_client.table(name).columns == {"value": expected}


def with_default(default):
    return {"columns": {"a": "int8"}, "defaults": {"a": default}}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"key": "integer"}, "key: got 'integer', expected one of bool, int8"),
        ({"key": None}, "key: got None"),
        ({"key": ("int32", 1.5)}, "key shape: got 1.5"),
        ({"columns": {"a": "complex64"}}, "column \"a\": got 'complex64'"),
        ({"columns": {1: "int8"}}, "column name: got 1"),
        ({"columns": ["a"]}, "columns: got 'list', expected a dict"),
        ({"index": "tree"}, "index: got 'tree', expected one of linear"),
        ({"capacity": 1e6}, "capacity: got 1000000.0, expected an integer"),
        ({"capacity": 2**63}, "capacity: .* fits int64"),
        ({"max_rows": 0}, "max_rows: got 0, expected at least 1"),
        ({"when_full": "drop"}, "when_full: got 'drop', expected one of refuse, evict"),
        ({"reuse_rows": "false"}, "reuse_rows: got 'false', expected True or False"),
        ({"ttl": 0}, "ttl: got 0, expected seconds above 0"),
        ({"ttl": "1h"}, "ttl: got '1h', expected a number"),
        ({"ttl": np.timedelta64(5, "ns")}, "ttl: .* expected a number"),
        ({"ttl": 10**400}, "ttl: .* fits float64"),
        ({"defaults": {"a": 1}}, "defaults: got 'a', expected a name in columns"),
        ({"defaults": 1}, "defaults: got 'int', expected a dict"),
        (with_default(300), 'column "a": default: got 300, expected -128 to 127'),
        (with_default(0.5), 'column "a": default: got 0.5, expected int8'),
        (with_default([1, 2]), "default: got .* expected one number"),
        (with_default(hashery.Normal), "default: got .* expected one number"),
        (with_default(hashery.Normal("0")), "default: mean: got '0'"),
        (with_default(hashery.Uniform(seed=-1)), "default: seed: got -1, .* fits uint64"),
        ({"memory_limit": "lots"}, "memory_limit: got 'lots', expected a number of bytes, or"),
        ({"memory_limit": 0}, "memory_limit: got 0, expected at least 1"),
        ({"name": b"users"}, "name: got b'users', expected a string"),
        ({"name": "\ud800"}, "name: .* valid Unicode"),
    ],
    ids=ascii,
)
def test_a_wrong_option_is_named(cpu_client, name, options, cause):
    with pytest.raises(hashery.InvalidArgumentError, match=cause):
        cpu_client.create_table(**{"name": name} | options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"transport": "tcp"}, "transport: got 'tcp', expected one of auto, grpc, same_host"),
        ({"channels": 0}, "channels: got 0, expected 1 to 64"),
        ({"timeout": 0}, "timeout: got 0, expected seconds above 0"),
        ({"progress": "no"}, "progress: got 'no', expected True or False"),
    ],
    ids=ascii,
)
def test_a_wrong_option_of_connect_is_named(cpu_server, options, cause):
    with pytest.raises(hashery.InvalidArgumentError, match=cause):
        hashery.connect(cpu_server.address, **options)


@pytest.mark.parametrize(
    ("given", "size"), [(2**24, 2**24), ("16MiB", 2**24), ("0.02 gb", 2 * 10**7)]
)
def test_a_session_keeps_to_its_memory_limit(cpu_client, name, given, size):
    table = cpu_client.create_table(name, columns={"block": ("uint8", 4096)}, memory_limit=given)
    grid = cpu_client.create_grid(f"{name}.grid", 1, memory_limit=given)
    assert table.describe().memory_limit_bytes == grid.describe().memory_limit_bytes == size
    with pytest.raises(hashery.ResourceExhaustedError, match="memory"):
        table.insert(np.arange(10_000))
    assert table.insert([5]).rows.tolist() == [0]


def test_a_wrong_insert_names_the_choices(cpu_client, name):
    table = cpu_client.create_table(name, columns={"a": "int8", "b": "int8"})
    with pytest.raises(hashery.InvalidArgumentError, match='column "c": the table has a, b'):
        table.insert([1], {"c": [1]})
    with pytest.raises(hashery.InvalidArgumentError, match="expected one of keep, replace"):
        table.insert([1], on_conflict="update")
    with pytest.raises(hashery.InvalidArgumentError, match="expected one of insert, skip"):
        table.insert([1], on_missing="ignore")
    with pytest.raises(hashery.InvalidArgumentError, match="return_columns: got True"):
        table.insert([1], return_columns=True)
    assert len(table) == 0


def test_a_wrong_lookup_says_what_a_lookup_is(cpu_client, name):
    table = cpu_client.create_table(name)
    for lookups in ([(name, [1])], (table, [1]), {table: [1]}, [(table,)], None):
        with pytest.raises(hashery.InvalidArgumentError, match=r"expected a list of \(table, keys"):
            cpu_client.find_many(lookups)


def test_a_lookup_in_a_table_of_another_server_is_refused(bin_dir, cpu_client, name):
    cpu_client.create_table(name)
    with (
        ServerProcess(bin_dir) as server,
        hashery.connect(server.address) as other,
        pytest.raises(hashery.InvalidArgumentError, match=f"a table at {cpu_client.address}"),
    ):
        cpu_client.find_many([(other.create_table(name), [1])])


@pytest.mark.parametrize(
    ("columns", "expected"), [(None, ["aa", "bb"]), ([], []), (["bb"], ["bb"]), ("bb", ["bb"])]
)
def test_find_returns_the_columns_asked_for(cpu_client, name, columns, expected):
    table = cpu_client.create_table(name, columns={"aa": "int8", "bb": "int8"})
    got = table.find([1], columns=columns)
    assert list(got.columns) == expected
    assert ("aa" in got) == ("aa" in expected)
    with pytest.raises(KeyError, match="cc"):
        got["cc"]


@each_transport
def test_returned_arrays_are_writable_and_have_the_documented_dtypes(cpu_client, name):
    table = cpu_client.create_table(name, columns={"a": "float16", "b": "bfloat16"})
    done, got, gone = table.insert([1]), table.find([1]), table.erase([1])
    voxels = cpu_client.voxelize([[0, 0, 0]], 1)
    arrays = {
        "int64": [done.rows, got.rows, voxels.point_indices, voxels.point_row_splits],
        "bool": [done.inserted, got.found, gone.erased],
        "int32": [voxels.voxel_coords],
        "float16": [got["a"]],
        "float32": [got["b"]],
    }
    for dtype, group in arrays.items():
        for array in group:
            assert (array.dtype, array.flags.writeable) == (dtype, True)


def test_reprs_sum_up(cpu_client, name):
    table = cpu_client.create_table(name, columns={"v": ("float32", 64)})
    address = cpu_client.address
    assert repr(cpu_client) == f"<hashery.Client at {address}, over same_host>"
    assert repr(table) == f"<hashery.Table '{name}' at {address}: key int64, columns v float32[64]>"
    assert "2 of 3 keys inserted" in repr(table.insert([1, 2, 1]))
    assert "1 of 2 keys found, columns ['v']" in repr(table.find([1, 3]))
    assert "2 rows, columns ['v']" in repr(next(table.scan()))
    assert "1 of 1 keys erased" in repr(table.erase([1]))
    assert "2 points in 1 voxels" in repr(cpu_client.voxelize([[0, 0, 0]] * 2, 1))


def test_an_empty_table_is_still_true(cpu_client, name):
    assert cpu_client.create_table(name)


def test_an_error_keeps_its_class_and_code_between_processes(cpu_client, name):
    with pytest.raises(hashery.Error) as raised:
        cpu_client.table(name)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert type(copy) is hashery.NotFoundError
    assert (copy.code, str(copy)) == ("NOT_FOUND", str(raised.value))


def test_a_result_cannot_be_unpacked(cpu_client, name):
    table, grid = cpu_client.create_table(name), cpu_client.create_grid(f"{name}.grid", 1)
    results = table.insert([1]), table.find([1]), table.read_rows([0]), grid.find([[0, 0, 0]])
    for result in results:
        with pytest.raises(TypeError, match=f"'{type(result).__name__}' object is not iterable"):
            _, _ = result
