"""Callers that each have a large table to themselves, and grow, churn, shrink and back it up.

`step` makes a few calls while the server may be killed, and `check` reads all while it is not.
"""

import collections
import time

import numpy as np
from cli_process import Cli
from contents import arrays_of
from ledger import LANES, Ledger, keys_of, values_of
from numpy.testing import assert_array_equal
from waiting import attempts

import hashery

INDEXES = ("linear", "cuckoo", "slab")
RULES = ("keep", "replace", "add", "min", "max")


class TableUser:
    def __init__(self, table, way, limit, seed, folder):
        self.name, self.counts = table.name, collections.Counter()
        self._table, self._way, self._limit = table, way, limit
        self._ledger = Ledger(limit)
        self._random = np.random.default_rng(seed)
        self._backup = folder / f"{self.name}.backup"

    @staticmethod
    def create(client, name, **options):
        return client.create_table(name, columns={"value": ("int64", len(LANES))}, **options)

    def step(self, client):
        # The find comes last, since a pipeline cannot send a read again that has a write behind it.
        draws = self._random.random(self._random.integers(1, 4))
        writes = [self._insert() if draw < 0.8 else self._erase(self._batch()) for draw in draws]
        for check_answer in [*writes, self._find()]:
            check_answer()
        if len(self._ledger) > self._limit / 2 and self._random.random() < 0.05:
            self._ebb()
        if self._random.random() < 0.05:
            chores = [self._snapshot, self._change_index, self._reserve, self._back_up_and_restore]
            chores[self._random.integers(len(chores))](client)

    def check(self):
        self._ledger.assert_matches(arrays_of(self._table))
        # Only a find shows that the index leads to the rows.
        everything = self._table.find(keys_of(np.arange(self._limit)), columns=[])
        assert_array_equal(everything.rows, self._ledger.rows, "the rows of all keys")
        self.counts["rows scanned"] += len(self._ledger)

    def _batch(self):
        """Of any size from 1 to a quarter of all keys, and now and then with many repeats."""
        count = int((self._limit / 4) ** self._random.random())
        span = self._limit if self._random.random() < 0.8 else count // 8 + 1
        first = self._random.integers(self._limit - span + 1)
        self.counts.update({"calls on large tables": 1, "keys": count})
        return first + self._random.integers(0, span, count)

    def _insert(self):
        numbers, rule = self._batch(), RULES[self._random.integers(len(RULES))]
        amounts = self._random.integers(1, 10**6, len(numbers))
        inserted = self._ledger.insert(numbers, amounts, rule)
        expected = {"inserted": inserted, "rows": self._ledger.rows[numbers]}
        columns = {"value": values_of(amounts)}
        return self._send("insert", expected, keys_of(numbers), columns, on_conflict=rule)

    def _erase(self, numbers):
        return self._send("erase", {"erased": self._ledger.erase(numbers)}, keys_of(numbers))

    def _find(self):
        numbers = self._batch()
        rows, values = self._ledger.rows[numbers], values_of(self._ledger.amounts[numbers])
        expected = {"rows": rows, "found": rows >= 0, "value": values}
        return self._send("find", expected, keys_of(numbers))

    def _send(self, verb, expected, *arguments, **options):
        """Returns a function that waits for the answer and checks it."""
        wait = self._way.send(getattr(self._table, verb), *arguments, **options)

        def check_answer():
            answer = wait()
            for field, array in expected.items():
                got = answer[field] if field == "value" else getattr(answer, field)
                assert_array_equal(got, array, f"{self.name}: wrong {field} from {verb}")

        return check_answer

    def _ebb(self):
        self._erase(np.flatnonzero(self._ledger.rows >= self._ledger.end_row // 20))()
        self._ledger.shrink()
        assert self._table.shrink().end_row == self._ledger.end_row, f"{self.name}: wrong end_row"
        self.counts["shrinks"] += 1

    def _snapshot(self, _client):
        assert self._table.snapshot().size == len(self._ledger), f"{self.name}: wrong size"
        self.counts["snapshots"] += 1

    def _change_index(self, _client):
        index = INDEXES[self._random.integers(len(INDEXES))]
        assert self._table.set_index(index).index == index
        self.counts["changes of index"] += 1

    def _reserve(self, _client):
        capacity = len(self._ledger) * 3 // 2
        assert self._table.reserve(capacity).capacity >= capacity

    def _back_up_and_restore(self, client):
        """The copy replaces the table, so every later answer checks it."""
        try:
            self._table.backup(self._backup)
            client.restore(self.name, self._backup, replace=True)
            self.counts["backups restored"] += 1
        except hashery.UnavailableError:
            self.counts["backups cut short"] += 1


class CliUser(TableUser):
    """Sends its keys and its backups through the `hashery` program."""

    def __init__(self, table, bin_dir, address, token, limit, seed, folder):
        super().__init__(table, None, limit, seed, folder)
        self._env = {"HASHERY_TOKEN": token}
        self._cli = Cli(bin_dir, address, folder)
        self._sent, self._found = (folder / f"{self.name}.{x}.npz" for x in ("sent", "found"))

    def _send(self, verb, expected, keys, columns=None, on_conflict=None):
        np.savez(self._sent, keys=keys, **columns or {})
        flags = {"insert": ["--on-conflict", on_conflict], "find": ["-o", self._found]}
        answer = self._run("table", verb, self.name, self._sent, *flags.get(verb, []))
        if verb == "find":
            with np.load(self._found) as found:
                for field, array in expected.items():
                    assert_array_equal(found[field], array, f"{self.name}: wrong {field} from find")
        else:
            field = "inserted" if verb == "insert" else "erased"
            got, wanted = (
                (answer[field], answer["size"]),
                (expected[field].sum(), len(self._ledger)),
            )
            assert got == wanted, f"{self.name}: wrong counts from {verb}: {got}, not {wanted}"
        return lambda: None

    def _back_up_and_restore(self, _client):
        try:
            self._run("backup", self.name, "-o", self._backup)
            self._run("restore", self.name, self._backup, "--replace")
            self.counts["backups restored"] += 1
        except AssertionError as error:
            # Its advice for a server that has gone.
            if "--retry-time" not in str(error):
                raise
            self.counts["backups cut short"] += 1

    def _run(self, *words):
        """A command that finds no server has sent nothing, and can be run again."""
        self.counts["commands"] += 1
        for _ in attempts("a server"):
            try:
                return self._cli.json(*words, env=self._env)
            except AssertionError as error:
                if "Start one with `hasheryd`" not in str(error):
                    raise
            time.sleep(0.05)
