"""Data directories that are shared, torn, damaged, too new, too large or full."""

import contextlib
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import wire
from contents import churn, contents_of, create_both
from deployment import Deployment
from file_lease import holding_up_readers
from server_process import ServerProcess, StartError
from waiting import wait_until
from wire_metrics import Metrics

import hashery

BLOCK = {"block": ("uint8", 4096)}
MIB = 2**20


def blocks(count, fill):
    return {"block": np.full((count, 4096), fill, np.uint8)}


def flip_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)


def assert_out_of_service(deployment, table, error, cause):
    """No call gives data or changes the files, and each says why."""
    client = deployment.client
    (info,) = (info for info in client.list() if info.name == table.name)
    assert re.search(cause, info.problem)
    assert info.problem in deployment.server.log
    calls = [
        lambda: table.find([0]),
        lambda: table.insert([0]),
        lambda: table.erase([0]),
        lambda: list(table.scan()),
        lambda: len(table),
        lambda: client.table(table.name),
        lambda: table.backup(deployment.folder / "backup"),
        table.snapshot,
        table.clear,
    ]
    for call in calls:
        with pytest.raises(error, match=cause):
            call()
    return info.problem


def test_a_second_server_on_a_directory_is_refused(bin_dir, cpu_deployment):
    table = cpu_deployment.client.create_table("first")
    table.insert([1])
    with pytest.raises(StartError, match="another") as raised:
        ServerProcess(bin_dir, "--data-dir", cpu_deployment.data_dir).close()
    assert raised.value.returncode == 1
    assert str(cpu_deployment.data_dir) in raised.value.log
    assert table.insert([2, 1]).rows.tolist() == [1, 0]


def test_a_newer_format_is_refused_by_name(cpu_deployment):
    cpu_deployment.client.create_table("kept").insert([1])
    cpu_deployment.stop()
    marker = cpu_deployment.data_dir / "FORMAT"
    newer = marker.read_text().replace("format 2", "format 7")
    marker.write_text(newer)
    before = cpu_deployment.bytes_of("kept")
    with pytest.raises(StartError, match="format 7") as raised:
        cpu_deployment.start()
    assert raised.value.returncode == 1
    assert (cpu_deployment.bytes_of("kept"), marker.read_text()) == (before, newer)


def test_a_file_in_the_directorys_place_is_left_alone(bin_dir, tmp_path):
    (tmp_path / "file").write_text("precious")
    with pytest.raises(StartError, match=re.escape(str(tmp_path / "file"))) as raised:
        ServerProcess(bin_dir, "--data-dir", tmp_path / "file").close()
    assert (raised.value.returncode, (tmp_path / "file").read_text()) == (1, "precious")


def test_a_recovering_server_is_not_serving_and_clients_wait_for_it(cpu_deployment):
    serving, not_serving = 1, 2
    address = cpu_deployment.address
    cpu_deployment.client.create_table("slow").insert([4, 2])
    cpu_deployment.stop()

    def connect_and_find():
        with cpu_deployment.connect() as client:
            return client.table("slow").find([2]).rows.tolist()

    with ThreadPoolExecutor() as pool:
        with holding_up_readers(cpu_deployment.files_of("slow", "*.snapshot")[-1]) as is_awaited:
            cpu_deployment.start(wait=False)
            wait_until(is_awaited, "the server to open the snapshot")
            rows = pool.submit(connect_and_find)
            assert wire.check_health(address, "") == [not_serving]
            assert wire.refusal(address, "ListSessions")[0] == "UNAVAILABLE"
            with pytest.raises(hashery.UnavailableError, match="recover"):
                cpu_deployment.connect(retry_time=0.05)
        cpu_deployment.server.await_ready()
        assert wire.check_health(address, "") == [serving]
        assert rows.result() == [1]
    assert "slow" in cpu_deployment.server.log


@pytest.mark.parametrize("tear", ["cut short", "zeros"])
def test_a_torn_tail_is_dropped_whole_and_the_log_goes_on(cpu_deployment, tear):
    table = cpu_deployment.client.create_table("torn", columns=BLOCK)
    table.insert([1], blocks(1, 1))
    log = cpu_deployment.files_of("torn", "*.log")[-1]
    flushed = log.read_bytes().rstrip(b"\0")
    table.insert([2, 3, 4], blocks(3, 0xAB))
    cpu_deployment.stop(signal.SIGKILL)
    # As a power cut during the second insert leaves it: the header says that one was flushed.
    data = flushed + log.read_bytes()[len(flushed) :]
    middle = data.index(b"\xab" * 100) + 6000
    log.write_bytes(data[:middle].ljust(len(data) if tear == "zeros" else 0, b"\0"))
    cpu_deployment.start()
    # After a real power cut, the second insert would not have been answered.
    table = cpu_deployment.client.table("torn")
    assert table.find([1, 2, 3, 4]).rows.tolist() == [0, -1, -1, -1]
    assert table.insert([5]).rows.tolist() == [1]
    cpu_deployment.restart(signal.SIGKILL)
    assert table.find([1, 2, 5]).rows.tolist() == [0, -1, 1]


