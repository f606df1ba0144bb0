"""Kills a server at random moments under concurrent writers, and checks all that comes back.

HASHERY_CRASH_ROUNDS and HASHERY_CRASH_SEED choose a longer or another run, and `pytest -s` shows
its totals. The seed fixes the requests and the pauses, but not what a kill happens to interrupt.
"""

import contextlib
import itertools
import os

import pytest
from crash_loop import CrashLoop
from crash_writers import GridWriter, TableWriter, check_session

import hashery

ROUNDS = int(os.environ.get("HASHERY_CRASH_ROUNDS") or 12)
SEED = int(os.environ.get("HASHERY_CRASH_SEED") or 0)


def create_sessions(client, durabilities):
    """Each session's writers. Those that do not retry leave a write open at the kill."""
    seeds = ([SEED, number] for number in itertools.count())
    sessions = []
    for kind, durability in itertools.product((TableWriter, GridWriter), durabilities):
        shared, alone = (f"{kind.__name__}.{durability}.{use}" for use in ("shared", "alone"))
        kind.create(client, shared, durability)
        sessions.append([kind(shared, n, next(seeds), retries=n != 0) for n in range(3)])
        kind.create(client, alone, durability)
        retries = (kind is TableWriter) == (durability == durabilities[0])
        sessions.append([kind(alone, 0, next(seeds), retries=retries, alone=True)])
    return sessions


def crash_under_writers(deployment, durabilities, rounds, on_data_loss="raise"):
    loop = CrashLoop(deployment, SEED)
    sessions = create_sessions(deployment.client, durabilities)
    writers = list(itertools.chain(*sessions))
    handles = {writer.name: writer.open(deployment.client) for writer in writers}

    def force_snapshots(client, names):
        def run(is_over):
            with contextlib.suppress(hashery.UnavailableError):
                for name in itertools.takewhile(lambda _: not is_over.is_set(), names):
                    client.snapshot(name)
                    loop.totals["snapshots"] += 1

        return run

    def write(writer, impatient):
        session = handles[writer.name] if writer.retries else writer.open(impatient)
        return lambda is_over: writer.run(session, is_over)

    for _ in range(rounds):
        with deployment.connect(retry_time=0, on_data_loss=on_data_loss) as impatient:
            tasks = [write(writer, impatient) for writer in writers]
            # Rounds without snapshots let the logs grow over several lives of the server.
            names = [loop.random.choice(writers).name for _ in range(loop.random.choice([0, 50]))]
            snapshots = [force_snapshots(impatient, names[half::2]) for half in range(2)]
            loop.run_round([*snapshots, *tasks])
        for group in sessions:
            check_session(handles[group[0].name], group)
    loop.totals["acknowledged writes"] = sum(writer.acknowledged for writer in writers)
    return loop.totals


def test_kills_lose_no_acknowledged_write_and_leave_none_partial_or_doubled(deployment):
    totals = crash_under_writers(deployment, ["sync", "async"], ROUNDS)
    print(f"\nseed {SEED}: {dict(totals)}")
    assert totals["acknowledged writes"] > ROUNDS


def test_the_same_check_catches_sessions_that_have_no_log(cpu_deployment):
    cpu_deployment.client.close()
    cpu_deployment.client = cpu_deployment.connect(on_data_loss="ignore")
    with pytest.raises(AssertionError, match=r"lost|wrong (flags|count)|the wrong row"):
        crash_under_writers(cpu_deployment, ["snapshot"], 100, on_data_loss="ignore")


def test_a_kill_leaves_create_rename_clear_and_delete_done_or_not_done(cpu_deployment):
    loop = CrashLoop(cpu_deployment, SEED)
    # What every session holds, without and with the step that is under way.
    states = [{}]

    def steps(client):
        keys = list(range(first := loop.random.randrange(10**6), first + 10))
        for name in list(states[0]):
            yield (lambda name=name: client.delete(name)), {name: None}
        while True:
            keys = [key + 10 for key in keys]
            yield lambda: client.create_table("staged"), {"staged": []}
            yield lambda keys=keys: client.table("staged").insert(keys), {"staged": keys}
            moved = {"staged": None, "live": keys}
            yield lambda: client.rename("staged", "live", replace=True), moved
            if keys[0] % 3 == 0:
                yield lambda: client.clear("live"), {"live": []}
                yield lambda: client.delete("live"), {"live": None}

    def publish(client, is_over):
        with contextlib.suppress(hashery.UnavailableError):
            for step, changes in steps(client):
                if is_over.is_set():
                    return
                states.append({k: v for k, v in (states[0] | changes).items() if v is not None})
                step()
                del states[0]
                loop.totals["steps"] += 1

    for _ in range(max(ROUNDS // 2, 1)):
        with cpu_deployment.connect(retry_time=0) as client:
            loop.run_round([lambda is_over, client=client: publish(client, is_over)])
        with cpu_deployment.connect() as client:
            scans = {info.name: client.table(info.name).scan() for info in client.list()}
            found = {name: [k for page in scan for k in page.keys] for name, scan in scans.items()}
        assert found in states
        states[:] = [found]
    assert loop.totals["steps"] > 0
