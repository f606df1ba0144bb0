"""hashery.local(in_process=True): the server inside a Python process, and what it leaves alone."""

import asyncio
import ctypes
import io
import pickle
import signal
import socket
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from server_process import PATIENCE_SECONDS, clean_environment
from tensor_libraries import LIBRARIES, OnlyDLPack
from waiting import wait_until

import hashery
from hashery import aio
from hashery._calls import request
from hashery._tensors import libraries
from hashery._tensors.cuda import GpuArray

# The vectors of this many keys are made in a block of the caller's.
COUNT, WIDTH = 4096, 128


@pytest.fixture
def transport():
    return "in_process"


@pytest.fixture
def start(bin_dir, tmp_path_factory):
    """Starts a program in a new Python, whose temporary files must all go."""
    folder, scratch = tmp_path_factory.mktemp("program"), tmp_path_factory.mktemp("tmp")

    def start_program(code, *arguments):
        (folder / "main.py").write_text(textwrap.dedent(code))
        # From 3.12 on, Python warns of every fork in a process that has threads.
        return subprocess.Popen(
            [sys.executable, "-Wignore:This process", folder / "main.py", *arguments],
            env=clean_environment(HASHERY_BIN_DIR=str(bin_dir), TMPDIR=str(scratch)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    yield start_program
    wait_until(lambda: not any(scratch.glob("hashery*")), "the server's folder to go")


def output_of(process):
    output, errors = process.communicate(timeout=4 * PATIENCE_SECONDS)
    assert (process.returncode, errors) == (0, "")
    return output


def numbered(client, name, count=COUNT):
    """Each number of a key's vector is the key, and so is its row."""
    table = client.create_table(name, columns={"embedding": ("float32", WIDTH)}, durability="none")
    vectors = np.repeat(np.arange(count, dtype=np.float32)[:, None], WIDTH, 1)
    table.insert(np.arange(count), {"embedding": vectors})
    return table


def test_its_own_calls_use_no_socket_and_others_connect_to_its_address(client, name, monkeypatch):
    assert client.transport == "in_process"
    with monkeypatch.context() as patch:
        patch.setattr(client._servers.transports, "call", None)
        table = numbered(client, name)
        assert table.find([7, -1]).rows.tolist() == [7, -1]
        with pytest.raises(hashery.NotFoundError):
            client.table("absent")
    for way in ("grpc", "same_host"):
        with hashery.connect(client.address, transport=way) as other:
            assert other.table(name).find([7])["embedding"][0, 0] == 7
    copy = pickle.loads(pickle.dumps(table))
    assert (copy.insert([-1]).rows.tolist(), copy._servers.transport()) == ([COUNT], "same_host")
    copy._servers.close()
    assert len(table) == COUNT + 1


def test_the_calls_that_need_a_stream_or_can_be_cancelled_work_too(cpu_client, name, tmp_path):
    table = numbered(cpu_client, name, 10)
    assert [page.keys.tolist() for page in table.scan()] == [list(range(10))]
    with cpu_client.pipeline() as pipeline:
        erased = pipeline.submit(table.erase, [3])
    assert erased.result().erased.tolist() == [True]
    table.backup(tmp_path / "backup")
    assert cpu_client.restore("copy", tmp_path / "backup").size == 9

    async def find():
        return await aio.Table(table).find([4, 3])

    assert asyncio.run(find()).rows.tolist() == [4, -1]


def test_a_kind_of_update_that_has_gone_by_a_socket_applies_in_process_too(cpu_client, name):
    torch, table = pytest.importorskip("torch"), numbered(cpu_client, name, 1)
    step = torch.tensor([0]), torch.ones(1, WIDTH), hashery.SGD(1)

    async def update():
        await aio.Table(table).update(*step)

    for _ in range(2):
        asyncio.run(update())
        table.update(*step)
    assert table.find([0])["embedding"][0, 0] == -4


@pytest.mark.parametrize("count", [2, 2**15])
def test_a_program_that_flushes_tiny_floats_gets_the_servers_bits(name, count):
    torch, tiny = pytest.importorskip("torch"), np.ones((count, 4), np.int32)
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU cannot flush them")
    try:
        with hashery.local(in_process=True, device="cpu") as client:
            table = client.create_table(name, columns={"embedding": ("float32", 4)})
            table.insert(np.arange(count), {"embedding": tiny.view(np.float32)})
            sums = table.pool(np.arange(count), np.arange(0, count + 1, 2)).values
        assert (sums.view(np.int32) == 2).all()
        assert not (tiny.view(np.float32) * 2).view(np.int32).any(), "the program's mode is gone"
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_without_a_number_its_gpu_is_pytorchs_current_one(device, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 99)
    with pytest.raises(hashery.FailedPreconditionError, match="cuda:99"):
        hashery.local(in_process=True, device=device)


@pytest.mark.parametrize("in_process", [True, False])
def test_others_need_its_tokens_and_its_certificate(certificates, bin_dir, tmp_path, in_process):
    (tokens := tmp_path / "tokens").write_text("own admin *\nothers read *\n")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    cert, key = certificates.server
    options = {"listen": address, "tokens": tokens, "tls_cert": cert, "tls_key": key}
    options |= {"in_process": True} if in_process else {"hasheryd": bin_dir / "hasheryd"}
    with pytest.raises(hashery.InvalidArgumentError, match=r"token: .* `tokens`"):
        hashery.local(device="cpu", **options)
    with hashery.local(device="cpu", token="own", **options) as client:
        assert [page.keys.tolist() for page in numbered(client, "ids", 2).scan()] == [[0, 1]]
        with hashery.connect(address, token="others", tls=hashery.Tls(ca=certificates.ca)) as other:
            assert len(other.table("ids")) == 2


@pytest.mark.parametrize("library", LIBRARIES)
def test_large_results_are_each_the_callers_own(client, name, library):
    library, table = LIBRARIES[library](), numbered(client, name)
    keys = library.make(np.arange(COUNT)[::-1], "int32")
    found, pooled = table.find(keys), table.pool(keys).values
    first, second = client.find_many([(table, keys), (table, keys[:9])])
    for vectors in (found["embedding"], pooled, first["embedding"]):
        assert_array_equal(library.read(vectors)[0].T, [np.arange(COUNT)[::-1]] * WIDTH)
    assert_array_equal(library.read(found.rows)[0], np.arange(COUNT)[::-1])
    assert_array_equal(library.read(second.rows)[0], np.arange(COUNT)[:-10:-1])
    if torch := getattr(library, "torch", None):
        torch.save(vars(found), io.BytesIO())
        assert found.rows.untyped_storage().nbytes() == 8 * COUNT


def test_a_read_over_the_size_limit_goes_in_parts(server, name):
    options = {"device": server.device, "max_message_size": "3MiB"}
    library = LIBRARIES["torch_cpu" if server.device == "cpu" else "torch_gpu"]()
    with hashery.local(in_process=True, **options) as client:
        keys = np.arange(4 * COUNT) % COUNT
        found = numbered(client, name).find(library.make(keys, "int64"))
        assert_array_equal(library.read(found["embedding"])[0][:, -1], keys)


def test_a_call_follows_its_stream_and_its_tensors_may_die_before_it_has_run(cuda_server, name):
    torch = LIBRARIES["torch_gpu"]().torch
    with hashery.local(in_process=True, device=cuda_server.device) as client:
        table, results = numbered(client, name), []
        for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
            for count in (8, COUNT):
                with torch.cuda.stream(stream):
                    # The second round allocates nothing, which could wait for the device.
                    for cycles in (1, 2 * 10**8):
                        keys = torch.full((count,), -1, device="cuda")
                        torch.cuda._sleep(cycles)
                        torch.arange(count, out=keys)
                        got = table.find(keys)["embedding"], table.pool(keys).values
                        is_busy = not stream.query()
                        del keys
                        torch.full((count,), -1, device="cuda")
                        results += [x[:, 0].tolist() == [*range(count)] for x in got]
                        del got
                    assert is_busy, f"a lookup of {count} keys waited for the device"
        assert results == [True] * 16


class PretendedGpu:
    """Makes the client take PyTorch's host tensors for GPU tensors, and notes its waits."""

    uuid = b"pretended"

    def __init__(self, client, patch):
        self.waits, self.streams = [], []
        server = client._servers.transports.in_process._server
        call, fetch = server.library.hashery_line_call, server.library.hashery_line_fetch

        def call_on_host(line, request, size, buffers, count, stream, reply):
            for at in range(count):
                ctypes.c_int64.from_address(buffers + 24 * at + 16).value = 0
            self.streams.append(stream)
            call(line, request, size, buffers, count, -1, reply)

        patch.setattr(server, "gpu_uuid", self.uuid)
        patch.setattr(server.library, "hashery_line_call", call_on_host)
        patch.setattr(server.library, "hashery_line_fetch", lambda *given: fetch(*given[:4], 0))
        patch.setattr(libraries._Torch, "gpu", self)
        patch.setattr(libraries._Torch, "stream", 7)

    def call(self, function, target, source, size, stream):
        ctypes.memmove(target, source, size)

    def wait(self, stream):
        self.waits.append(stream)


def test_only_tensors_of_another_stream_or_library_are_waited_for(cpu_client, name, monkeypatch):
    torch, count = pytest.importorskip("torch"), 2 * COUNT
    table, gpu = numbered(cpu_client, name, count), PretendedGpu(cpu_client, monkeypatch)
    keys = torch.arange(count)
    table.update(keys, table.pool(keys).values, hashery.SGD(2))
    found = table.find(keys)
    assert torch.equal(found.rows, keys)
    assert torch.equal(found["embedding"][:, 0], -keys.float())
    assert found["embedding"].untyped_storage().nbytes() > found["embedding"].nbytes
    assert torch.equal(table.find(keys, columns=[]).rows, keys)
    assert (gpu.streams, gpu.waits) == ([7] * 4, [])

    vectors = np.ones((count, WIDTH), np.float32)
    foreign = GpuArray(gpu, 0, vectors.ctypes.data, vectors.dtype, vectors.shape, vectors)
    monkeypatch.setattr(libraries, "read_dlpack", lambda *_: (foreign, "float32"))
    table.insert(keys, {"embedding": OnlyDLPack(vectors)}, on_conflict="replace")
    # For its writer before the call, and for the call before its memory may go.
    assert gpu.waits == [0, 7]
    assert table.find([9])["embedding"].tolist() == [[1] * WIDTH]


def test_one_librarys_block_is_not_divided_for_another(cpu_client, name, monkeypatch):
    torch, table = pytest.importorskip("torch"), numbered(cpu_client, name)
    PretendedGpu(cpu_client, monkeypatch)

    class Other(libraries._Torch):
        part_of_block = None

    kinds = {1: libraries._Torch, COUNT: Other}
    monkeypatch.setattr(request, "kind_of", lambda x: kinds[len(x)](torch, x.device))
    _, found = cpu_client.find_many([(table, torch.arange(1)), (table, torch.arange(COUNT))])
    assert found["embedding"][:, 0].tolist() == [*range(COUNT)]


def test_other_threads_run_during_a_call(cpu_client):
    points, ticks, done = np.random.default_rng(0).random((10**5, 3)), [0], threading.Event()
    library = cpu_client._servers.transports.in_process._server.library
    real, during = library.hashery_line_call, []

    def call(*arguments):
        before = ticks[0]
        real(*arguments)
        during.append(ticks[0] - before)

    def tick():
        while not done.wait(1e-4):
            ticks[0] += 1

    interval = sys.getswitchinterval()
    with ThreadPoolExecutor(1) as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "hashery_line_call", call)
        # Python then switches threads only where one of them lets go.
        sys.setswitchinterval(1000)
        try:
            pool.submit(tick)
            wait_until(lambda: cpu_client.voxelize(points, 0.01) and any(during), "a tick")
        finally:
            sys.setswitchinterval(interval)
            done.set()


def test_threads_get_their_own_results_until_the_client_is_closed(client, name):
    table, rounds = numbered(client, name), [0] * 4

    def look(first):
        keys = np.arange(first, COUNT)
        while table.find(keys)["embedding"][0, 0] == first:
            rounds[first] += 1

    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(look, first) for first in range(4)]
        try:
            wait_until(lambda: min(rounds) > 1, "each thread's calls")
        finally:
            client.close()
        for future in futures:
            with pytest.raises(hashery.Error, match="closed"):
                future.result()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"device": "abacus"}, "abacus"),
        ({"memory_limt": "1GiB"}, "--memory-limt"),
        ({"hasheryd": "hasheryd"}, "hasheryd: .* in_process"),
        ({"in_process": "yes"}, "in_process: got 'yes'"),
    ],
)
def test_a_wrong_option_is_named(options, cause):
    with pytest.raises(hashery.InvalidArgumentError, match=cause):
        hashery.local(**{"in_process": True, **options})