def test_a_log_that_lost_acknowledged_writes_does_not_pass_for_torn(cpu_deployment):
    table = cpu_deployment.client.create_table("cut", columns=BLOCK)
    table.insert([0], blocks(1, 0xAB))
    cpu_deployment.stop()
    log = cpu_deployment.files_of("cut", "*.log")[-1]
    os.truncate(log, log.read_bytes().index(b"\xab" * 100))
    cpu_deployment.start()
    assert_out_of_service(cpu_deployment, table, hashery.DataLossError, "cut short")


@pytest.mark.parametrize("damaged", ["snapshot header", "snapshot", "log"])
def test_damage_is_named_and_takes_only_its_session_out_of_service(cpu_deployment, damaged):
    client = cpu_deployment.client
    bystanders = create_both(client, "bystander")
    for session in bystanders:
        churn(session, 1)
    expected = [contents_of(session) for session in bystanders]
    table = client.create_table("victim", columns=BLOCK)
    table.insert([0], blocks(1, 0xAB))
    table.snapshot()
    for key in (1, 2, 3):
        table.insert([key], blocks(1, 0xAB))
    cpu_deployment.stop(signal.SIGKILL)
    path = cpu_deployment.files_of("victim", f"*.{damaged.split()[0]}")[-1]
    offset = 0 if damaged == "snapshot header" else path.read_bytes().index(b"\xab" * 100) + 50
    flip_bit(path, offset)
    before = cpu_deployment.bytes_of("victim")

    cpu_deployment.start()
    file = re.escape(f"{path.parent.name}/{path.name}")
    problem = assert_out_of_service(cpu_deployment, table, hashery.DataLossError, file)
    assert offset - 8192 < int(re.search(r"offset (\d+)", problem)[1]) <= offset
    with pytest.raises(hashery.Error, match="victim"):
        client.create_table("victim", columns=BLOCK, exist_ok=True)
    assert [contents_of(session) for session in bystanders] == expected
    cpu_deployment.stop()
    assert cpu_deployment.bytes_of("victim") == before

    flip_bit(path, offset)
    cpu_deployment.start()
    assert table.find([0, 1, 2, 3]).rows.tolist() == [0, 1, 2, 3]


def test_a_damaged_session_can_be_deleted_or_replaced(cpu_deployment, tmp_path):
    client = cpu_deployment.client
    names = ["deleted", "renamed-over", "restored-over"]
    for name in names:
        client.create_table(name)
    client.create_table("good").insert([7])
    client.backup("good", tmp_path / "good")
    cpu_deployment.stop()
    for name in names:
        cpu_deployment.files_of(name, "*.snapshot")[-1].write_bytes(b"not a snapshot")
    cpu_deployment.start()
    info = client.describe("deleted")
    assert (info.kind, info.key, info.durability) == ("unknown", None, None)
    with pytest.raises(hashery.DataLossError):
        client.grid("deleted")
    client.delete("deleted")
    client.rename("good", "renamed-over", replace=True)
    client.restore("restored-over", tmp_path / "good", replace=True)
    cpu_deployment.restart(signal.SIGKILL)
    listed = [(info.name, info.size, info.problem) for info in client.list()]
    assert listed == [("renamed-over", 1, None), ("restored-over", 1, None)]


