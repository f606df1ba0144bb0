"""Flags, help, exit statuses and the session commands."""

import json
import re
import select
import socket
import threading
from contextlib import suppress
from subprocess import DEVNULL, PIPE

import numpy as np
import pytest
import wire
from cli_process import Cli
from server_process import ServerProcess


def test_every_command_has_examples_and_they_are_sound_usage(offline):
    pending, visited = [[]], []
    while pending:
        command = pending.pop()
        visited.append(" ".join(command))
        usage, _, examples = offline.run(*command, "--help").stdout.partition("Examples:")
        listed = usage.partition("Subcommands:")[2]
        pending += [[*command, word] for word in re.findall(r"^  (\S+)", listed, re.MULTILINE)]
        calls = re.findall(r"hashery ([^|>)#\n]+)", examples.replace("\\\n", ""))
        assert any(call.split()[: len(command)] == command for call in calls), command
        for call in calls:
            # With the test's own address in place of the example's.
            words = re.sub(r"--server \S+", "", call).replace("'", "").split()
            with offline.start(*words, stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE) as process:
                assert b"for usage" not in process.communicate()[1], call
    assert {"info", "table set-index", "grid nearest", "completion"} < set(visited)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "Subcommands:"),
        ("table", "insert"),
        ("list", 'unknown command "list", expected one of info, ls, describe'),
        ("tabel rm t", 'unknown command "tabel"'),
        ("table get t", 'unknown command "get", expected one of create, insert, find'),
        ("voxelize a.bin --voxelsize 1", 'unknown flag "--voxelsize"'),
        ("ls --transport tcp", "auto, grpc or same_host"),
        ("completion csh", "bash, zsh, fish"),
        ("table create t --memory-limit lots", "--memory-limit"),
        ("grid create g --voxel-size 1 --memory-limit 0", "leave it out"),
        ("token new root a", "read, write, admin"),
        ("token new read", "PATTERN is required"),
        ("token new read a*b", "the start of one and *"),
        ("token new read a --memory 0", "leave it out"),
        ("ls --token-file none", "--token-file: cannot read it: No such file"),
        ("ls --token-file /dev/null", "empty"),
        ("describe", "NAME is required"),
        ("ls --server nonsense", "expected HOST:PORT"),
        ("table create t --key int65", 'unknown dtype "int65"'),
        ("table create t --key float32", "expected an integer"),
        ("table create t --column score", "NAME:TYPE"),
        ("table create t --index btree", "linear"),
        ("table create t --capacity 1e3", "--capacity"),
        ("table create t --column v:int8=300", "-128 to 127"),
        ("table create t --column v:int8=normal:0,1", "needs a float column"),
        ("table create t --column v:float32=uniform:1", "uniform:LOW,HIGH"),
        ("table create t --column v:float32=1,5", "expected one number"),
        ("table create t --when-full evict", "max_rows"),
        ("table create t --ttl 0", "such as 90s"),
        ("table create t --ttl soon", "such as 90s"),
        ("table export t", "--output is required"),
        ("table export t -o out.parquet", ".safetensors, .csv or .npz"),
        ("table export t -o - --json", "leave one out"),
        ("table reserve t many", "whole number"),
        ("table set-index t btree", "linear, cuckoo, slab"),
        ("rename t", "NEW_NAME is required"),
        ("table insert t a.csv b.csv", "b.csv"),
        ("table insert t a.csv --on-conflict merge", "keep, replace"),
        ("table find t a.csv -o out.txt", ".csv or .npz"),
        ("voxelize a.bin", "--voxel-size is required"),
        ("voxelize a.bin --voxel-size 0", "voxel_size"),
        ("voxelize a.bin --voxel-size -1", "voxel_size"),
        ("voxelize a.bin --voxel-size nan", "voxel_size"),
        ("voxelize a.bin --voxel-size 1 --range=0,0,1,1", "got 4 numbers, expected 6"),
        ("voxelize a.bin --voxel-size 1 --range=2,0,0,1,1,1", "range_min"),
        ("voxelize a.bin --voxel-size 1 --max-points 0", "--max-points"),
        ("voxelize a.bin --voxel-size 1 --convention other", "open3d"),
        ("voxelize a.bin --voxel-size 1 -o out.txt", ".ply, .pcd or .npz"),
        ("voxelize a.bin --voxel-size 1 --png out.jpg", ".png"),
        ("voxelize a.bin --voxel-size 1 --dense", "--max-points"),
        ("voxelize a.bin --voxel-size 1 --point-voxels -o a.ply", ".npz file for --point-voxels"),
        ("ls --retry-time never", "such as 90s"),
        ("table create t --durability always", "sync, async, snapshot, none"),
        ("backup t", "--output is required"),
        ("backup t -o - --json", "leave one out"),
        ("restore t", "FILE is required"),
        ("grid create g", "--voxel-size is required"),
        ("grid create g --voxel-size 1,1", "got 2 numbers, expected 3"),
        ("grid create g --voxel-size 1,0,0", "voxel_size"),
        ("grid create g --voxel-size 1 --origin 0,0,inf", "origin"),
        ("grid create g --voxel-size 1 --feature heat:median", "mean, min, max, latest"),
        ("grid insert g a.bin --min-range 5 --max-range 2", "max_range"),
        ("grid insert g - --poses -", "only once"),
        ("grid find g", "either a FILE of points or --cells"),
        ("grid find g a.bin --cells a.csv", "either a FILE of points or --cells"),
        ("grid nearest g a.bin --radius -1", "at least 0"),
        ("grid erase g", "hashery clear"),
        ("grid erase g --cells a.csv --older-than 5", "either --cells"),
        ("grid erase g --inside 0,0,0,5", "sphere:X,Y,Z,RADIUS"),
        ("grid erase g --outside box:1,0,0,0,1,1", "expected at most max"),
        ("grid erase g --older-than yesterday", "an age such as"),
        ("grid export g", "--output, --png or both"),
        ("grid export g -o g.las", ".ply, .pcd or .npz"),
    ],
)
def test_wrong_usage_exits_with_2_before_it_needs_a_server(offline, command, message):
    assert message in offline.error(*command.split(), status=2)