def test_its_directory_opens_under_hasheryd_and_the_reverse(bin_dir, tmp_path):
    ways = [{"in_process": True}, {"hasheryd": bin_dir / "hasheryd"}]
    for key, way in enumerate([*ways, ways[0]]):
        with hashery.local(device="cpu", data_dir=tmp_path / "my data", **way) as client:
            table = client.create_table("ids", durability="snapshot", exist_ok=True)
            assert table.insert([key]).rows.tolist() == [key]
            with pytest.raises(hashery.FailedPreconditionError, match="my data"):
                hashery.local(device="cpu", data_dir=tmp_path / "my data", **ways[0])


def test_an_exit_without_close_saves_the_sessions_also_in_a_forked_worker(start, tmp_path):
    program = """
        import multiprocessing, sys, hashery

        def add(key):
            global client
            client = hashery.local(in_process=True, device="cpu", data_dir=sys.argv[1])
            client.create_table("ids", durability="snapshot", exist_ok=True).insert([key])

        worker = multiprocessing.get_context("fork").Process(target=add, args=(5,))
        worker.start(), worker.join()
        add(9)
    """
    assert output_of(start(program, tmp_path)) == ""
    with hashery.local(in_process=True, device="cpu", data_dir=tmp_path) as client:
        assert client.table("ids").find([5, 9]).rows.tolist() == [0, 1]


