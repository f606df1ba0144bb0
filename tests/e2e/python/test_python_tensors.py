"""The Python client takes any library's tensors, and answers in kind."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from deployment import also_in_process
from dtypes import ALL_DTYPES, random_values
from numpy.testing import assert_array_equal
from server_process import ServerProcess
from tensor_libraries import LIBRARIES, Jax, OnlyDLPack

import hashery
from hashery._tensors import cuda
from hashery._tensors.convert import convert
from hashery._tensors.libraries import kind_of

GPU_LIBRARIES = [name for name in LIBRARIES if name.endswith("gpu")]


@pytest.fixture(params=LIBRARIES)
def library(request):
    chosen = LIBRARIES[request.param]()
    if isinstance(chosen, Jax):
        chosen.jax.config.update("jax_enable_x64", True)
    return chosen


@pytest.fixture
def gpu_client(cuda_server):
    with hashery.connect(cuda_server.address, timeout=120, transport="same_host") as client:
        yield client


def assert_in_kind(library, result, expected):
    """`result` is what NumPy's `expected` is, in tensors of the library."""
    if isinstance(expected, np.ndarray):
        assert_array_equal(library.read(result)[0], expected, strict=True)
    elif isinstance(expected, dict):
        assert list(result) == list(expected)
        for key in expected:
            assert_in_kind(library, result[key], expected[key])
    elif hasattr(expected, "__dict__"):
        assert_in_kind(library, vars(result), vars(expected))
        assert repr(result) == repr(expected)
    else:
        assert result == expected


def every_call(client, name, make, count):
    random = np.random.default_rng(count)
    keys, points = make(random.integers(0, 9000, count), "int64"), random.random((count, 4))
    points, cells = make(points * 9, "float32"), make(points[:, :3] * 9, "int32")
    options = {"max_rows": 9000, "when_full": "evict", "durability": "none"}
    table = client.create_table(name, columns={"v": ("float32", 4)}, **options)
    grid = client.create_grid(f"{name}.grid", 1, features={"f": "max"}, durability="none")
    voxelize = {"max_points_per_voxel": 3, "dense": True, "means": True, "point_voxels": True}
    with client.pipeline() as pipeline:
        return {
            "import": table.import_rows(make([0, 2], "int64"), make([-1, -2], "int64")),
            "insert": table.insert(keys, {"v": points}, return_columns="v", return_evicted=True),
            "erase": table.erase(keys[::3]),
            "find": table.find(keys),
            "find_many": client.find_many([(table, keys), (table, keys[:1])])[1],
            "read_rows": table.read_rows(keys),
            "pipeline": pipeline.submit(table.find, keys).result(),
            "points": grid.insert(points, pose=make(np.eye(4), "float64"), time=1),
            "cells": grid.erase(cells=cells[::9]),
            "voxels": grid.find(points),
            "nearest": grid.nearest(points[:50], 1),
            "voxelize": client.voxelize(
                points, make([1, 1, 1], "float32"), row_splits=make([0, count], "int64"), **voxelize
            ),
        }


@pytest.mark.parametrize(
    ("transport", "count"),
    [("grpc", 5000), *itertools.product(["auto", "in_process"], [0, 7, 5000])],
)
def test_every_call_answers_in_kind(client, name, library, count):
    expected = every_call(client, f"{name}.numpy", np.array, count)
    assert_in_kind(library, every_call(client, name, library.make, count), expected)


@also_in_process
def test_every_dtype_comes_back_as_it_went_in(client, name, library):
    random = np.random.default_rng(0)
    values = {dtype: np.nan_to_num(random_values(random, dtype, (5, 3))) for dtype in ALL_DTYPES}
    values["bfloat16"] = np.arange(15, dtype=np.float32).reshape(5, 3) / 4
    table = client.create_table(name, columns={dtype: (dtype, 3) for dtype in ALL_DTYPES})
    keys = library.make(range(5), "int64")
    table.insert(keys, {dtype: library.make(values[dtype], dtype) for dtype in ALL_DTYPES})
    got, as_numpy = table.find(keys), table.find(range(5))
    for dtype in ALL_DTYPES:
        array, name_of_dtype = library.read(got[dtype])
        assert name_of_dtype == (dtype if library.has_bfloat16 else values[dtype].dtype.name)
        assert_array_equal(array, values[dtype], err_msg=dtype)
        assert_array_equal(as_numpy[dtype], values[dtype], err_msg=dtype)


