"""A primary and its followers, each a Deployment."""

import contextlib

from contents import contents_of, reopen
from deployment import Deployment
from waiting import wait_until


class ServerGroup(contextlib.ExitStack):
    """Starts the primary at once. Every server stops at the end of a `with` block."""

    def __init__(self, bin_dir, device="cpu", flags=()):
        super().__init__()
        self._bin_dir = bin_dir
        self.primary = self.enter_context(Deployment(bin_dir, device, flags=flags))

    def follow(self, *servers, device="cpu", flags=()):
        """A new follower of the first primary, or of whichever of `servers` is the primary."""
        addresses = ",".join(server.address for server in servers or [self.primary])
        flags = ("--follow", addresses, *flags)
        return self.enter_context(Deployment(self._bin_dir, device, flags=flags))


def standing_of(server):
    return server.client.info().replication


def versions_on(server):
    return {x.name: (x.id, x.version, x.out_of_service) for x in server.client.list()}


def await_same(follower, primary):
    """Waits until the follower has caught up, and then compares every bit of every session."""
    wait_until(lambda: versions_on(follower) == versions_on(primary), "the follower to catch up")
    assert_same_contents(follower, primary)


def assert_same_contents(follower, primary):
    # A shard cannot be opened by itself.
    for name in (info.name for info in primary.client.list() if info.shard is None):
        assert contents_of(reopen(follower.client, name)) == contents_of(
            reopen(primary.client, name)
        ), name


def await_standby(follower):
    def is_standby():
        standing = standing_of(follower)
        return standing.is_standby and standing.is_connected

    wait_until(is_standby, "the follower to be the standby")


def keys_in(table):
    return sorted(key for page in table.scan() for key in page.keys.tolist())


def restored_aside(bin_dir, server, name):
    """The keys of the one backup that the server kept aside of this table."""
    (backup,) = (server.data_dir / "aside").glob(f"{name}.*.backup")
    with Deployment(bin_dir, "cpu") as elsewhere:
        elsewhere.client.restore(name, backup)
        return keys_in(elsewhere.client.table(name))