def test_a_session_too_large_for_memory_is_untouched_and_comes_back_with_more(deployment):
    large = deployment.client.create_table("large", columns=BLOCK)
    large.insert(np.arange(5000), blocks(5000, 1))
    large.snapshot()
    large.insert(np.arange(5000, 10_000))
    small = deployment.client.create_table("small")
    small.insert([1])
    deployment.stop()
    before = deployment.bytes_of("large")
    deployment.start("--memory-limit", "32MiB")
    assert_out_of_service(deployment, large, hashery.ResourceExhaustedError, "memory")
    assert small.insert([2, 1]).rows.tolist() == [1, 0]
    deployment.stop()
    assert deployment.bytes_of("large") == before
    deployment.start()
    got = large.find([4999, 9999])
    assert (got.rows.tolist(), got["block"][:, 0].tolist()) == ([4999, 9999], [1, 0])


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 32 MiB, mounted in a namespace that ends with the test."""
    script = 'mount -t tmpfs -o size=32m small "$0" && echo mounted && read -r _'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(command, stderr=subprocess.STDOUT, text=True, **pipes) as holder:
        if (answer := holder.stdout.readline().strip()) != "mounted":
            pytest.skip(f"cannot mount a tmpfs: {answer}")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}")


def fill_disk(path):
    with path.open("ab", buffering=0) as file, contextlib.suppress(OSError):
        while file.write(bytes(MIB)):
            pass
    assert os.statvfs(path).f_bavail == 0


def test_a_full_disk_refuses_writes_and_loses_nothing(bin_dir, server, small_disk):
    with Deployment(bin_dir, server.device, data_dir=small_disk / "data") as deployment:
        client = deployment.client
        table, grid = client.create_table("table", columns=BLOCK), client.create_grid("grid", 1)
        unlogged = client.create_table("unlogged", durability="none")
        table.insert([1, 2], blocks(2, 1))
        grid.insert([[0, 0, 0]])
        table.backup(deployment.folder / "backup")
        before = [contents_of(table), contents_of(grid)]
        fill_disk(small_disk / "filler")
        writes = [
            lambda: table.insert(np.arange(4000), blocks(4000, 2), on_conflict="replace"),
            lambda: grid.insert(np.arange(900_000).reshape(-1, 3)),
            lambda: client.create_table("another"),
            lambda: client.restore("another", deployment.folder / "backup"),
            table.snapshot,
        ]
        for write in writes:
            with pytest.raises(hashery.ResourceExhaustedError, match=r"disk|space"):
                write()
        assert [contents_of(table), contents_of(grid)] == before
        assert unlogged.insert([1]).inserted.all()

        deployment.stop(signal.SIGKILL)
        fill_disk(small_disk / "filler")
        deployment.start()
        assert [contents_of(table), contents_of(grid)] == before
        assert [info.name for info in client.list()] == ["grid", "table", "unlogged"]

        (small_disk / "filler").unlink()
        assert table.insert(np.arange(1, 101), blocks(100, 3)).rows.tolist() == list(range(100))
        deployment.restart(signal.SIGKILL)
        assert table.find([2, 100])["block"][:, 0].tolist() == [1, 3]


def test_a_table_that_outgrows_the_disk_is_a_problem_before_the_stop(bin_dir, small_disk):
    flags = ["--metrics-listen", "127.0.0.1:0"]
    with Deployment(bin_dir, "cpu", data_dir=small_disk / "data", flags=flags) as deployment:
        table = deployment.client.create_table("trained", columns=BLOCK, durability="snapshot")
        table.insert(np.arange(10_000))
        wait_until(lambda: table.describe().problem, "the problem")
        (listed,) = deployment.client.list()
        assert "cannot be saved" in listed.problem
        wait_until(lambda: listed.problem in deployment.server.log, "the log to say so")
        metrics = Metrics(deployment.server.metrics_address)
        assert (metrics.one("session_cannot_save"), metrics.one("session_serving")) == (1, 1)

        table.erase(np.arange(100, 10_000))
        wait_until(lambda: not table.describe().problem, "the problem to end")


def test_a_directory_in_memory_is_named_in_the_log_and_the_description(bin_dir, small_disk):
    with Deployment(bin_dir, "cpu", data_dir=small_disk / "data") as deployment:
        deployment.client.create_table("kept")
        warning = wire.call(deployment.address, "GetSession", name="kept").warning
        assert "not on a disk" in warning
        assert warning in deployment.server.log


def test_disk_use_stays_bounded_under_churn(cpu_deployment):
    rows, rewrites = 1024, 50
    table = cpu_deployment.client.create_table("churn", columns=BLOCK, durability="async")
    for rewrite in range(rewrites):
        table.insert(np.arange(rows), blocks(rows, rewrite), on_conflict="replace")

    def bytes_on_disk():
        with contextlib.suppress(FileNotFoundError):
            return sum(path.stat().st_size for path in cpu_deployment.files_of("churn"))
        return float("inf")

    # Twice the live data plus 64 MiB, and room that the log has reserved.
    bound = 2 * rows * 4200 + 64 * MIB + 16 * MIB
    assert rewrites * rows * 4096 > 2 * bound
    wait_until(lambda: bytes_on_disk() < bound, "a snapshot to cut the log")
    wait_until(lambda: table.describe().counters.snapshots >= 1, "the snapshot to be counted")
    assert rows * 4096 < table.snapshot().disk_bytes < bound / 2
    cpu_deployment.restart(signal.SIGKILL)
    assert (table.find(np.arange(rows))["block"] == rewrites - 1).all()
