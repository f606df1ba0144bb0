"""What Tab does, in the real shells."""

import contextlib
import os
import pty
import select
import shutil
import subprocess

import pytest
from cli_process import Cli
from server_process import PATIENCE_SECONDS, ServerProcess, clean_environment

# Each line before a Tab, and after.
TABS = {
    "hashery vox": "hashery voxelize",
    "hashery --json table set-": "hashery --json table set-index",
    "hashery table create t --when": "hashery table create t --when-full",
    "hashery table create t --index cu": "hashery table create t --index cuckoo",
    "hashery table create t --index=sl": "hashery table create t --index=slab",
    "hashery table insert ma": "hashery table insert marks",
    "hashery grid insert ma": "hashery grid insert map",
    "hashery grid insert map scan.bin sc": "hashery grid insert map scan.bin scan.bin",
    "hashery grid insert map --poses=po": "hashery grid insert map --poses=poses.txt",
    "hashery table create t --capacity sc": "hashery table create t --capacity sc",
}

# Each makes Ctrl-T print the line between marks, and empty it.
START_UP = {
    "bash": """source <(hashery completion bash)
bind -x '"\\C-t": echo "<<$READLINE_LINE>>"; READLINE_LINE='
""",
    "zsh": """autoload compinit; compinit -D -u
source <(hashery completion zsh)
show() { print "<<$BUFFER>>"; BUFFER= }; zle -N show; bindkey '^T' show
""",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("completion")
    for file in ("scan.bin", "poses.txt"):
        (folder / file).touch()
    return folder


@pytest.fixture(scope="module")
def address(bin_dir, folder):
    with ServerProcess(bin_dir) as server:
        cli = Cli(bin_dir, server.address, folder)
        cli.run("table", "create", "marks")
        cli.run("grid", "create", "map", "--voxel-size", 1)
        yield server.address


def shell_options(shell, bin_dir, folder, address):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    path = f"{bin_dir}:{os.environ['PATH']}"
    env = clean_environment(PATH=path, HOME=str(folder), TERM="xterm", HASHERY_SERVER=address)
    return {"cwd": folder, "env": env | {"ZDOTDIR": str(folder)}}


@contextlib.contextmanager
def terminal_with(command, **options):
    """Gives a function that types a line and a Tab, and returns what the line has become."""
    screen, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    process = subprocess.Popen(["setsid", "--ctty", *command], **streams, **options)

    def read_until(mark):
        shown = b""
        while mark not in shown:
            assert select.select([screen], [], [], PATIENCE_SECONDS)[0], shown
            shown += os.read(screen, 4096)
        return shown.partition(mark)[0].decode()

    def tab(line):
        os.write(screen, f"{line}\t\x14".encode())
        return read_until(b">>").rpartition("<<")[2].strip()

    try:
        read_until(b"ready")
        yield tab
    finally:
        process.kill()
        process.wait()
        os.close(screen)
        os.close(terminal)


@pytest.mark.parametrize("shell", START_UP)
def test_tab_completes_commands_flags_words_sessions_and_files(shell, bin_dir, folder, address):
    (folder / f".{shell}rc").write_text(START_UP[shell] + "PS1='ready '\n")
    with terminal_with([shell, "-i"], **shell_options(shell, bin_dir, folder, address)) as tab:
        assert {line: tab(line) for line in TABS} == TABS
        assert tab(f"hashery --server {address} rm mar").endswith(" rm marks")


def test_fish_completes_the_same(bin_dir, folder, address):
    options = shell_options("fish", bin_dir, folder, address)
    script = "hashery completion fish | source; for a in $argv; complete -C $a; echo ,; end"
    shown = subprocess.check_output(["fish", "-N", "-c", script, *TABS], text=True, **options)
    for (line, completed), offers in zip(TABS.items(), shown.split(",\n"), strict=False):
        words = [offer.partition("\t")[0] for offer in offers.splitlines()]
        assert words == ([] if line == completed else completed.split()[-1:]), line
    assert shown.count(",\n") == len(TABS)


def test_without_a_server_no_session_is_offered_and_nothing_is_said(bin_dir, folder, address):
    cli = Cli(bin_dir, f"unix:{folder}/none.sock", folder)
    done = cli.run("__complete", "rm", "")
    assert (done.stdout, done.stderr) == ("words\n", "")
    done = cli.run("__complete", f"--server={address}", "rm", "")
    assert done.stdout == "words\nmap\tgrid\nmarks\ttable\n"
