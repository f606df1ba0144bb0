"""Backups to one file beside traffic, and restores under any name."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from contents import arrays_of, assert_same_now_and_later, churn, contents_of, create_both, reopen
from server_process import ServerProcess
from waiting import wait_until

import hashery


@pytest.fixture
def backup(cpu_client, name, tmp_path):
    """A backup of the table `name`, which holds the keys 0 to 999."""
    table = cpu_client.create_table(name)
    table.insert(np.arange(1000))
    table.backup(tmp_path / "backup")
    return tmp_path / "backup"


@pytest.mark.parametrize("durability", ["sync", "async", "snapshot", "none"])
def test_a_backup_restores_on_another_server_under_another_name(
    client, cpu_client, name, tmp_path, durability
):
    path = tmp_path / "my backup"
    for session in create_both(client, name, durability=durability):
        churn(session, 1)
        assert session.backup(path) == path.stat().st_size
        info = cpu_client.restore(f"{session.name}.copy", str(path))
        assert (info.name, info.size) == (f"{session.name}.copy", len(session))
        assert_same_now_and_later(session, reopen(cpu_client, info.name))
    assert list(tmp_path.iterdir()) == [path]


def test_a_restored_session_survives_a_kill(deployment, backup):
    deployment.client.create_grid("taken", 1)
    deployment.client.restore("taken", backup, replace=True)
    deployment.client.table("taken").erase([5])
    deployment.restart(signal.SIGKILL)
    table = deployment.client.table("taken")
    assert (len(table), table.insert([-1, 999]).rows.tolist()) == (999, [5, 999])


def test_a_backup_beside_writers_holds_one_moment(client, name, tmp_path):
    rows, writers = 20_000, 2
    table = client.create_table(name, columns={"value": ("int64", 64)}, durability="async")
    table.insert(np.arange(rows))
    is_done = threading.Event()

    # Each write adds 1 to keys all over the table, and inserts one key below 0.
    def write(writer):
        fresh = -1 - writer
        while not is_done.is_set():
            keys = np.r_[writer:rows:200, fresh]
            table.insert(keys, {"value": np.ones((len(keys), 64))}, on_conflict="add")
            fresh -= writers

    with ThreadPoolExecutor(writers) as pool:
        finished = pool.map(write, range(writers))
        try:
            wait_until(lambda: table.find([-1, -2]).found.all(), "the writers to begin")
            acknowledged = len(table)
            table.backup(tmp_path / "backup")
        finally:
            is_done.set()
        list(finished)

    client.restore(name, tmp_path / "backup", replace=True)
    copy = arrays_of(table)
    assert len(copy["keys"]) >= acknowledged
    for writer in range(writers):
        writes = np.sum((copy["keys"] < 0) & ((-1 - copy["keys"]) % writers == writer))
        assert (copy["value"][writer:rows:200] == writes).all()
    client.delete(name)


def test_a_restore_does_not_replace_a_session_unless_asked(cpu_client, name, backup):
    table = cpu_client.table(name)
    table.clear()
    with pytest.raises(hashery.AlreadyExistsError, match=name):
        cpu_client.restore(name, backup)
    assert len(table) == 0
    cpu_client.restore(name, backup, replace=True)
    assert len(table) == 1000


def flipped(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


BAD_BACKUPS = {
    "empty": lambda data: b"",
    "text": lambda data: b"id,score\n" * 10**6,
    "half": lambda data: data[: len(data) // 2],
    "one byte short": lambda data: data[:-1],
    "first byte": lambda data: flipped(data, 0),
    "middle byte": lambda data: flipped(data, len(data) // 2),
    "last byte": lambda data: flipped(data, len(data) - 1),
    "twice over": lambda data: data + data,
}


@pytest.mark.parametrize("spoil", BAD_BACKUPS.values(), ids=BAD_BACKUPS)
def test_a_bad_backup_is_refused_and_changes_nothing(cpu_client, name, backup, spoil):
    table = cpu_client.table(name)
    table.erase([1])
    before = contents_of(table), cpu_client.info().sessions
    backup.write_bytes(spoil(backup.read_bytes()))
    for target in (name, f"{name}.new"):
        with pytest.raises(hashery.DataLossError, match=backup.name):
            cpu_client.restore(target, backup, replace=True)
    assert (contents_of(table), cpu_client.info().sessions) == before


def test_backups_fit_a_small_message_limit(bin_dir, tmp_path):
    with (
        ServerProcess(bin_dir, "--max-message-size", "1MiB") as server,
        hashery.connect(server.address) as client,
    ):
        table = client.create_table("large", columns={"block": ("uint8", 4096)})
        table.insert(np.arange(1000))
        assert table.backup(tmp_path / "backup") > 3 * 2**20
        assert client.restore("copy", tmp_path / "backup").size == 1000


def test_a_backup_of_no_session_leaves_no_file(cpu_client, name, tmp_path):
    with pytest.raises(hashery.NotFoundError, match=name):
        cpu_client.backup(name, tmp_path / "backup")
    assert not list(tmp_path.iterdir())


def test_a_backup_goes_through_a_link_and_keeps_the_files_mode(cpu_client, name, backup):
    link = backup.with_name("link")
    link.symlink_to(backup)
    backup.write_text("old")
    backup.chmod(0o600)
    assert cpu_client.backup(name, link) == backup.stat().st_size > 8000
    assert (link.is_symlink(), backup.stat().st_mode & 0o777) == (True, 0o600)


def test_a_wrong_path_or_name_is_named(cpu_client, name, backup, tmp_path):
    for call in (cpu_client.backup, cpu_client.restore):
        with pytest.raises(FileNotFoundError, match="nowhere/file"):
            call(name, tmp_path / "nowhere" / "file")
        with pytest.raises(hashery.InvalidArgumentError, match="path: got 1"):
            call(name, 1)
        with pytest.raises(hashery.InvalidArgumentError, match="name"):
            call("../up", backup)
    with pytest.raises(hashery.InvalidArgumentError, match="regular file"):
        cpu_client.backup(name, tmp_path)
