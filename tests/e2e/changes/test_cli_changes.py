"""hashery publish and hashery table changes."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from copies import scanned
from server_group import ServerGroup
from waiting import wait_until

KEYS = np.arange(100)


@pytest.fixture
def table(cli, cpu_client, name):
    cli.run("table", "create", name, "--column", "n:int64", "--column", "m:int8", "--track-changes")
    table = cpu_client.table(name)
    table.insert(KEYS, {"n": KEYS})
    return table


@pytest.mark.parametrize("extension", ["csv", "npz"])
def test_saved_changes_bring_another_table_up_to_date(cli, cpu_client, table, name, extension):
    copy = cpu_client.create_table(f"{name}.copy", like=table)
    written, erased, since = f"written.{extension}", f"erased.{extension}", []
    for step in (1, 2):
        delta = cli.json("table", "changes", name, *since, "-o", written, "--erased", erased)
        assert (delta["written"], delta["erased"]) == ((2, 1) if since else (100, 0))
        cli.run("table", "erase", copy.name, erased)
        cli.run("table", "insert", copy.name, written, "--on-conflict", "replace")
        assert scanned(copy) == scanned(table)
        since = ["--since", delta["version"]]
        table.insert([0, 500], {"n": [-step, step]}, on_conflict="replace")
        table.erase([step])
    table.clear()
    assert "start again" in cli.error("table", "changes", name, *since)


def test_publish_sends_the_table_and_then_its_changes(cli, table, name, cpu_deployment):
    words = ["publish", name, "--to", cpu_deployment.address, "--column", "n"]
    assert "whole: 100 keys written and 0 erased" in cli.run(*words).stdout
    table.erase([5])
    sent = cli.json(*words)
    assert (sent["written"], sent["erased"], sent["replaced"]) == (0, 1, 0)
    assert scanned(cpu_deployment.client.table(name)) == scanned(table, columns="n")
    assert sent["version"] in cli.run("describe", name, "--server", cpu_deployment.address).stdout
    assert "--to is required" in cli.error("publish", name, status=2)
    assert "unknown column" in cli.error(*words, "--column", "x", "--every", "1s")


def test_publish_goes_on_through_a_restart(cli, table, name, cpu_deployment):
    def sizes():
        return [x.size for x in cpu_deployment.client.list() if x.name == "served"]

    words = ["--to", cpu_deployment.address, "--as", "served", "--every", "50ms"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with cli.start("publish", name, *words, **quiet) as publisher:
        try:
            wait_until(lambda: sizes() == [100], "the copy")
            cpu_deployment.stop()
            table.erase([1, 2])
            cpu_deployment.start()
            wait_until(lambda: sizes() == [98], "the delta")
        finally:
            publisher.terminate()


def test_an_export_keeps_the_option(cli, table, name):
    cli.run("table", "export", name, "-o", "table.safetensors")
    cli.run("table", "import", f"{name}.again", "table.safetensors")
    assert cli.json("describe", f"{name}.again")["track_changes"]


def test_publish_leaves_alone_a_table_that_is_made_during_the_copy(
    bin_dir, cli, table, name, cpu_deployment
):
    target = cpu_deployment.client
    with ServerGroup(bin_dir) as slow, ThreadPoolExecutor(1) as pool:
        # The second target holds the command up until its standby is back.
        standby = slow.follow()
        slow.primary.client.create_table(name, durability="replicated")
        standby.stop()
        both = ("--to", cpu_deployment.address, "--to", slow.primary.address)
        error = pool.submit(cli.error, "publish", name, *both)
        wait_until(target.list, "the copy to begin")
        target.create_table(name).insert([7])
        standby.start()
        assert "is not a copy" in error.result()
    assert [(x.name, x.size) for x in target.list()] == [(name, 1)]
