"""What a server does by itself, so that a stop or a bad data directory loses nothing in silence."""

import shutil
import signal
import struct
import subprocess
import time

import numpy as np
import pytest
import wire
from deployment import Deployment
from server_process import PATIENCE_SECONDS, ServerProcess, clean_environment, freeze
from storage_files import frames_of, with_frames
from waiting import wait_until
from wire_grpc import Connection

import hashery

BLOCK = {"block": ("uint8", 4096)}


def size_of(deployment, name):
    return deployment.client.describe(name).size


def test_a_kill_loses_no_more_than_the_last_interval(bin_dir, server):
    with Deployment(bin_dir, server.device, flags=["--snapshot-interval", "0.05s"]) as deployment:
        table = deployment.client.create_table("trained", durability="snapshot")
        table.insert([1, 2, 3])
        wait_until(lambda: table.describe().counters.snapshots == 1, "a save")
        deployment.restart(signal.SIGKILL)
        assert table.find([3]).rows.tolist() == [2]


def test_a_published_table_is_whole_after_a_kill(cpu_deployment):
    client = cpu_deployment.client
    client.create_table("model", durability="snapshot").insert([1])
    client.create_table("next", durability="snapshot").insert([1, 2])
    client.rename("next", "model", replace=True)
    cpu_deployment.restart(signal.SIGKILL)
    assert size_of(cpu_deployment, "model") == 2


@pytest.mark.parametrize("stop", [signal.SIGHUP, signal.SIGUSR1], ids=lambda stop: stop.name)
def test_a_closed_terminal_or_a_scheduler_stops_the_server_cleanly(bin_dir, stop):
    inherited = signal.signal(stop, signal.SIG_DFL)
    try:
        deployment = Deployment(bin_dir, "cpu")
    finally:
        signal.signal(stop, inherited)
    with deployment:
        deployment.client.create_table("trained", durability="snapshot").insert([1, 2])
        deployment.restart(stop)
        assert size_of(deployment, "trained") == 2


def test_a_server_under_nohup_ignores_a_closed_terminal(bin_dir):
    inherited = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        server = ServerProcess(bin_dir)
    finally:
        signal.signal(signal.SIGHUP, inherited)
    with server:
        server.process.send_signal(signal.SIGHUP)
        assert server.stop() == 0
        assert "stopping on SIGTERM" in server.log


def test_a_stop_saves_at_once_and_ends_beside_a_frozen_backup(bin_dir, tmp_path):
    with ServerProcess(bin_dir, "--data-dir", tmp_path) as server:
        with hashery.connect(server.address) as client:
            client.create_table("large", columns=BLOCK, durability="none").insert(np.arange(20_000))
            client.create_table("trained", durability="snapshot").insert([1, 2])
        command = [bin_dir / "hashery", "--server", server.address, "backup", "large", "-o", "-"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=clean_environment()) as backup:
            try:
                assert backup.stdout.read(7) == b"HASHERY"
                freeze(backup)
                server.process.terminate()
                wait_until(lambda: list(tmp_path.glob("sessions/*/2.snapshot")), "the save")
                assert server.process.poll() is None, "the backup no longer holds up the stop"
                assert server.process.wait(PATIENCE_SECONDS) == 0
            finally:
                backup.kill()
    with Deployment(bin_dir, "cpu", data_dir=tmp_path) as deployment:
        assert size_of(deployment, "trained") == 2


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_no_write_is_acknowledged_into_a_removed_directory(cpu_deployment, durability):
    client = cpu_deployment.client
    table = client.create_table("written", durability=durability)
    client.create_table("idle", durability=durability)
    shutil.rmtree(cpu_deployment.data_dir)
    for call in (lambda: table.insert([1]), lambda: client.create_table("another")):
        with pytest.raises(hashery.DataLossError, match="has been removed"):
            call()
    wait_until(lambda: client.describe("idle").problem, "the idle table to go out of service")


def test_a_directory_that_is_moved_away_serves_again_once_it_is_back(cpu_deployment):
    client, data_dir = cpu_deployment.client, cpu_deployment.data_dir
    client.create_table("logged").insert([1])
    trained = client.create_table("trained", durability="snapshot")
    trained.insert([1])

    def problems():
        return [bool(info.problem) for info in client.list()]

    moved = data_dir.rename(data_dir.with_name("moved"))
    wait_until(lambda: problems() == [True, True], "both problems")
    assert trained.find([1]).found.all(), "its memory has the only copy, which stays readable"
    moved.rename(data_dir)
    wait_until(lambda: problems() == [False, False], "the problems to end")
    assert size_of(cpu_deployment, "logged") == 1


def restamped_backup(connection, name, seconds_ahead):
    """A backup of a table whose keys were all inserted just now, as if that were another time."""
    connection.call("Snapshot", wire.message("SnapshotRequest", name=name))
    backup = connection.backup(name)
    *head, (kind, page), end = frames_of(backup)
    (stamp,) = struct.unpack("<Q", page[-8:])
    assert stamp / 1e6 == pytest.approx(time.time(), abs=PATIENCE_SECONDS)
    page = page.replace(page[-8:], struct.pack("<Q", stamp + seconds_ahead * 10**6))
    return with_frames(backup, [*head, (kind, page), end]), stamp


def test_a_restore_says_how_many_keys_had_expired(deployment):
    with Connection(deployment.address) as connection:
        deployment.client.create_table("cache", ttl=3600).insert([1, 2, 3])
        backup, _ = restamped_backup(connection, "cache", -7200)
        restored = connection.restore("old", backup)
        assert (restored.size, restored.expired) == (0, 3)
        assert "3 of the backup's 3 keys had outlived their time to live" in restored.warning
        assert "outlived" not in connection.restore("fresh", connection.backup("cache")).warning


@pytest.mark.parametrize("durability", ["sync", "snapshot"])
def test_a_restore_brings_stamps_in_the_future_back_to_now_for_good(deployment, durability):
    with Connection(deployment.address) as connection:
        deployment.client.create_table("cache", ttl=3600, durability=durability).insert([1, 2])
        backup, inserted_at = restamped_backup(connection, "cache", 10**8)
        assert connection.restore("copy", backup).size == 2
    deployment.restart(signal.SIGKILL)
    with Connection(deployment.address) as connection:
        _, stamp = restamped_backup(connection, "copy", 0)
        assert stamp >= inserted_at