def test_any_layout_stores_the_same_values(client, name, library):
    array = np.arange(36).reshape(6, 6)
    tensor, table = library.make(array, "int64"), client.create_table(name, key=("int64", 3))
    for cut in (
        lambda x: x[:3].T,
        lambda x: x[1::2, ::2],
        lambda x: x[2:, 3:],
        lambda x: x[5:, :3],
    ):
        rows = library.read(table.insert(cut(tensor)).rows)[0]
        assert_array_equal(table.read_rows(rows).keys, cut(array))


CONVERSIONS = [
    ([-128, 127], "int64", "int8"),
    ([-129, 0], "int64", "int8"),
    ([0, 2**31], "int64", "int32"),
    ([0, 2**32 - 1], "int64", "uint32"),
    ([0, 2**63 - 1], "int64", "uint64"),
    ([-1, 5], "int64", "uint64"),
    ([2**63, 5], "uint64", "int64"),
    ([2**32 - 1, 5], "uint32", "int64"),
    ([-5, 5], "int32", "int64"),
    ([0, 1], "int32", "bool"),
    ([0, 2], "uint8", "bool"),
    ([True, False], "bool", "bfloat16"),
    ([2**24, 2**40], "int64", "float32"),
    ([2**24 + 1, 0], "int64", "float32"),
    ([2**53 + 1, 0], "int64", "float64"),
    ([255, 257], "int16", "bfloat16"),
    ([-3, 2**24 - 1], "float32", "int64"),
    ([0, 2**24], "float32", "int64"),
    ([0, 1.5], "float32", "int64"),
    ([0, np.nan], "float32", "int32"),
    ([0, -np.inf], "float64", "int64"),
    ([0, 300], "float16", "int8"),
    ([0.1, np.inf], "float64", "float32"),
    ([np.nan, 1e39], "float64", "float32"),
    ([0.1, 65520], "float32", "float16"),
    ([0.1, np.nan], "float32", "bfloat16"),
    ([0.1, 3.4e38], "float32", "bfloat16"),
    ([0.5, 2.0**17], "bfloat16", "float16"),
    ([0.5, -3], "bfloat16", "float64"),
    ([1 + 2.0**-8 + 2.0**-40, 0], "float64", "bfloat16"),
    ([1 + 2.0**-11 + 2.0**-40, 0], "float64", "float16"),
]


def test_conversions_follow_numpys_rules_on_any_device(client, name, library):
    table = client.create_table(name, columns={d: d for d in ALL_DTYPES}, durability="none")

    def outcome(convert_values):
        try:
            return str(convert_values().tolist())
        except hashery.InvalidArgumentError as error:
            return str(error)

    def store(tensor, target):
        table.insert([0, 1], {target: tensor}, on_conflict="replace")
        return table.find([0, 1])[target]

    expected, got = {}, {}
    for values, source, target in CONVERSIONS:
        case, array = (
            f"{values} {source} to {target}",
            np.array(values, source.replace("bfloat16", "float32")),
        )
        expected[case] = outcome(lambda a=array, t=target: convert(f'column "{t}"', a, t))
        got[case] = outcome(lambda a=array, s=source, t=target: store(library.make(a, s), t))
    assert got == expected
    assert sum("expected" in text for text in got.values()) == 17


def test_calls_in_parts_answer_in_kind(bin_dir, server, name, library):
    def work(client, name, make):
        options = {"max_rows": 15_000, "when_full": "evict", "durability": "none"}
        table = client.create_table(name, columns={"v": ("bfloat16", 2)}, **options)
        keys = make(np.arange(20_000), "int64")
        values = {"v": make(np.arange(40_000).reshape(-1, 2) % 200, "float32")}
        done = table.insert(keys, values, return_evicted=True, allow_split=True)
        return {"rows": done.rows, "gone": done.evicted.keys, "got": table.find(keys, columns=[])}

    with (
        ServerProcess(bin_dir, "--max-message-size", "64KiB", device=server.device) as small,
        hashery.connect(small.address) as client,
    ):
        assert_in_kind(library, work(client, name, library.make), work(client, "numpy", np.array))


