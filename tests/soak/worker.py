"""A process of the soak that calls in one way. The soak runs these functions in it by name."""

import collections
import functools
import os
import queue
import warnings
from concurrent.futures import ThreadPoolExecutor

from access import READER, Reader, token_of
from contents import FEATURES
from embedding_users import Embedder
from mixed_caller import call_tables
from model_users import Publisher, Trainer
from server_process import PATIENCE_SECONDS
from table_users import INDEXES, CliUser, TableUser
from twin_users import CacheUser, Localizer, Mapper
from voxel_users import GridUser, Voxelizer
from ways import Direct, Pipelined, Routed, WithTensors

import hashery

# One is on the soak's server alone, and one on two shards.
MODELS = ("model.whole", "model.sharded")

_worker = None


def begin(*arguments):
    global _worker
    # Its calls of voxelize cut voxels off on purpose.
    warnings.filterwarnings("ignore", "max_voxels=")
    _worker = Worker(*arguments)


def do(method, *arguments):
    return getattr(_worker, method)(*arguments)


class Worker:
    """`way` is "grpc", "same_host", "pipeline", "gpu" or "cli"."""

    def __init__(self, way, number, is_over, barrier):
        self._way, self._number, self._is_over, self._barrier = way, number, is_over, barrier

    def prepare(self, shards, folder, options):
        """Makes its own sessions, and puts something in each."""
        self._address = address = shards[0]
        # Where a server has a local token, a client sends that in its place.
        os.environ["HASHERY_TOKEN"] = token = token_of(self._way)
        connect = functools.partial(
            hashery.connect,
            transport="grpc" if self._way in ("grpc", "pipeline") else "same_host",
            timeout=2 * PATIENCE_SECONDS,
            retry_time=PATIENCE_SECONDS,
            progress=False,
            on_data_loss=options.on_data_loss,
        )
        self._client = client = connect(address)
        self._cluster, self._calm_client = connect(shards), connect(shards[1])
        self._clients = [client, self._cluster, self._calm_client]
        seeds = [[options.seed, self._number, user] for user in range(8)]
        definition = {
            "index": INDEXES[self._number % len(INDEXES)],
            "durability": options.durability[self._number % len(options.durability)],
        }
        table = TableUser.create(client, f"{self._way}.table", **definition)
        if self._way == "cli":
            command = options.bin_dir, address, token
            self._users = [CliUser(table, *command, options.keys, seeds[0], folder)]
        else:
            grid = client.create_grid(f"{self._way}.grid", 0.6, features=FEATURES, **definition)
            self._users = [
                TableUser(table, self._new_way(), options.keys, seeds[0], folder),
                GridUser(grid, self._new_way(), seeds[1]),
                Voxelizer(self._new_way(), seeds[2]),
                Trainer(Trainer.create(client, f"{self._way}.trained"), self._new_way(), seeds[3]),
                Publisher(client, MODELS[0], self._number),
                Publisher(self._cluster, MODELS[1], self._number),
                Embedder(client, f"{self._way}.vectors", self._new_way(), seeds[4], **definition),
            ]
            for kind, seed in zip((CacheUser, Localizer, Mapper), seeds[5:], strict=True):
                name, way = f"{self._way}.{kind.__name__}", self._new_way()
                user = kind(client, self._calm_client, name, way, seed, folder, **definition)
                self._users.append(user)
            if options.access == "tokens":
                self._clients.append(connect(address, token=READER))
                self._users.append(Reader(self._clients[-1], MODELS[0], table.name))
        self._way_of_writers = self._new_way()
        self._handles = {}
        for user in self._users:
            user.step(client)

    def storm(self, writers):
        """Runs its users and these writers until the soak says so, and gives the writers back."""
        with ThreadPoolExecutor(len(self._users) + len(writers)) as pool:
            tasks = [pool.submit(self._use, user) for user in self._users]
            tasks += [pool.submit(self._write, writer) for writer in writers]
        for task in tasks:
            task.result()
        return writers

    def check(self):
        """Returns all its counts so far."""
        for user in self._users:
            user.check()
        return sum((user.counts for user in self._users), collections.Counter())

    def contend(self, names, seed):
        """Calls on the same few keys as the other workers, and returns its calls and answers."""
        results = queue.SimpleQueue()
        call_tables(self._address, names, self._way, seed, self._barrier, results)
        return results.get()[1]

    def close(self):
        for client in self._clients:
            client.close()

    def _new_way(self):
        if self._way == "pipeline":
            return Pipelined(self._client)
        return WithTensors("cuda:0") if self._way == "gpu" else Direct()

    def _use(self, user):
        while not self._is_over.is_set():
            user.step(self._client)

    def _write(self, writer):
        if writer.name not in self._handles:
            self._handles[writer.name] = Routed(writer.open(self._client), self._way_of_writers)
        writer.run(self._handles[writer.name], self._is_over)