def test_with_no_server_it_says_how_to_start_one(offline):
    message = offline.error("ls")
    assert "none.sock" in message
    assert "hasheryd" in message


def test_global_flags_stand_anywhere_and_beat_the_environment(offline, cpu_server, name):
    flags = ["--server", cpu_server.address, "--json"]
    words = ["table", "create", name, "--exist-ok"]
    for position in range(len(words) + 1):
        done = offline.run(*words[:position], *flags, *words[position:])
        assert json.loads(done.stdout)["name"] == name


def test_a_proxy_is_not_used_for_loopback(cli, cpu_server):
    not_a_proxy = f"http://{cpu_server.address}"
    env = {"http_proxy": not_a_proxy, "grpc_proxy": not_a_proxy}
    env |= {"no_proxy": "", "no_grpc_proxy": ""}
    assert cli.json("info", env=env)["device"] == "cpu"


def test_a_session_is_described_listed_cleared_and_removed(cli, name):
    cli.run("table", "create", "--column", "a:float32x2x3", name, "--column", "b:bool")
    cli.run("table", "insert", name, "-", stdin="1\n2\n")
    described = cli.json("describe", name)
    assert (described["name"], described["kind"], described["size"]) == (name, "table", 2)
    assert described["columns"][0] == {"name": "a", "dtype": "float32", "shape": [2, 3]}
    assert described in cli.json("ls")

    header, *lines = cli.run("ls").stdout.splitlines()
    line = next(line for line in lines if line.split()[0] == name)
    assert line[header.index("COLUMNS") :] == "a:float32x2x3, b:bool"

    assert "--exist-ok" in cli.error("table", "create", name)
    cli.run("clear", name)
    assert cli.json("describe", name)["size"] == 0
    cli.run("rm", name)
    assert "hashery ls" in cli.error("describe", name)


