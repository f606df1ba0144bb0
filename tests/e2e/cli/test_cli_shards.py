"""The command line on sharded tables, checked against the Python client."""

import contextlib
import shutil

import numpy as np
import pytest
from cli_process import Cli
from cluster import Cluster, assert_has_counts, create_counts
from server_process import ServerProcess

import hashery

KEYS = np.random.default_rng(5).permutation(3000) * 7 - 9000
VALUES = (KEYS % 101).astype("f4")


@pytest.fixture(scope="module")
def addresses(bin_dir):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(ServerProcess(bin_dir)).address for _ in range(3)]


@pytest.fixture
def on(bin_dir, addresses, tmp_path):
    """The command line on the servers with these numbers, beside a file `in.npz` of records."""
    np.savez(tmp_path / "in.npz", keys=KEYS, v=VALUES)
    return lambda *numbers: Cli(bin_dir, ",".join(addresses[i] for i in numbers), tmp_path)


@pytest.fixture
def cli(on):
    return on(0, 1, 2)


@pytest.fixture
def table(cli, name):
    cli.run("table", "create", name, "--column=v:float32", "--max-rows=5000", "--capacity=100")
    cli.run("table", "insert", name, "in.npz")
    return name


def found(cli, name):
    """The rows and the values of KEYS."""
    records = cli.json("table", "find", name, "in.npz")["records"]
    return [record["row"] for record in records], [record["columns"]["v"] for record in records]


@pytest.mark.parametrize(
    ("key", "dtype", "width"),
    [("int64", "i8", ()), ("uint16", "u2", ()), ("int32x3", "i4", (3,)), ("uint8x21", "u1", (21,))],
)
def test_the_command_line_and_python_agree_on_each_keys_shard_and_row(
    cli, addresses, name, tmp_path, key, dtype, width
):
    limits = np.iinfo(dtype)
    keys = np.random.default_rng(1).integers(limits.min, limits.max, (500, *width), dtype)
    np.save(tmp_path / "keys.npy", keys)
    cli.run("table", "create", name, "--key", key)
    cli.run("table", "insert", name, "keys.npy")
    rows = [record["row"] for record in cli.json("table", "find", name, "keys.npy")["records"]]
    with hashery.connect(addresses) as client:
        assert client.table(name).find(keys).rows.tolist() == rows
        assert client.table(name).shard_of(keys).tolist() == [row % 3 for row in rows]
        twin = client.create_table(f"{name}.twin", key=(keys.dtype.name, width))
        assert twin.insert(keys).rows.tolist() == rows
    assert cli.json("table", "find", twin.name, "keys.npy")["found"] == 500


def test_a_table_moves_from_three_shards_to_two_to_one_and_back(on, table):
    source, name = on(0, 1, 2), table
    for count, before in [(2, 3), (1, 2), (3, 1)]:
        source.run("table", "export", name, "-o", "out.safetensors")
        target, name = on(*range(count)), f"{table}.on-{count}"
        done = target.run("table", "import", name, "out.safetensors")
        assert f"the exported one had {before}" in done.stderr
        rows, values = found(target, name)
        assert values == VALUES.tolist()
        assert len(set(rows) - {-1}) == len(KEYS)
        described = target.json("describe", name)
        assert (described["size"], described["max_rows"]) == (len(KEYS), 5000)
        source = target


@pytest.mark.parametrize("extension", ["safetensors", "npz", "csv"])
def test_the_same_number_of_shards_keeps_the_rows(cli, on, table, extension):
    cli.run("table", "erase", table, "-", stdin="\n".join(map(str, KEYS[::5])))
    cli.run("table", "export", table, "-o", f"out.{extension}")
    elsewhere, copy = on(2, 0, 1), f"{table}.copy"
    elsewhere.run("table", "create", copy, "--column=v:float32")
    assert elsewhere.json("table", "import", copy, f"out.{extension}")["rows_kept"]
    assert found(elsewhere, copy) == found(cli, table)


def test_rows_in_text_that_belong_to_other_shards_are_left_out(cli, on, table):
    cli.run("table", "export", table, "-o", "out.csv")
    two, copy = on(0, 1), f"{table}.copy"
    two.run("table", "create", copy, "--column=v:float32")
    assert "not those of 2 shards" in two.run("table", "import", copy, "out.csv").stderr
    assert found(two, copy)[1] == VALUES.tolist()


