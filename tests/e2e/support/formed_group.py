"""A primary whose followers are ready, for tests of clients with `replicas=`."""

import signal

from server_group import ServerGroup, await_standby, standing_of
from server_process import PATIENCE_SECONDS, freeze
from waiting import wait_until

import hashery


class FormedGroup(ServerGroup):
    """The first of `followers` is the standby."""

    def __init__(self, bin_dir, followers=1):
        super().__init__(bin_dir)
        try:
            self.standby = self.follow()
            await_standby(self.standby)
            self.followers = [self.standby, *(self.follow() for _ in range(followers - 1))]
            wait_until(lambda: all(standing_of(x).is_ready for x in self.followers), "the copies")
        except BaseException:
            self.close()
            raise
        self.replicas = [follower.address for follower in self.followers]

    def connect(self, address=None, **options):
        options = {"timeout": PATIENCE_SECONDS, "replicas": self.replicas} | options
        return self.enter_context(hashery.connect(address or self.primary.address, **options))

    def await_copy(self, name):
        version = self.primary.client.describe(name).version

        def has_it(follower):
            return any(x.name == name and x.version >= version for x in follower.client.list())

        wait_until(lambda: all(map(has_it, self.followers)), "the followers' copies")

    def kill_primary(self):
        self.primary.stop(signal.SIGKILL)

    def freeze_primary(self):
        freeze(self.primary.server.process)
        self.callback(self.kill_primary)
