"""The native library as a guest in a process, through its C interface alone."""

import ctypes
import struct
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import hashery
from hashery import _native
from hashery._protocol import message, message_class


class Hosted:
    def __init__(self, folder, *flags):
        self.library = _native.library()
        flags = ["--device=cpu", f"--data-dir={folder}/data", "--listen=127.0.0.1:0", *flags]
        words = (ctypes.c_char_p * len(flags))(*(flag.encode() for flag in flags))
        self.handle = ctypes.c_void_p()
        _native.check(self.library.hashery_server_start(words, len(words), -1, self.handle))
        self.address = self.library.hashery_server_address(self.handle).decode()
        self.line = self.library.hashery_line_open(self.handle)

    def call(self, *buffers, stream=_native.NO_STREAM, **request):
        encoded = (
            request.get("encoded") or message("SameHostRequest", **request).SerializeToString()
        )
        packed = b"".join(struct.pack("3q", *buffer) for buffer in buffers)
        reply = _native.Reply()
        self.library.hashery_line_call(
            self.line, encoded, len(encoded), packed, len(buffers), stream, ctypes.byref(reply)
        )
        answer = ctypes.string_at(reply.message, reply.message_bytes)
        return message_class("SameHostReply").FromString(answer).outcome

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.library.hashery_server_free(self.handle)
        self.library.hashery_line_close(self.line)


def lent(array, is_on_gpu=False):
    return array.ctypes.data, array.nbytes, is_on_gpu


def find_of(keys, buffer=1):
    tensor = {"dtype": "DTYPE_INT64", "shape": keys.shape, "staged": {"buffer": buffer}}
    return {"find": {"name": "ids", "keys": tensor}}