def test_a_key_repeated_in_one_shard_does_not_add_the_other_shards_values_twice(cli, table):
    rows, _ = found(cli, table)
    lines = [f"{key},{row},1" for key, row in zip(KEYS, rows, strict=True)]
    text = "\n".join(["key,row,v", *lines, f"{KEYS[0]},{rows[0] + 9000},1"])
    cli.run("clear", table)
    done = cli.json("table", "import", table, "-", "--on-conflict=add", stdin=text)
    assert (done["inserted"], done["rows_kept"]) == (len(KEYS), True)
    assert found(cli, table) == (rows, [2] + [1] * (len(KEYS) - 1))


@pytest.mark.parametrize("rule", ["evict", "refuse"])
def test_a_full_table_loses_no_key_to_uneven_shards(cli, on, name, rule):
    one = on(0)
    one.run("table", "create", name, "--column=v:float32", "--max-rows=3000", "--when-full", rule)
    one.run("table", "insert", name, "in.npz")
    one.run("table", "export", name, "-o", "full.npz")
    error = cli.error("table", "import", f"{name}.moved", "full.npz")
    assert "max_rows" in error
    assert "nothing was imported" in error
    assert not [each for each in cli.json("ls") if each["name"].startswith(f"{name}.moved")]


def test_an_import_into_a_table_that_evicts_says_how_many_keys_went(cli, name):
    cli.run("table", "create", name, "--column=v:float32", "--max-rows=900", "--when-full=evict")
    assert "evicted 2,100 keys" in cli.run("table", "import", name, "in.npz").stderr


def test_reports_give_the_whole_and_each_shard(cli, on, addresses, table):
    described = cli.json("describe", table)
    shards = described["shards"]
    assert [shard["server"] for shard in shards] == addresses
    assert [shard["shard"]["index"] for shard in shards] == [0, 1, 2]
    assert described["size"] == sum(shard["size"] for shard in shards) == len(KEYS)
    assert [each["size"] for each in cli.json("ls") if each["name"] == table] == [len(KEYS)]
    assert sum(cli.json("table", "stats", table)["probe_lengths"]) == len(KEYS)
    assert cli.json("snapshot", table)["size"] == len(KEYS)
    info = cli.json("info")
    assert info["memory_limit_bytes"] == sum(each["memory_limit_bytes"] for each in info["shards"])
    for words in (["info"], ["describe", table]):
        lines = cli.run(*words).stdout.splitlines()[-3:]
        assert [line.split()[:2] for line in lines] == [[str(i), addresses[i]] for i in range(3)]
    assert "shard 1 of 3" in on(1).run("describe", table).stdout


def test_a_wrong_list_changes_nothing(cli, on, table):
    assert "expected shard 0 of 3" in on(1, 0, 2).error("rm", table)
    assert "expected shard 0 of 2" in on(0, 1).error("clear", table)
    assert "is shard 2 of 3" in on(2).error("table", "insert", table, "in.npz")
    assert "twice" in on(0, 0).error("ls", status=2)
    assert "at least 3" in cli.error("table", "create", "t", "--max-rows=2", status=2)
    assert found(cli, table)[1] == VALUES.tolist()
    cli.run("rm", table)
    assert table not in [each["name"] for each in on(1).json("ls")]


def test_a_publish_changes_no_shard_if_one_cannot_be_saved(bin_dir, tmp_path):
    with Cluster(bin_dir, "cpu") as cluster:
        live = create_counts(cluster.client, "live")
        create_counts(cluster.client, "next", durability="snapshot")
        obstacle = cluster.shards[1].files_of("next")[0].with_name("draft.snapshot")
        (obstacle / "inside").mkdir(parents=True)
        cli = Cli(bin_dir, cluster.client.address, tmp_path)
        assert "shard 1 of 3" in cli.error("rename", "next", "live", "--replace")
        assert_has_counts(live)
        shutil.rmtree(obstacle)
        cli.run("rename", "next", "live", "--replace")


def test_each_shard_is_backed_up_and_restored_on_its_own_server(cli, on, addresses, table):
    before = found(cli, table)
    assert "each alone" in cli.error("backup", table, "-o", "all.backup")
    on(1).run("backup", table, "-o", "1.backup")
    on(1).run("rm", table)
    error = cli.error("table", "find", table, "in.npz")
    assert f"shard 1 of 3 ({addresses[1]})" in error
    assert "restore its backup" in error
    described = cli.json("describe", table)
    assert "the shard is lost" in described["problem"]
    assert [shard["problem"] is None for shard in described["shards"]] == [True, False, True]
    on(1).run("restore", table, "1.backup")
    assert found(cli, table) == before
