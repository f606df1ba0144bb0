"""No command drops a value, or reports a load that a crash or a rename has cut up."""

import signal

import numpy as np
import pytest
from cli_process import Cli
from deployment import Deployment
from relay import Relay
from waiting import attempts, wait_until
from wire_grpc import Connection

LOADS = pytest.mark.parametrize("verb", ["insert", "import"])
RECORDS = 200_000


def as_csv(cli, name):
    return cli.run("table", "export", name, "-o", "-").stdout


@pytest.fixture
def scores(cli, name):
    cli.run("table", "create", name, "--column", "score:float32")
    cli.run("table", "insert", name, "-", stdin="1,1.0\n")
    return name


@LOADS
@pytest.mark.parametrize(
    ("records", "cause"),
    [
        ("2,2.0\n1,9.0\n", 'key 1 already has another value in column "score"'),
        ("2,2.0\n3,3.0\n2,9.0\n", "records 1 and 3 have the same key and different values"),
    ],
)
def test_a_value_that_would_be_dropped_is_refused(cli, scores, verb, records, cause):
    error = cli.error("table", verb, scores, "-", stdin=records)
    assert cause in error
    assert "--on-conflict replace" in error
    assert as_csv(cli, scores) == "key,row,score\n1,0,1\n"
    cli.run("table", verb, scores, "-", "--on-conflict", "keep", stdin=records)
    assert as_csv(cli, scores).startswith("key,row,score\n1,0,1\n2,1,2\n")


@LOADS
def test_the_same_values_again_and_bare_keys_are_no_conflict(cli, scores, verb):
    for records in ["1,1.0\n2,nan\n2,nan\n"] * 2 + ["1\n2\n"]:
        assert cli.json("table", verb, scores, "-", stdin=records)["size"] == 2


@pytest.mark.parametrize("rows", [{}, {"rows": np.arange(3)}])
def test_a_conflict_within_a_file_makes_no_table(cli, name, tmp_path, rows):
    np.savez(tmp_path / "in.npz", keys=[1, 2, 1], score=[1.0, 2.0, 9.0], **rows)
    error = cli.error("table", "import", name, "in.npz")
    assert "key 1 already has another value" in error
    assert "nothing was imported" in error
    assert not [session for session in cli.json("ls") if session["name"].split(".")[0] == name]


def test_a_conflict_is_found_between_the_ends_of_a_file_too_long_for_memory(cli, name, tmp_path):
    keys = np.append(np.arange(2**20), 0).astype("i4")
    np.savez(tmp_path / "in.npz", keys=keys, flag=np.arange(len(keys)) == 0)
    cli.run("table", "create", name, "--key", "int32", "--column", "flag:bool")
    assert f"records 1 and {len(keys)} " in cli.error("table", "import", name, "in.npz")
    assert cli.json("describe", name)["size"] == 0


@pytest.fixture
def small_messages(bin_dir):
    with Deployment(bin_dir, "cpu", flags=("--max-message-size", "1MiB")) as started:
        yield started


@pytest.fixture
def relay(small_messages):
    relay = Relay(small_messages.address)
    yield relay
    relay.close()


@pytest.fixture
def direct(bin_dir, small_messages, tmp_path):
    np.savez(tmp_path / "keys.npz", keys=np.arange(RECORDS))
    np.save(tmp_path / "points.npy", np.arange(3 * RECORDS, dtype="f4").reshape(-1, 3))
    return Cli(bin_dir, small_messages.address, tmp_path)


def interrupted(direct, relay, method, call_number, event, *words):
    """The error of a command, just before one of whose calls the event happens."""

    def before():
        if len(relay.requests[method]) == call_number:
            event()

    relay.before[method] = before
    return direct.error(*words, "--server", relay.address, "--transport", "grpc")


@pytest.mark.parametrize("event", ["crash", "rename"])
@pytest.mark.parametrize(
    ("create", "load", "method"),
    [
        (["table", "create"], ["table", "import", "t", "keys.npz"], "Insert"),
        (
            ["grid", "create", "--voxel-size=1"],
            ["grid", "insert", "t", "points.npy"],
            "InsertPoints",
        ),
    ],
    ids=["table", "grid"],
)
def test_a_load_does_not_go_on_past_a_crash_or_a_rename(
    direct, relay, small_messages, create, load, method, event
):
    for name in ("t", "next"):
        direct.run(*create, name, "--durability=none")
    happen, cause = {
        "crash": (lambda: small_messages.restart(signal.SIGKILL), "has lost writes"),
        "rename": (lambda: direct.run("rename", "next", "t", "--replace"), "has been replaced"),
    }[event]
    error = interrupted(direct, relay, method, 2, happen, *load)
    assert cause in error
    assert "what went in may be gone" in error
    assert direct.json("describe", "t")["size"] == 0