@pytest.mark.parametrize("create", ["table create", "grid create --voxel-size 1"])
def test_a_memory_limit_is_shown_and_stops_growth(cli, name, tmp_path, create):
    cli.run(*create.split(), name, "--memory-limit", "1MiB")
    assert cli.json("describe", name)["memory_limit_bytes"] == 2**20
    assert re.search(r"^memory limit +1.0 MiB$", cli.run("describe", name).stdout, re.MULTILINE)
    kind, numbers = create.split()[0], np.arange(300_000)
    np.save(tmp_path / "big.npy", numbers if kind == "table" else numbers.reshape(-1, 3) + 0.5)
    message = cli.error(kind, "insert", name, "big.npy")
    assert "memory limit" in message
    assert f"hashery describe {name}" in message
    assert cli.json("describe", name)["size"] == 0


def test_info_shows_the_transport_the_limits_and_what_callers_hold(bin_dir, tmp_path):
    with ServerProcess(bin_dir, "--session-memory-limit", "64MiB") as server:
        cli = Cli(bin_dir, server.address, tmp_path)
        info = cli.json("info", "--transport", "grpc")
        assert (info["transport"], info["session_memory_limit_bytes"]) == ("grpc", 64 << 20)
        held = ["queued_bytes", "streams", "sockets", "buffers", "buffer_bytes"]
        assert [info["usage"][field] for field in held] == [0] * len(held)
        assert (info["usage"]["connections"], info["warning"]) == (1, None)
        # The call that connects is counted until gRPC reports its end, which can be a little later.
        assert info["usage"]["calls"] in (1, 2)
        assert all(used < info["limits"][field] for field, used in info["usage"].items())
        assert info["counters"]["dropped"] == 0
        info = cli.json("info")
        assert (info["transport"], info["usage"]["sockets"]) == ("same_host", 1)
        assert "\nsession limit  64.0 MiB\n" in cli.run("info").stdout


def test_without_the_same_host_channel_only_asking_for_it_fails(bin_dir, tmp_path):
    with ServerProcess(bin_dir, "--same-host-socket", "off") as server:
        cli = Cli(bin_dir, server.address, tmp_path)
        assert cli.json("info")["transport"] == "grpc"
        assert "--transport" in cli.error("info", "--transport", "same_host")


def test_reading_a_file_of_keys_shows_progress_on_a_terminal(cli, name, tmp_path):
    cli.run("table", "create", name)
    (tmp_path / "ids.csv").write_text("1\n2\n")
    assert "reading" in cli.terminal_text("table", "insert", name, "ids.csv")


def test_rename_replaces_a_session_only_when_told_to(cli, name):
    for table, keys in ((name, "1\n"), (f"{name}-next", "1\n2\n")):
        cli.run("table", "create", table)
        cli.run("table", "insert", table, "-", stdin=keys)
    assert "--replace" in cli.error("rename", f"{name}-next", name)
    assert cli.json("describe", name)["size"] == 1
    assert cli.json("rename", f"{name}-next", name, "--replace")["name"] == name
    assert cli.json("describe", name)["size"] == 2
    assert "hashery ls" in cli.error("describe", f"{name}-next")


@pytest.mark.parametrize("word", ["ls", "find"])
def test_a_session_may_be_named_like_a_command(cli, word):
    cli.run("table", "create", word)
    assert cli.json("rm", word)["name"] == word


def test_a_first_connection_that_fails_is_tried_again(bin_dir, cpu_server, tmp_path):
    host, port = cpu_server.address.rsplit(":", 1)

    def drop_one_then_forward(listener):
        listener.accept()[0].close()
        with (
            listener.accept()[0] as near,
            socket.create_connection((host, port)) as far,
            suppress(ConnectionError),
        ):
            while True:
                ready = select.select([near, far], [], [])[0][0]
                if not (data := ready.recv(65536)):
                    return
                (far if ready is near else near).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=drop_one_then_forward, args=[listener], daemon=True).start()
        cli = Cli(bin_dir, f"127.0.0.1:{listener.getsockname()[1]}", tmp_path)
        env = {"HASHERY_TOKEN": wire.local_token(cpu_server.address)}
        assert json.loads(cli.run("info", "--json", env=env).stdout)["device"] == "cpu"