@pytest.mark.parametrize("library", GPU_LIBRARIES, indirect=True)
def test_on_the_servers_gpu_nothing_passes_through_the_host(gpu_client, name, library, monkeypatch):
    table = gpu_client.create_table(name, columns={"v": ("float16", 2)}, durability="none")
    keys = library.make(np.arange(3000), "int32")
    values = library.make(np.arange(6000).reshape(2, -1) % 100, "float32").T
    points = library.make(np.random.default_rng(0).random((3000, 3)), "float32")
    calls, call = [], cuda.Gpu.call
    monkeypatch.setattr(cuda.Gpu, "call", lambda *given: calls.append(given[1]) or call(*given))
    for method in ("from_host", "values"):
        monkeypatch.setattr(type(kind_of(keys)), method, lambda *_, m=method: pytest.fail(m))
    for _ in range(3):
        table.insert(keys, {"v": values})
        got = table.find(keys)
        voxels = gpu_client.voxelize(points, 0.5, max_points_per_voxel=500, dense=True)
    assert {name for name in calls if "Memcpy" in name} == {"cuMemcpyDtoDAsync_v2"}, calls
    assert calls.count("cuMemMap") <= 2, calls
    assert_array_equal(library.read(got["v"])[0], library.read(values)[0])
    assert library.read(voxels.counts)[0].sum() == 3000


@pytest.mark.parametrize("library", ["torch_gpu"], indirect=True)
@pytest.mark.parametrize("count", [100, 2**20])
def test_calls_are_ordered_on_the_callers_stream(gpu_client, name, library, count):
    torch = library.torch
    table = gpu_client.create_table(name, durability="none")
    table.insert(np.arange(4 * count))
    streams, results = [torch.cuda.Stream(), torch.cuda.Stream()], []
    for step in range(4):
        with torch.cuda.stream(streams[step % 2]):
            keys = torch.full((count,), -1, device=library.device)
            # The keys are right only after this wait, which a copy on another stream would pass.
            torch.cuda._sleep(10**8)
            torch.arange(step * count, (step + 1) * count, out=keys)
            results.append((table.find(keys).rows == keys).all())
    torch.cuda.synchronize()
    assert [bool(result) for result in results] == [True] * 4


@pytest.mark.parametrize("library", ["torch_gpu"], indirect=True)
def test_gpu_tensors_go_through_the_host_without_a_gpu_buffer(bin_dir, cuda_server, library):
    with (
        ServerProcess(bin_dir, "--max-buffer-bytes", "4KiB", device=cuda_server.device) as server,
        hashery.connect(server.address) as client,
    ):
        rows = client.create_table("table").insert(library.make(range(9000), "int64")).rows
        assert_array_equal(library.read(rows)[0], range(9000))


@pytest.mark.parametrize("library", ["torch_cpu", "torch_gpu"], indirect=True)
@also_in_process
def test_a_call_may_mix_kinds_and_each_lookup_is_answered_in_its_own(client, name, library):
    table = client.create_table(name, columns={"v": "float32"})
    weights = library.make([1, 2], "float32").requires_grad_()
    assert library.read(table.insert([5, 9], {"v": weights}).rows)[0].tolist() == [0, 1]
    plain, in_kind = client.find_many([(table, [9]), (table, library.make([5], "int64"))])
    assert (type(plain["v"]), plain["v"].tolist()) == (np.ndarray, [2])
    assert library.read(in_kind["v"])[0].tolist() == [1]


@pytest.mark.parametrize("library", ["torch_cpu", "torch_gpu"], indirect=True)
@also_in_process
def test_a_tensor_with_nothing_but_dlpack_is_read_and_answered_by_numpy(client, name, library):
    table = client.create_table(name, columns={"v": ("bfloat16", 2), "is": "bool"})
    keys, pairs = library.make([7, 5, 9], "int32"), library.make([[1, 2], [3, 4]], "bfloat16")
    columns = {"v": pairs.T, "is": library.make([True, False], "bool")}
    done = table.insert(OnlyDLPack(keys[1:]), {k: OnlyDLPack(v) for k, v in columns.items()})
    assert type(done.rows) is np.ndarray
    got = table.find(OnlyDLPack(library.make([9, 5], "int64")))
    assert (got["v"].tolist(), got["is"].tolist()) == ([[2, 4], [1, 3]], [False, True])


