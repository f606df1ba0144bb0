"""No failover loses a replicated write, applies one twice, or leaves two primaries taking them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from failover_model import Acknowledgement, Lifetime, Model, Promotion
from namespaces import ISOLATED, why_unusable


def test_three_servers_keep_their_promises_through_faults(bin_dir, tmp_path):
    if reason := why_unusable():
        pytest.skip(f"cannot make network namespaces: {reason}")
    rounds = os.environ.get("HASHERY_CHAOS_ROUNDS", "6")
    seed = os.environ.get("HASHERY_CHAOS_SEED", "1")
    script = Path(__file__).with_name("chaos.py")
    done = subprocess.run(
        [*ISOLATED, sys.executable, script, bin_dir, tmp_path, rounds, seed],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, f"{done.stderr}\nThe servers' logs are in {tmp_path}"
    tally = json.loads(done.stdout)
    print(tally)
    assert tally["term"] > 1
    assert tally["acknowledged"] > int(rounds)


@pytest.mark.parametrize(
    ("counts", "cause"),
    [({0: 1, 2: 1}, "lost"), ({0: 2, 1: 2}, "twice"), ({0: 2, 1: 1}, "half a write")],
)
def test_the_model_finds_wrong_counts(counts, cause):
    model = Model(sent_keys=[1, 2], acknowledgements=[Acknowledgement(1, 0, 1, 0)])
    model.check_counts(lambda: {0: 1, 1: 1})
    with pytest.raises(AssertionError, match=cause):
        model.check_counts(lambda: counts)


def test_the_model_finds_a_second_primary_and_a_lost_rename():
    first = Acknowledgement(key=1, server=0, term=1, first_sent_at=5)
    with pytest.raises(AssertionError, match="two primaries"):
        Model(acknowledgements=[first, first._replace(server=1)]).check_one_primary()
    with pytest.raises(AssertionError, match="replaced primary"):
        Model(acknowledgements=[first], promotions=[Promotion(2, 4)]).check_one_primary()
    with pytest.raises(AssertionError, match="before"):
        Model(lifetimes=[Lifetime(("before", "after"), 2, 3)]).check_names({"before"})
