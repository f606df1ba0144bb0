"""Three servers go through kills, freezes, partitions and promotions, under writers.

test_chaos.py runs it in a network of its own: chaos.py BIN_DIR FOLDER ROUNDS SEED
"""

import collections
import contextlib
import itertools
import json
import random
import signal
import sys
import threading
import time
from pathlib import Path

import grpc
from failover_model import TOTAL_KEY, Acknowledgement, Lifetime, Model, Promotion
from namespaces import Network
from server_process import PATIENCE_SECONDS, ServerProcess, freeze
from waiting import attempts, wait_until
from wire import array, tensor
from wire_grpc import Connection, column, table_spec

MACHINES = range(3)
TABLES = {"kept": "DURABILITY_REPLICATED", "plain": "DURABILITY_SYNC"}
WRITERS = 3
PAUSE_SECONDS = 0.01
# How long a caller waits for one answer.
TRY_SECONDS = 0.5
FAILOVER_CODES = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.FAILED_PRECONDITION,
}


class Machine:
    def __init__(self, bin_dir, folder, network, number):
        self.number = number
        self.address = f"{network.host_of(number)}:7411"
        everyone = ",".join(f"{network.host_of(each)}:7411" for each in MACHINES)
        self._flags = ["--data-dir", folder / f"data{number}", "--insecure"]
        self._flags += ["--follow" if number else "--peers", everyone]
        self._start = {"listen": ["0.0.0.0:7411"], "prefix": network.prefix_for(number)}
        self._bin_dir, self._log = bin_dir, folder / f"log{number}"
        self.server = self.connection = None
        self.is_frozen = False

    def revive(self):
        if self.is_frozen:
            self.server.process.send_signal(signal.SIGCONT)
            self.is_frozen = False
        if self.server is None:
            self.server = ServerProcess(self._bin_dir, *self._flags, **self._start)
            # The old one would wait ever longer before it tried again.
            self.connection = Connection(self.address, token="")

    def freeze(self):
        if self.server and not self.is_frozen:
            freeze(self.server.process)
            self.is_frozen = True

    def kill(self):
        if server := self.server:
            self.server, self.is_frozen = None, False
            has_ended = server.process.poll()
            server.process.kill()
            server.process.wait()
            with self._log.open("a") as log:
                log.write(server.log + "killed\n")
            server.close()
            assert has_ended is None, f"machine {self.number} ended by itself with {has_ended}"

    def attempt(self, kind, timeout=TRY_SECONDS, also=(), **request):
        """The reply, or None after an error that a failover explains."""
        try:
            return self.connection.start(kind, timeout, **request).result()
        except grpc.RpcError as error:
            if error.code() in FAILOVER_CODES or error.code().name in also:
                return None
            raise

    def standing(self):
        info = self.attempt("get_server_info")
        return info and info.replication


