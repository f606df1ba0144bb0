"""Crowds a server that has default flags and a simulated cgroup limit with large writers, frozen
readers and idle connections. The exit status is 1 if its resident memory ever passes the limit, if
a call fails other than with RESOURCE_EXHAUSTED, or if a refused write changed anything.
"""

import argparse
import collections
import contextlib
import itertools
import json
import resource
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(1, str(Path(__file__).resolve().parent / "e2e" / "support"))

import numpy as np
from server_process import ServerProcess
from simulated_host import host_capped_at, peak_resident_bytes
from wire import tensor
from wire_grpc import KIB, MIB, Connection, RefusedError, column, operation
from wire_http2 import send_and_read_nothing, tcp_socket
from wire_socket import Socket

import hashery
from hashery._protocol import message

ROW_BYTES = 30 * KIB
SECONDS_FROZEN = 1.5


class Crowd:
    """Each public method is one kind of caller, which goes on until `is_over` is set."""

    def __init__(self, server, info):
        self.is_over = threading.Event()
        self.answers = collections.Counter()
        self.written = set()
        self._address = server.address
        self._lock = threading.Lock()
        self._batches = itertools.count()
        self.rows = info.max_message_bytes * 9 // 10 // ROW_BYTES
        self._values = {"block": np.ones((self.rows, ROW_BYTES), np.uint8)}

    def writer(self, client, pipelined=False):
        """By turns it adds new keys, and replaces the last ones that it could add."""
        table, last = client.table("blocks"), None
        for turn in self._turns():
            batch = last if turn % 2 and last is not None else next(self._batches)
            write = (np.arange(self.rows) + batch * self.rows, self._values)
            with self._counting(f"writes by {'pipeline' if pipelined else client.transport}"):
                if pipelined:
                    with client.pipeline() as pipeline:
                        pipeline.submit(table.insert, *write, on_conflict="replace").result()
                else:
                    table.insert(*write, on_conflict="replace")
                self.written.add(last := batch)

    def oversized_writer(self, encoded):
        """A generated client knows nothing of the message size limit."""
        with Connection(self._address) as connection:
            for _ in self._turns():
                with self._counting("oversized writes"):
                    connection.call("Insert", encoded)

    def small_reader(self):
        with Connection(self._address) as connection:
            for _ in self._turns():
                self._find(connection)

    def frozen_on_small_replies(self, wide_window):
        request = message("FindRequest", name="blocks", keys=tensor([0]))
        with Connection(self._address) as connection:
            manner = {"wide_window": wide_window, "pace": lambda: self._find(connection)}
            for _ in self._turns():
                with send_and_read_nothing(self._address, "Find", request, 30_000, **manner):
                    self.is_over.wait(SECONDS_FROZEN)

    def frozen_on_large_replies(self):
        find = operation("find", name="blocks", keys=tensor(np.arange(self.rows // 4)))
        with Connection(self._address) as connection:
            offer = connection.info().same_host
            for _ in self._turns():
                with connection.pipeline() as pipeline, Socket(offer) as channel:
                    pipeline.send(*[find] * 8)
                    channel.send(operation=find)
                    self.is_over.wait(SECONDS_FROZEN)
                self.is_over.wait(2 * SECONDS_FROZEN)

    def idle(self, count):
        for _ in self._turns():
            with contextlib.ExitStack() as sockets:
                for _ in range(count):
                    sockets.enter_context(tcp_socket(self._address))
                self.is_over.wait(10)
            self.is_over.wait(1)

    def _find(self, connection):
        with self._counting("small finds"):
            connection.run("find", name="blocks", keys=tensor([0]))

    def _turns(self):
        for turn in itertools.count():
            yield turn
            if self.is_over.wait(0.02):
                return

    @contextlib.contextmanager
    def _counting(self, kind):
        answer = "OK"
        try:
            yield
        except hashery.ResourceExhaustedError:
            answer = "RESOURCE_EXHAUSTED"
        except (hashery.Error, RefusedError) as error:
            is_clean = str(error).startswith("RESOURCE_EXHAUSTED")
            answer = "RESOURCE_EXHAUSTED" if is_clean else f"FAILED {error!r}"
        with self._lock:
            self.answers[f"{kind}: {answer}"] += 1


def encoded_insert(size):
    rows = size // ROW_BYTES
    values = [column("block", np.zeros((rows, ROW_BYTES), np.uint8), "uint8")]
    keys = tensor(-1 - np.arange(rows))
    return message("InsertRequest", name="blocks", keys=keys, columns=values).SerializeToString()


def crowd_server(server, options):
    with contextlib.ExitStack() as clients:

        def connect(transport):
            return clients.enter_context(hashery.connect(server.address, transport=transport))

        client = connect("grpc")
        info = client.info()
        table = client.create_table("blocks", key="int64", columns={"block": ("uint8", ROW_BYTES)})
        crowd = Crowd(server, info)
        callers = [
            *[(crowd.writer, connect("grpc")) for _ in range(options.writers)],
            *[(crowd.writer, connect("same_host")) for _ in range(options.writers // 4)],
            *[(crowd.writer, connect("grpc"), True) for _ in range(options.writers // 4)],
            *[(crowd.oversized_writer, encoded_insert(options.cap * MIB * 3 // 8))] * 2,
            (crowd.small_reader,),
            (crowd.frozen_on_small_replies, True),
            (crowd.frozen_on_small_replies, False),
            (crowd.frozen_on_large_replies,),
            (crowd.idle, info.limits.connections * 3 // 4),
        ]
        with ThreadPoolExecutor(len(callers)) as pool:
            running = [pool.submit(*caller) for caller in callers]
            try:
                time.sleep(options.seconds)
            finally:
                crowd.is_over.set()
            for each in running:
                each.result()
        return {
            "cap MiB": options.cap,
            "peak resident MiB": peak_resident_bytes(server) // MIB,
            "table MiB": client.info().memory_bytes // MIB,
            "write MiB": crowd.rows * ROW_BYTES // MIB,
            "rows": table.describe().size,
            "rows acknowledged": len(crowd.written) * crowd.rows,
            "answers": dict(sorted(crowd.answers.items())),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cap", type=int, default=1024, metavar="MIB", help="default 1024")
    parser.add_argument("--seconds", type=float, default=60, help="default 60")
    parser.add_argument("--writers", type=int, default=16, help="over gRPC. Default 16")
    parser.add_argument("--device", default="cpu", help="the server's. Default cpu")
    parser.add_argument("--bin-dir", default=Path(__file__).resolve().parents[1] / "build" / "bin")
    options = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    with tempfile.TemporaryDirectory() as folder:
        host = host_capped_at(folder, options.cap * MIB)
        with ServerProcess(options.bin_dir, device=options.device, env=host) as server:
            found = crowd_server(server, options)
    print(json.dumps(found, indent=2))
    has_held = (
        found["peak resident MiB"] < options.cap
        and 0 < found["rows"] == found["rows acknowledged"]
        and not any("FAILED" in answer for answer in found["answers"])
    )
    return 0 if has_held else 1


if __name__ == "__main__":
    sys.exit(main())