def test_signals_and_the_allocator_stay_the_programs_and_a_kill_leaves_no_folder(start):
    program = """
        import ctypes, re, sys, hashery

        def state():
            masks = re.findall("Sig(?:Blk|Ign|Cgt):(.*)", open("/proc/self/status").read())
            # The C library takes two signals for itself, once there is a second thread.
            signals = [int(mask, 16) & ~(3 << 31) for mask in masks]
            return signals, ctypes.cast(ctypes.CDLL(None).malloc, ctypes.c_void_p).value

        before = state()
        table = hashery.local(in_process=True, device="cpu").create_table("ids")
        try:
            print(state() == before, "jemalloc" in open("/proc/self/maps").read(), flush=True)
            while True:
                table.insert([5])
        except KeyboardInterrupt:
            print(table.insert([5, 9]).rows, flush=True)
        sys.stdin.read()
    """
    with start(program) as owner:
        try:
            assert owner.stdout.readline() == "True False\n"
            owner.send_signal(signal.SIGINT)
            assert owner.stdout.readline() == "[0 1]\n"
            owner.terminate()
            assert owner.wait(PATIENCE_SECONDS) == -signal.SIGTERM
        finally:
            owner.kill()


def test_its_folder_outlasts_a_signal_to_the_whole_job(monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *x, **y: started.append(popen(*x, **y)) or started[-1]
    )
    with hashery.local(in_process=True, device="cpu") as client:
        (keeper,) = started
        assert keeper.stdout.read() == b"", "it closes this once it handles signals"
        keeper.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            keeper.wait(0.4)
        assert len(numbered(client, "ids", 2)) == 2


