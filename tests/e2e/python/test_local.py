"""hashery.local(): finding, starting and always cleaning up a throwaway server."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from waiting import wait_until

import hashery
from hashery import _installed, _keeper


@pytest.fixture(autouse=True)
def scratch(bin_dir, tmp_path_factory, monkeypatch):
    """The temporary folder of the test's servers, which must leave nothing behind."""
    tmp_path_factory.getbasetemp()  # Or pytest would put its own folders there.
    with tempfile.TemporaryDirectory(prefix="hashery-") as folder:
        monkeypatch.setenv("HASHERY_BIN_DIR", str(bin_dir))
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)
        assert is_clean(Path(folder))


def processes_naming(folder):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if os.fsencode(folder) in path.read_bytes():
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found


def is_clean(folder):
    return not processes_naming(folder) and not any(folder.iterdir())


def start_owner(code):
    """A process that has a local server, has run `code`, and ends when its input does."""
    script = (
        "import hashery, os, signal, sys\n"
        "client = hashery.local(device='cpu')\n"
        f"table = client.create_table('ids')\n{code}\n"
        "print('ready', flush=True)\n"
        "sys.stdin.readline()\n"
        "print(table.insert([7]).rows)"
    )
    pipe = subprocess.PIPE
    owner = subprocess.Popen(
        [sys.executable, "-c", script], stdin=pipe, stdout=pipe, text=True, start_new_session=True
    )
    assert owner.stdout.readline() == "ready\n"
    return owner


def fake_server(folder, script):
    path = folder / "hasheryd"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def test_a_local_server_serves_on_its_device_until_it_is_closed(server, scratch):
    with hashery.local(device=server.device.removesuffix(":0")) as client:
        assert client.info().device == server.device
        assert client.create_table("ids").insert([5, 9, 5]).rows.tolist() == [0, 1, 0]
        assert processes_naming(scratch)
        (folder,) = scratch.iterdir()
        assert folder.stat().st_mode & 0o077 == 0
        assert client.address == f"unix:{folder}/socket"
    assert is_clean(scratch)
    client.close()


def test_local_servers_share_nothing_and_ignore_another_servers_variables(monkeypatch):
    monkeypatch.setenv("HASHERY_MAX_MESSAGE_SIZE", "nonsense")
    with hashery.local(device="cpu") as first, hashery.local(device="cpu") as second:
        first.create_table("ids")
        assert second.list() == []


def test_options_become_the_servers_flags():
    options = {"memory_limit": "64MiB", "max_message_size": 2**21, "listen": "127.0.0.1:0"}
    with hashery.local(device="cpu", transport="grpc", insecure=False, **options) as client:
        assert client.info().memory_limit_bytes == 64 * 2**20
        assert client.info().max_message_bytes == 2**21
        assert client.address.startswith("127.0.0.1:")
        assert client.transport == "grpc"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"device": "abacus"}, "abacus"),
        ({"memory_limt": "1GiB"}, "--memory-limt"),
        ({"memory_limit": [1]}, r"memory_limit: got \[1\]"),
        ({"data_dir": ""}, "data_dir: got ''"),
        ({"device": "cpu", "timeout": -1}, "timeout: got -1"),
        ({"hasheryd": "/no/such/hasheryd"}, "hasheryd: got '/no/such/hasheryd'"),
    ],
)
def test_a_wrong_option_is_named(options, cause):
    with pytest.raises(hashery.InvalidArgumentError, match=cause):
        hashery.local(**options)


def test_cuda_alone_means_the_first_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(hashery.FailedPreconditionError, match="cannot use cuda:0"):
        hashery.local(device="cuda")


def test_a_data_dir_keeps_sessions_for_the_next_server(tmp_path):
    with hashery.local(device="cpu", data_dir=tmp_path / "my data") as client:
        client.create_table("ids", durability="snapshot").insert([5, 9])
        with pytest.raises(hashery.FailedPreconditionError, match="my data"):
            hashery.local(device="cpu", data_dir=tmp_path / "my data")
    with hashery.local(device="cpu", data_dir=tmp_path / "my data") as client:
        assert client.table("ids").find([9]).rows.tolist() == [1]


def test_closing_says_when_a_data_dir_was_not_saved(tmp_path, bin_dir):
    wrapper = fake_server(tmp_path, f'echo $$ >"{tmp_path}/pid"; exec "{bin_dir}/hasheryd" "$@"')
    client = hashery.local(device="cpu", data_dir=tmp_path / "data", hasheryd=wrapper)
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
    with pytest.raises(hashery.Error, match=r"may be unsaved: .* status 137"):
        client.close()


def test_a_temporary_folder_too_long_for_a_socket_is_no_obstacle(scratch, monkeypatch):
    deep = scratch / ("long, odd name " * 10)
    deep.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    with hashery.local(device="cpu") as client:
        assert client.list() == []
    deep.rmdir()


def test_hasheryd_is_found_on_the_path_or_the_error_says_what_to_do(bin_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("HASHERY_BIN_DIR", str(tmp_path))
    with pytest.raises(hashery.FailedPreconditionError, match="which HASHERY_BIN_DIR leads to"):
        hashery.local()

    monkeypatch.delenv("HASHERY_BIN_DIR")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(_installed, "__file__", str(tmp_path / "_installed.py"))
    with pytest.raises(hashery.FailedPreconditionError, match=r"through PATH.*make wheels"):
        hashery.local()

    (tmp_path / "hasheryd").symlink_to(bin_dir / "hasheryd")
    with hashery.local(device="cpu") as client:
        assert client.list() == []


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo no driver >&2; exit 1", "status 1\nno driver"),
        ("echo hello; exec sleep 60", "printed 'hello'"),
    ],
)
def test_a_failed_start_shows_what_the_program_said(tmp_path, script, cause):
    with pytest.raises(hashery.FailedPreconditionError, match=cause):
        hashery.local(hasheryd=fake_server(tmp_path, script))


def test_the_server_lives_as_long_as_any_handle(scratch):
    table = hashery.local(device="cpu").create_table("ids")
    gc.collect()
    assert table.insert([5]).rows.tolist() == [0]
    del table
    gc.collect()
    assert is_clean(scratch)


def test_a_copy_of_the_client_uses_the_server_and_does_not_own_it():
    with hashery.local(device="cpu") as client:
        with pickle.loads(pickle.dumps(client)) as copy:
            copy.create_table("ids")
        assert len(client.table("ids")) == 0


def test_the_server_outlives_the_thread_that_started_it():
    with ThreadPoolExecutor(1) as starter:
        client = starter.submit(hashery.local, device="cpu").result()
    with client:
        time.sleep(2 * _keeper._POLL_SECONDS)
        assert client.list() == []


def test_the_server_outlives_forked_children_and_ctrl_c_and_ends_with_its_owner(scratch):
    owner = start_owner(
        "for end in (lambda: None, client.close):\n"
        "    if os.fork() == 0:\n"
        "        end()\n"
        "        sys.exit()\n"
        "    assert os.wait()[1] == 0\n"
        "signal.signal(signal.SIGINT, lambda *_: None)\n"
        "os.killpg(0, signal.SIGINT)"
    )
    assert owner.communicate("\n", timeout=60)[0] == "[0]\n"
    assert is_clean(scratch)


def test_a_killed_owner_takes_its_server_along_even_if_its_child_lives(scratch):
    with start_owner("if os.fork() == 0:\n    sys.stdin.read()\n    os._exit(0)") as owner:
        assert processes_naming(scratch)
        owner.kill()
        wait_until(lambda: is_clean(scratch), "the server and its folder to go")
