"""The Python client splits, routes and retries by the cases that it shares with the C++ client."""

from pathlib import Path

import numpy as np
import pytest

import hashery
from hashery._calls import bags, split
from hashery._calls.reply import read_nothing
from hashery._calls.request import Request
from hashery._channel import UNKNOWN_OUTCOME
from hashery._errors import AttemptError
from hashery._protocol import METHODS, CallTraits
from hashery._shards import embeddings, routing
from hashery._tensors.convert import rounded_storage

RULES = Path(__file__).resolve().parents[2] / "golden" / "client-rules.txt"
LINES = [line.split() for line in RULES.read_text().splitlines() if line and line[0] != "#"]


def cases(kind):
    chosen = [words[1:] for words in LINES if words[0] == kind]
    return pytest.mark.parametrize("case", chosen, ids=" ".join)


def test_every_kind_of_case_is_run():
    assert {words[0] for words in LINES} == {
        "split",
        "cut",
        "bags",
        "sums",
        "rows",
        "share",
        "retry",
    }


@cases("split")
def test_the_number_of_parts(case):
    *call, parts = map(int, case)
    assert split.part_count(*call) == parts


@cases("cut")
def test_the_lengths_of_parts(case):
    elements, parts, *lengths = map(int, case)
    assert [span.stop - span.start for span in split.cut(elements, parts)] == lengths


@cases("bags")
def test_the_bags_of_parts(case):
    parts, count, *numbers = map(int, case)
    spans = bags.cut(np.cumsum([0, *numbers[:count]]), parts)
    assert [span.stop - span.start for span in spans] == numbers[count:]


@cases("sums")
def test_the_sums_of_shards(case):
    mode, keys, dtype, _, *sums, expected = case
    each = [(np.array([0]), np.float32([float(one)])) for one in sums]
    total = embeddings.added_up(each, np.array([int(keys)]), is_mean=mode == "mean")
    assert rounded_storage(total, dtype).tobytes()[::-1].hex() == expected


@cases("rows")
def test_the_shards_of_rows(case):
    shards, count, *numbers = map(int, case)
    rows, on_shards, local = np.reshape(numbers, (count, 3)).T
    assert routing.shard_of_rows(rows, shards).tolist() == on_shards.tolist()
    assert routing.local_rows(rows, shards).tolist() == local.tolist()
    assert routing.global_rows(local, on_shards, shards).tolist() == rows.clip(-1).tolist()


@cases("share")
def test_the_shares_of_a_total(case):
    total, shards, *shares = map(int, case)
    assert [routing.share_of(total, shard, shards) for shard in range(shards)] == shares


@cases("retry")
def test_what_follows_a_failure(cpu_client, monkeypatch, case):
    effect, attempt, failure, following, outcome = case
    method = next(x for x in METHODS.values() if x.effect == CallTraits.Effect.Value(effect))
    failures = ["UNAVAILABLE"] * (attempt == "later") + [failure]
    channel, attempts = cpu_client._servers, []

    def send(request, _):
        if request.method is method:
            attempts.append(request)
            if len(attempts) > len(failures):
                return
            if (code := failures[len(attempts) - 1]) == "LOST_WRITES":
                raise AttemptError("DATA_LOSS", "writes are gone; this call was not applied")
            raise AttemptError(code, "as the test wants")

    monkeypatch.setattr(channel.transports, "call", send)
    if following == "again":
        channel.call(Request(method.name, read_nothing))
        assert len(attempts) == len(failures) + 1
        # Once more, with the time for retries running out at the case's failure.
        attempts.clear()
        monkeypatch.setattr(channel, "await_server", lambda _: len(attempts) < len(failures))
    with pytest.raises(hashery.Error) as raised:
        channel.call(Request(method.name, read_nothing))
    assert len(attempts) == len(failures)
    assert (UNKNOWN_OUTCOME in str(raised.value)) == (outcome == "unknown")