@pytest.mark.parametrize(("method", "call_number"), [("Insert", 2), ("RenameSession", 1)])
def test_an_import_never_gives_its_name_to_a_table_that_a_crash_emptied(
    direct, relay, small_messages, method, call_number
):
    def crash():
        small_messages.restart(signal.SIGKILL)

    words = ["table", "import", "t", "keys.npz", "--durability=none"]
    assert "nothing was imported" in interrupted(direct, relay, method, call_number, crash, *words)
    assert direct.json("ls") == []


def test_an_export_that_a_rename_overtakes_has_one_tables_columns_and_rows(direct, relay):
    for name, column in (("t", "old"), ("next", "new")):
        direct.run("table", "create", name, "--column", f"{column}:int32")
        direct.run("table", "insert", name, "-", stdin=f"1,{len(name)}\n")

    def rename():
        if len(relay.requests["Scan"]) == 1:
            direct.run("rename", "next", "t", "--replace")

    relay.before["Scan"] = rename
    words = ["table", "export", "t", "-o", "-", "--server", relay.address, "--transport", "grpc"]
    assert direct.run(*words).stdout == "key,row,new\n1,0,4\n"


def test_a_command_leaves_no_results_on_the_server(direct, small_messages, tmp_path):
    # Rows that count up would take no room.
    np.savez(tmp_path / "repeats.npz", keys=np.arange(RECORDS) ** 2 % 9973)
    direct.run("table", "import", "t", "repeats.npz")
    with Connection(small_messages.address) as connection:
        wait_until(lambda: connection.info().usage.kept_result_bytes < 10_000, "the release")


@pytest.mark.parametrize(
    ("kind", "created", "flag", "field"),
    [
        (["table"], "--durability=none", "--durability=sync", "durability"),
        (["table"], "--index=slab", "--index=linear", "index"),
        (["table"], "--ttl=1h", "--ttl=2h", "ttl_seconds"),
        (["table", "--max-rows=9"], "--when-full=evict", "--when-full=refuse", "when_full"),
        (["grid", "--voxel-size=1"], "--durability=none", "--durability=sync", "durability"),
    ],
)
def test_exist_ok_refuses_a_flag_that_differs_even_at_its_default(
    cli, name, kind, created, flag, field
):
    create = [kind[0], "create", name, *kind[1:]]
    cli.run(*create, created)
    assert field in cli.error(*create, flag, "--exist-ok")
    cli.run(*create, created, "--exist-ok")
    cli.run(*create, "--capacity=100", "--exist-ok")


def test_a_table_like_another_has_its_defaults_and_the_options_not_given(cli, name):
    column = "--column=v:float32x2=normal:5,1,3"
    cli.run("table", "create", name, "--key=uint32", column, "--ttl=1h", "--index=slab")
    copy = f"{name}-copy"
    cli.run("table", "create", copy, "--like", name, "--index=linear")
    described = cli.json("describe", copy)
    assert (described["ttl_seconds"], described["index"]) == (3600, "linear")
    first, second = (cli.run("table", "find", each, "-", stdin="7\n") for each in (name, copy))
    assert first.stdout == second.stdout

    assert "index" in cli.error("table", "create", copy, "--like", name, "--exist-ok")
    assert "--column" in cli.error("table", "create", "x", "--like", name, column, status=2)
    assert "--like: " in cli.error("table", "create", "x", "--like", f"{name}-none")


def test_describe_and_ls_show_a_version_that_rises(cli, scores):
    before = cli.json("describe", scores)
    cli.run("table", "erase", scores, "-", stdin="1\n")
    (after,) = (session for session in cli.json("ls") if session["name"] == scores)
    assert after["version"] > before["version"]
    assert (after["problem"], after["out_of_service"]) == (None, False)
    lines = [line.split() for line in cli.run("describe", scores).stdout.splitlines()]
    assert ["version", f"{after['version']:,}"] in lines


def test_a_restore_says_how_many_keys_had_expired(cli, name):
    cli.run("table", "create", name, "--ttl=1s")
    for _ in attempts("a backup that is made before the keys expire"):
        cli.run("table", "insert", name, "-", stdin="1\n2\n3\n")
        cli.run("backup", name, "-o", "backup")
        if cli.json("check", "backup")["sessions"][0]["size"] == 3:
            break
    wait_until(lambda: cli.json("describe", name)["size"] == 0, "the keys to expire")
    assert "warning: 3 of the backup's" in cli.run("restore", name, "backup", "--replace").stderr