@pytest.mark.parametrize("first", ["library", "others"])
def test_it_loads_beside_pytorch_and_grpcio_and_serves_loader_workers(
    start, bin_dir, server, first
):
    pytest.importorskip("torch")
    program = """
        import ctypes, sys

        if sys.argv[1] == "library" and __name__ == "__main__":
            ctypes.CDLL(sys.argv[2])
        import torch, hashery

        class Rows(torch.utils.data.Dataset):
            def __init__(self, table):
                self.table = table

            def __getitem__(self, key):
                return self.table.insert([key]).rows[0], self.table._servers.transport()

        if __name__ == "__main__":
            with hashery.local(in_process=True, device=sys.argv[3]) as client:
                table = client.create_table("ids")
                table.insert(torch.tensor([5], device=sys.argv[3]))
                way = "fork" if sys.argv[1] == "library" else "spawn"
                options = {"sampler": [9, 5], "num_workers": 1, "multiprocessing_context": way}
                ((rows, ways),) = torch.utils.data.DataLoader(Rows(table), 2, **options)
                with hashery.connect(client.address, transport="grpc") as other:
                    print(rows.tolist(), *ways, len(table), len(other.table("ids")))
    """
    library = bin_dir.parent / "lib" / "libhashery_native.so"
    output = output_of(start(program, first, library, server.device))
    assert output == "[1, 0] same_host same_host 2 2\n"


def test_a_forked_child_neither_stops_the_server_nor_keeps_its_directory(start, tmp_path):
    program = """
        import os, sys, hashery

        options = {"in_process": True, "device": "cpu", "data_dir": sys.argv[1]}
        client = hashery.local(**options)
        table = client.create_table("ids")
        if os.fork() == 0:
            table.insert([5])
            client.close()
            sys.exit()
        print(os.wait()[1], table.insert([9]).rows, flush=True)
        read_end, write_end = os.pipe()
        if os.fork() == 0:
            os.close(write_end), os.read(read_end, 1), os._exit(0)
        client.close()
        print(len(hashery.local(**options).table("ids")))
    """
    assert output_of(start(program, tmp_path)) == "0 [1]\n2\n"
