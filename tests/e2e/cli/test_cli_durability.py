"""--durability, snapshot, backup, restore and check."""

import json
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cli_process import Cli
from file_lease import holding_up_readers
from server_process import PATIENCE_SECONDS
from waiting import wait_until


@pytest.fixture
def own(bin_dir, cpu_deployment, tmp_path):
    """For a server that the test stops."""
    return Cli(bin_dir, cpu_deployment.address, tmp_path)


def fill(cli, name, *flags):
    cli.run("table", "create", name, "--column", "score:float32", *flags)
    cli.run("table", "insert", name, "-", stdin="id,score\n5,0.5\n9,2\n7,4\n")
    cli.run("table", "erase", name, "-", stdin="9\n")


def as_csv(cli, name):
    return cli.run("table", "export", name, "-o", "-").stdout


def flip_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)


def test_each_durability_keeps_what_it_promises_through_a_kill(own, cpu_deployment):
    for level in ("sync", "async", "snapshot", "none"):
        fill(own, level, "--durability", level)
    assert own.json("snapshot", "snapshot")["counters"]["snapshots"] == 1
    assert "none" in own.error("snapshot", "none")
    own.run("table", "insert", "snapshot", "-", stdin="1\n")
    assert own.json("info")["counters"]["log_syncs"] >= 2
    cpu_deployment.restart(signal.SIGKILL)

    sessions = own.json("ls")
    sizes = {session["durability"]: session["size"] for session in sessions}
    assert sizes == {"sync": 2, "async": 2, "snapshot": 2, "none": 0}
    assert all(session["disk_bytes"] > 0 and session["problem"] is None for session in sessions)
    header, first, *_ = own.run("ls").stdout.splitlines()
    assert " ".join(header.split()) == "NAME KIND SIZE MEMORY DISK DURABILITY KEY COLUMNS"
    assert first[header.index("DURABILITY") :].startswith("async")


def test_a_save_that_a_crash_cuts_does_not_go_on_with_an_earlier_state(
    own, cpu_deployment, tmp_path
):
    client, data = cpu_deployment.client, cpu_deployment.data_dir
    own.run("table", "create", "users")
    older = shutil.copytree(data, data.with_name("older"))
    own.run("table", "insert", "users", "--key", "1")
    (snapshot,) = cpu_deployment.files_of("users", "*.snapshot")
    with ThreadPoolExecutor() as pool, cpu_deployment.connect() as other:
        with holding_up_readers(snapshot) as is_held_up:
            commands = [pool.submit(own.error, "backup", "users", "-o", "users.backup")]
            wait_until(is_held_up, "the first backup, which the other calls wait for")
            commands.append(pool.submit(own.error, "snapshot", "users"))
            calls = [
                pool.submit(other.snapshot, "users"),
                pool.submit(other.backup, "users", tmp_path / "users.backup"),
            ]
            wait_until(lambda: client.info().usage.streams == 4, "every call")
            cpu_deployment.stop(signal.SIGKILL)
        cpu_deployment.data_dir = older
        cpu_deployment.start()
        assert all("has lost writes" in command.result() for command in commands)
        assert all("has lost writes" in str(call.exception()) for call in calls)
    assert not (tmp_path / "users.backup").exists()


def test_an_import_takes_the_files_durability_unless_given_one(cli, name):
    fill(cli, name, "--durability", "snapshot")
    cli.run("table", "export", name, "-o", "out.safetensors")
    for copy, flags, level in (("a", [], "snapshot"), ("b", ["--durability=none"], "none")):
        cli.run("table", "import", name + copy, "out.safetensors", *flags)
        assert cli.json("describe", name + copy)["durability"] == level
    error = cli.error("table", "import", name, "out.safetensors", "--durability=sync")
    assert "already exists, with the durability snapshot" in error


def test_a_backup_is_restored_under_any_name_and_replaces_only_when_told_to(cli, name, tmp_path):
    fill(cli, name)
    before = as_csv(cli, name)
    assert cli.json("backup", name, "-o", "a")["bytes"] == (tmp_path / "a").stat().st_size
    assert cli.json("restore", f"{name}-copy", "a")["size"] == 2
    assert as_csv(cli, f"{name}-copy") == before

    cli.run("clear", name)
    assert "--replace" in cli.error("restore", name, "a")
    assert "with 2 keys" in cli.run("restore", name, "a", "--replace").stdout
    assert as_csv(cli, name) == before