class Chaos(contextlib.ExitStack):
    def __init__(self, bin_dir, folder, seed):
        super().__init__()
        self.model, self.tally = Model(), collections.Counter()
        self._random, self._seed = random.Random(seed), seed
        self._network = self.enter_context(Network(len(MACHINES)))
        self._machines = [Machine(bin_dir, folder, self._network, x) for x in MACHINES]
        for machine in self._machines:
            self.callback(machine.kill)
            machine.revive()
        self._group_id = self._machines[0].standing().group_id
        for name, durability in TABLES.items():
            spec = table_spec({"count": ["int64"]}, durability=durability)
            self._machines[0].connection.run("create_session", name=name, table=spec)
        self._is_over = threading.Event()
        self._failures, self._keys = [], itertools.count(TOTAL_KEY + 1)
        work = [self._write] * WRITERS + [self._write_anywhere, self._change_names]
        self._threads = [
            threading.Thread(target=self._run, args=(each, number + 1))
            for number, each in enumerate(work)
        ]
        self.callback(self._stop_writers)
        for thread in self._threads:
            thread.start()

    def _run(self, work, number):
        try:
            work(number, random.Random(f"{self._seed} {number}"))
        except Exception as failure:
            self._failures.append(failure)

    def _stop_writers(self):
        self._is_over.set()
        for thread in self._threads:
            thread.join()

    def _new_write(self, name, request_id):
        key = next(self._keys)
        self.model.sent_keys.append(key)
        return key, {
            "name": name,
            "keys": tensor([key, TOTAL_KEY]),
            "columns": [column("count", [1, 1], "int64")],
            "on_conflict": "ON_CONFLICT_ADD",
            "request_id": request_id,
        }

    def _note(self, key, machine, reply, first_sent_at):
        # A receipt's fourth word is the group's id, plus one for each promotion.
        term = (int.from_bytes(reply.receipt[24:32], "big") - self._group_id) % 2**64 + 1
        self.model.acknowledgements.append(
            Acknowledgement(key, machine.number, term, first_sent_at)
        )

    def _write(self, client, chance):
        """Sends each write with its receipt to one server after another, until one takes it."""
        machine, receipts = self._machines[0], []
        for sequence in itertools.count(1):
            request_id = {"client": client, "sequence": sequence, "oldest_pending": sequence}
            key, request = self._new_write("kept", request_id)
            sent_at = time.monotonic()
            while True:
                if self._is_over.wait(PAUSE_SECONDS):
                    return
                try:
                    reply = machine.attempt("insert", **request, expect={"receipts": receipts})
                except grpc.RpcError as error:
                    # A receipt may stand for another caller's write that was in doubt.
                    if error.code() != grpc.StatusCode.DATA_LOSS:
                        raise
                    self.tally["receipts_of_writes_in_doubt"] += 1
                    reply, receipts = None, []
                if reply:
                    self._note(key, machine, reply, sent_at)
                    receipts = [reply.receipt]
                    # Some replies are taken for lost, so that repeats reach every server.
                    if chance.random() < 0.8:
                        break
                    self.tally["repeats"] += 1
                machine = chance.choice(self._machines)

    def _write_anywhere(self, _, chance):
        """Keeps trying every server with new writes, so that a replaced primary gets its chance."""
        while not self._is_over.wait(PAUSE_SECONDS):
            machine, name = chance.choice(self._machines), chance.choice(list(TABLES))
            key, request = self._new_write(name, {})
            sent_at = time.monotonic()
            if (reply := machine.attempt("insert", TRY_SECONDS / 5, **request)) and name == "kept":
                self._note(key, machine, reply, sent_at)

    def _change_names(self, _, chance):
        """Leaves some sessions at each step of their lives, and every one that is in doubt."""
        spec = table_spec(durability="DURABILITY_REPLICATED")
        for number in itertools.count():
            if self._is_over.wait(30 * PAUSE_SECONDS):
                return
            first, second = f"first{number}", f"second{number}"
            self.model.lifetimes.append(lifetime := Lifetime((first, second)))
            machine = self._machines[(self.model.acknowledgements or [(0, 0)])[-1][1]]
            steps = [
                ("create_session", {"table": spec, "name": first}),
                ("rename_session", {"name": first, "new_name": second}),
                ("delete_session", {"name": second}),
            ]
            for kind, request in steps[: chance.choices([1, 2, 3], [1, 1, 20])[0]]:
                lifetime.sent += 1
                if machine.attempt(kind, **request) is None:
                    break
                lifetime.acknowledged += 1

    def _primary(self):
        """That of the highest term that any server knows, or None."""
        standings = [(x.standing(), x) for x in self._machines if x.server and not x.is_frozen]
        term = max((standing.term for standing, _ in standings if standing), default=0)
        primaries = (x for at, x in standings if at and at.term == term and not at.is_follower)
        return next(primaries, None)

    def _promote(self, machine):
        before = machine.standing()
        info = machine.attempt("promote", PATIENCE_SECONDS, also=["ABORTED"])
        if info and before and before.is_follower:
            self.model.promotions.append(Promotion(info.replication.term, time.monotonic()))
            self.tally["promotions" if before.is_standby else "takeovers"] += 1

    def _strike(self, victim):
        others = [x.number for x in self._machines if x is not victim]
        fault = self._random.choice(["kill", "freeze", "isolate", "cut", "cut_one_way", "none"])
        self.tally[fault] += 1
        if fault in ("kill", "freeze"):
            getattr(victim, fault)()
        elif fault != "none":
            for other in others if fault == "isolate" else [self._random.choice(others)]:
                self._network.cut(other, victim.number)
                if fault != "cut_one_way":
                    self._network.cut(victim.number, other)

    def _command(self, primary):
        """What an operator might do, who cannot see the faults."""
        reachable = [x for x in self._machines if x.server and not x.is_frozen]
        followers = [x for x in reachable if x is not primary]
        if followers and self._random.random() < 0.8:
            self._promote(self._random.choice(followers))
        elif followers and primary in reachable:
            address = self._random.choice(followers).address
            if primary.attempt("set_standby", PATIENCE_SECONDS, ["ABORTED"], address=address):
                self.tally["standby_choices"] += 1

    def _recover(self):
        """Mends every fault, and gives the primary once it has acknowledged a new write."""
        self._network.mend()
        for machine in self._machines:
            machine.revive()
        mended_at = time.monotonic()
        for _ in attempts("a replicated write"):
            assert not self._failures, self._failures
            latest = self.model.acknowledgements[-1:]
            if not (primary := self._primary()):
                # A takeover was cut short.
                self._promote(self._random.choice(self._machines))
            elif latest and latest[0].first_sent_at > mended_at:
                return primary
            time.sleep(PAUSE_SECONDS)
        return None

    def run_round(self, primary):
        # So that the fault meets writes under way.
        time.sleep(0.1 + self._random.random() * 0.1)
        self._strike(self._random.choice([primary, primary, *self._machines]))
        time.sleep(self._random.random() * 0.2)
        # A second fault may strike during the command.
        second = threading.Timer(
            self._random.random() * 0.1, self._strike, [self._random.choice(self._machines)]
        )
        is_double = self._random.random() < 0.3
        if is_double:
            second.start()
        self._command(primary)
        if is_double:
            second.join()
        time.sleep(self._random.random() * 0.3)
        primary = self._recover()
        self.model.check_counts(lambda: self._counts_on(primary, "kept"))
        return primary

    def _counts_on(self, machine, name):
        keys = [TOTAL_KEY, *range(1, len(self.model.sent_keys) + 1000)]
        found = machine.connection.run("find", name=name, keys=tensor(keys))
        counts = array(found.columns[0].values).tolist()
        return {x: n for x, row, n in zip(keys, array(found.rows), counts, strict=True) if row >= 0}

    def run(self, rounds):
        primary = self._recover()
        for _ in range(rounds):
            primary = self.run_round(primary)
        self._stop_writers()
        assert not self._failures, self._failures

        def sessions_on(machine):
            listed = machine.connection.run("list_sessions").sessions
            return {x.name: (x.id, x.version) for x in listed}

        def are_equal():
            return all(sessions_on(x) == sessions_on(primary) for x in self._machines)

        wait_until(are_equal, "the followers to catch up")
        self.model.check_one_primary()
        self.model.check_names(sessions_on(primary))
        for machine in self._machines:
            self.model.check_counts(lambda machine=machine: self._counts_on(machine, "kept"))
            assert self._counts_on(machine, "plain") == self._counts_on(primary, "plain")
        self.tally["acknowledged"] = len({each.key for each in self.model.acknowledgements})
        self.tally["sessions"] = len(self.model.lifetimes)
        self.tally["term"] = primary.standing().term


if __name__ == "__main__":
    with Chaos(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[4])) as chaos:
        chaos.run(int(sys.argv[3]))
    print(json.dumps(chaos.tally))
