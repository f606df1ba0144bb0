"""The command line with --replicas."""

from cli_process import Cli
from formed_group import FormedGroup


def test_commands_read_from_a_follower_and_write_to_the_one_that_is_promoted(bin_dir, tmp_path):
    with FormedGroup(bin_dir) as group:
        cli = Cli(bin_dir, group.primary.address, tmp_path)
        env = {"HASHERY_REPLICAS": group.standby.address}
        cli.run("table", "create", "ids", "--key", "int64", env=env)
        cli.run("table", "insert", "ids", "--key", 5, env=env)
        group.await_copy("ids")
        group.freeze_primary()
        assert "true" in cli.run("table", "find", "ids", "--key", 5, env=env).stdout
        cli.run("table", "export", "ids", "-o", "ids.csv", env=env)
        assert "5" in (tmp_path / "ids.csv").read_text()
        assert "found no primary" in cli.error("rm", "ids", "--retry-time", 0, env=env)
        # The variable's replicas are not those of another --server.
        cli.run("promote", "--server", group.standby.address, env={"HASHERY_REPLICAS": "wrong"})
        cli.run("table", "insert", "ids", "--key", 9, "--replicas", group.standby.address)
        assert len(group.standby.client.table("ids")) == 2


def test_a_wrong_list_is_wrong_usage(offline):
    assert "HOST:PORT" in offline.error("ls", "--replicas", "follower", status=2)
    assert "one for each" in offline.error("ls", "--replicas", "unix:a;unix:b", status=2)
    assert "twice" in offline.error("ls", "--replicas", "unix:a, unix:a", status=2)


def test_a_primary_that_waits_for_its_standby_is_not_called_dead(bin_dir, tmp_path):
    with FormedGroup(bin_dir) as group:
        group.primary.client.create_table("kept", durability="replicated")
        group.standby.stop()
        error = Cli(bin_dir, group.primary.address, tmp_path).error("rm", "kept")
        assert "in doubt" in error
        assert "no server is available" not in error