def test_a_backup_goes_through_a_pipe(cli, name):
    fill(cli, name)
    with cli.start("backup", name, "-o", "-", stdout=subprocess.PIPE) as backup:
        assert cli.json("restore", f"{name}-copy", "-", stdin=backup.stdout.read())["size"] == 2


def test_a_backup_that_fails_leaves_the_old_file(cli, name, tmp_path):
    (tmp_path / "a").write_text("old")
    assert "hashery ls" in cli.error("backup", name, "-o", "a")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]
    fill(cli, name)
    assert "missing/a: cannot write it" in cli.error("backup", name, "-o", "missing/a")


def test_a_bad_backup_fails_its_check_and_restores_nothing(cli, name, tmp_path):
    fill(cli, name)
    cli.run("backup", name, "-o", "sound")
    (report,) = cli.json("check", "sound")["sessions"]
    assert (report["kind"], report["size"], report["problem"]) == ("table", 2, None)

    sound = (tmp_path / "sound").read_bytes()
    for file, data in {"cut": sound[:-1], "empty": b"", "text": b"5\n" * 99, "bit": sound}.items():
        (tmp_path / file).write_bytes(data)
        if file == "bit":
            flip_bit(tmp_path / file, len(sound) // 2)
        done = cli.run("check", file, "--json", status=1)
        assert json.loads(done.stdout)["ok"] is False
        assert done.stderr == f"hashery: {file}: it cannot be restored\n"
        assert f"hashery: {file}: " in cli.error("restore", name, file, "--replace")
    assert cli.json("describe", name)["size"] == 2
    for command in (["check"], ["restore", name]):
        assert "missing: cannot open it" in cli.error(*command, "missing")


def test_backup_and_restore_show_progress_on_a_terminal(cli, name, tmp_path):
    np.savez(tmp_path / "in.npz", keys=np.arange(300_000))
    cli.run("table", "import", name, "in.npz")
    assert "backing up" in cli.terminal_text("backup", name, "-o", "a")
    assert "restoring 0 of" in cli.terminal_text("restore", name, "a", "--replace")


def test_damage_is_found_offline_reported_online_and_mended_by_a_restore(own, cpu_deployment):
    fill(own, "hurt")
    fill(own, "sound")
    own.run("backup", "hurt", "-o", "hurt.backup")
    own.run("snapshot", "hurt")
    folder = cpu_deployment.data_dir
    assert str(folder) in own.error("check", folder)
    cpu_deployment.stop()
    assert [report["size"] for report in own.json("check", folder)["sessions"]] == [2, 2]

    snapshot = cpu_deployment.files_of("hurt", "*.snapshot")[-1]
    flip_bit(snapshot, snapshot.stat().st_size // 2)
    damaged = cpu_deployment.bytes_of("hurt")
    done = own.run("check", folder, status=1)
    _, hurt, sound = done.stdout.splitlines()
    assert snapshot.name in hurt
    assert sound.endswith("ok")
    assert "1 of 2 sessions" in done.stderr
    assert cpu_deployment.bytes_of("hurt") == damaged

    cpu_deployment.start()
    problem = own.json("describe", "hurt")["problem"]
    assert snapshot.name in problem
    for words in (["ls"], ["describe", "hurt"]):
        assert problem in own.run(*words).stdout
    assert "hashery restore hurt FILE --replace" in own.error("table", "stats", "hurt")
    own.run("restore", "hurt", "hurt.backup", "--replace")
    assert as_csv(own, "hurt") == as_csv(own, "sound")


def test_a_folder_that_is_no_data_directory_fails_its_check(cli, tmp_path):
    assert "data directory" in cli.error("check", tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("retry_time", ["1m", "0"])
def test_a_command_waits_for_a_restart_unless_told_not_to(own, cpu_deployment, retry_time):
    own.run("table", "create", "ids")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    words = ["table", "insert", "ids", "-", "--json", "--retry-time", retry_time]
    with own.start(*words, **pipes) as process:
        # More than a pipe holds, so the command has connected when this returns.
        process.stdin.write(b"1\n" * 600_000)
        cpu_deployment.stop(signal.SIGKILL)
        process.stdin.close()
        if retry_time == "0":
            assert process.wait(PATIENCE_SECONDS) == 1
            assert b"outcome of the write is unknown" in process.stderr.read()
        else:
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.3)
            cpu_deployment.start()
            assert json.load(process.stdout)["inserted"] == 1
            cpu_deployment.stop(signal.SIGKILL)
            assert own.json("check", cpu_deployment.data_dir)["sessions"][0]["size"] == 1