def run(program, folder):
    """Runs the program in a new interpreter, which has `Hosted` and `folder`."""
    start = f"from {Path(__file__).stem} import *\nfolder = {str(folder)!r}\n"
    # From 3.12 on, Python warns of every fork in a process that has threads.
    done = subprocess.run(
        [sys.executable, "-Wignore:This process", "-c", start + textwrap.dedent(program)],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_it_exports_only_its_interface_and_brings_no_allocator():
    path = _native.library()._name
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", "-j", path], text=True).split()
    assert "hashery_line_call" in symbols
    assert [name for name in symbols if not name.startswith("hashery_")] == []
    assert "jemalloc" not in subprocess.check_output(["objdump", "-p", path], text=True)


def test_a_call_reads_and_writes_the_callers_memory(tmp_path):
    keys = np.arange(10_000)[::-1].copy()
    with Hosted(tmp_path) as server, hashery.connect(server.address) as client:
        client.create_table("ids").insert(np.arange(10_000))
        room = np.zeros(11_000, np.int64)
        placed = server.call(
            lent(keys),
            lent(room),
            operation=find_of(keys),
            reply_room={"buffer": 2, "bytes": 88000},
        )
        assert (placed.find.rows.staged.buffer, placed.find.rows.staged.offset) == (2, 0)
        assert np.array_equal(room[:10_000], keys)

        held = server.call(lent(keys), operation=find_of(keys)).find.rows.staged
        assert held.buffer == _native.HELD_BUFFER
        rows = np.zeros_like(keys)
        fetch = server.library.hashery_line_fetch, server.line, held.offset
        with pytest.raises(hashery.InvalidArgumentError, match="holds no tensor of 8 bytes"):
            _native.check(fetch[0](*fetch[1:], 8, rows.ctypes.data, 0))
        _native.check(fetch[0](*fetch[1:], rows.nbytes, rows.ctypes.data, 0))
        assert np.array_equal(rows, keys)


def test_a_kept_call_stays_within_the_callers_buffers(tmp_path):
    keys, vectors, receipt = (
        np.array([5, 9]),
        np.zeros((2, 4), "f"),
        ctypes.create_string_buffer(40),
    )
    pools = [{"name": "ids", "keys": {"dtype": "DTYPE_INT64", "shape": [0]}}]
    request = message("SameHostRequest", operation={"pool_many": {"pools": pools}})
    with Hosted(tmp_path) as server, hashery.connect(server.address) as client:
        client.create_table("ids", columns={"embedding": ("float32", 4)}, defaults={"embedding": 3})
        library, call = server.library, ctypes.c_void_p()

        def keep(encoded):
            width = struct.pack("q", 4)
            _native.check(library.hashery_kept_call_open(encoded, len(encoded), width, 1, call))

        def run(count, buffers=4):
            packed = struct.pack("12q", *lent(keys), *[0] * 6, *lent(vectors))
            lists = struct.pack("2q", count, count), packed, buffers, _native.NO_STREAM
            _native.check(
                library.hashery_kept_call_run(call, server.line, *lists, bytes(40), receipt)
            )

        with pytest.raises(hashery.InvalidArgumentError, match="expected an encoded pool_many"):
            keep(b"\xff")
        keep(request.SerializeToString())
        for arguments, cause in [
            ([3], "within the 16 bytes"),
            ([-1], "keys"),
            ([2, 3], "3 buffers"),
        ]:
            with pytest.raises(hashery.InvalidArgumentError, match=cause):
                run(*arguments)
        run(2)
        assert vectors.tolist() == [[3] * 4] * 2
        library.hashery_kept_call_close(call)


def test_bad_calls_are_refused_and_the_line_goes_on(tmp_path):
    keys = np.arange(4)
    find = find_of(keys)
    with Hosted(tmp_path) as server:
        assert "runs on the CPU" in server.call(lent(keys, True), operation=find).message
        assert "runs on the CPU" in server.call(lent(keys), stream=0, operation=find).message
        assert "null address" in server.call((0, 32, False), operation=find).message
        assert "within the 8 bytes" in server.call(lent(keys[:1]), operation=find).message
        assert "expected 1 to 1" in server.call(lent(keys), operation=find_of(keys, 2)).message
        assert "not an encoded" in server.call(encoded=b"\xff").message
        assert "no session named" in server.call(lent(keys), operation=find).message
        _native.check(server.library.hashery_server_stop(server.handle, 1))
        assert "has been stopped" in server.call(lent(keys), operation=find).message


def test_a_start_that_fails_says_why_and_reads_no_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("HASHERY_TOKENS", "/nowhere")
    with pytest.raises(hashery.InvalidArgumentError, match="--colour"):
        Hosted(tmp_path, "--colour")
    with Hosted(tmp_path), Hosted(tmp_path / "other"), pytest.raises(hashery.Error, match="in use"):
        Hosted(tmp_path)


def test_the_process_keeps_its_signals_limits_and_umask(tmp_path):
    program = """
        import os, resource, signal, threading
        def state():
            lines = Path("/proc/thread-self/status").read_text().splitlines()
            own = [line for line in lines if line.startswith(("SigBlk", "SigIgn", "Umask"))]
            environment = subprocess.check_output(["env"])
            return own, resource.getrlimit(resource.RLIMIT_NOFILE), environment
        def threads():
            return set(Path("/proc/self/task").iterdir())
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_NOFILE, (900, 1000))
        before, own_threads = state(), threads()
        with Hosted(folder, "--metrics-listen=127.0.0.1:0") as server:
            create = {"name": "ids", "table": {"key": {"dtype": "DTYPE_INT64"}}}
            assert server.call(operation={"create_session": create}).code == 0
            assert state() == before
            assert len(threads() - own_threads) > 3
            for thread in threads() - own_threads:
                blocked = int((thread / "status").read_text().split("SigBlk:")[1].split()[0], 16)
                assert blocked >> (signal.SIGINT - 1) & blocked >> (signal.SIGPIPE - 1) & 1
    """
    assert run(program, tmp_path) == ""


def test_a_forked_child_keeps_nothing_alive_and_an_exit_saves(tmp_path):
    program = """
        import os, socket
        first = Hosted(folder)
        host, port = first.address.split(":")
        (from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()
        if (child := os.fork()) == 0:
            refusal = first.call(operation={"list_sessions": {}}).message
            first.__exit__()
            os.write(to_parent, refusal.encode())
            os.read(from_parent, 1)
            sys.exit()
        assert first.address in os.read(from_child, 1000).decode()
        held = [os.readlink(each) for each in Path(f"/proc/{child}/fd").iterdir()]
        assert not [path for path in held if path.startswith((folder, "socket:"))], held
        os.write(to_child, b".")
        assert os.waitpid(child, 0)[1] == 0
        with hashery.connect(first.address) as client:
            client.create_table("ids", durability="snapshot").insert([7, 8, 9])
    """
    run(program, tmp_path)
    with hashery.local(device="cpu", data_dir=tmp_path / "data") as client:
        assert client.table("ids").find([9]).rows.tolist() == [2]