def test_dlpack_strides_may_be_negative(cpu_client, name):
    keys = np.arange(12).reshape(3, 4)[::-1, ::-2]
    table = cpu_client.create_table(name, key=("int64", 2))
    assert_array_equal(table.read_rows(table.insert(OnlyDLPack(keys)).rows).keys, keys)


@also_in_process
@pytest.mark.parametrize("library", ["torch_cpu", "torch_gpu"], indirect=True)
def test_repeated_small_finds_follow_their_keys_and_the_table(client, name, library, monkeypatch):
    table = client.create_table(name, key=("int32", 2), columns={"a": ("float16", 3), "b": "int8"})
    keys = np.arange(40).reshape(20, 2)
    table.insert(keys[:15], {"a": np.arange(45).reshape(15, 3), "b": range(15)})
    usual, made = client.table(name), library.make(keys, "int32")
    monkeypatch.setattr("hashery._calls.repeated._MOST_USES", 3)
    monkeypatch.setattr(table, "_find_request", None)
    results = []

    def find_each(choices):
        for columns, step in itertools.product(choices, [1, 1, 3, 20]):
            got = table.find(made[::step], columns=columns)
            results.append((got, usual.find(keys[::step], columns=columns)))

    find_each([None, [], "b", ["b", "a"]])
    other = client.create_table(f"{name}.new", key=("int32", 2), columns={"a": "int8", "c": "int8"})
    other.insert(keys[5:], {"a": range(15)})
    other.rename(name, replace=True)
    find_each([None, "a"])
    for got, expected in results:
        assert_in_kind(library, got, expected)


@pytest.mark.parametrize("library", ["torch_cpu"], indirect=True)
def test_a_tensor_without_plain_numbers_is_refused(cpu_client, name, library):
    table, ones = cpu_client.create_table(name), library.torch.ones(2)
    for keys, cause in (
        (ones.to_sparse(), "sparse"),
        (ones.to("meta"), "meta"),
        (ones * 1j, "complex64"),
        (OnlyDLPack(ones * 1j), "complex64"),
        (ones[0], "expected int64"),
    ):
        with pytest.raises(hashery.InvalidArgumentError, match=f"keys: .*{cause}"):
            table.find(keys)


@pytest.mark.parametrize("library", ["jax_cpu", "jax_gpu"], indirect=True)
def test_jax_without_64_bits_gets_32_or_an_error(client, name, library):
    library.jax.config.update("jax_enable_x64", False)
    table = client.create_table(name)
    table.insert([5, 2**40])
    got = table.find(library.make([5, 6], "int32"))
    assert_array_equal(library.read(got.rows)[0], np.array([0, -1], np.int32), strict=True)
    assert library.read(got.found + 1)[0].tolist() == [2, 1]
    with pytest.raises(hashery.FailedPreconditionError, match=f"{2**40}.*jax_enable_x64"):
        table.read_rows(library.make([1], "int32"))


@pytest.mark.parametrize("library", ["jax_cpu", "jax_gpu"], indirect=True)
def test_jax_without_64_bits_never_gets_a_rounded_float(client, name, library):
    library.jax.config.update("jax_enable_x64", False)
    values = {"exact": [0.5, np.nan], "time": [1.7e9 + 1, 0], "huge": [1e300, 0]}
    table = client.create_table(name, columns=dict.fromkeys(values, "float64"))
    table.insert([1, 2], values)
    got = table.find(library.make([1, 2], "int32"))
    assert_array_equal(library.read(got["exact"])[0], np.float32(values["exact"]), strict=True)
    for column in ("time", "huge"):
        assert isinstance(got[column], np.ndarray)
        assert_array_equal(got[column], np.float64(values[column]), strict=True)


def test_no_library_and_no_driver_is_loaded_for_numpy(cpu_server, name):
    program = f"""
import sys, hashery
hashery.connect({cpu_server.address!r}).create_table({name!r}).insert(range(10**4))
loaded = sorted({{"torch", "cupy", "jax", "xxhash"}} & set(sys.modules))
print(loaded, "libcuda" in open("/proc/self/maps").read())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[] False\n"
