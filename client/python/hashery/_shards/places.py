"""Checks that the servers of a list hold the shards of one table, each in its place."""

import dataclasses
import hashlib
import itertools
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TypeAlias

from hashery._calls.receipts import Seen
from hashery._calls.reply import Reply
from hashery._calls.request import Request
from hashery._calls.retry import deadline_after
from hashery._calls.session_requests import hold, in_service, named
from hashery._errors import Error, FailedPreconditionError, NotFoundError
from hashery._info import SessionInfo, read_session
from hashery._shards.servers import Outcomes, Shards
from hashery._shards.totals import total_session
from hashery._threads import at_once

# What each shard holds under one name. One that holds nothing is left out.
Survey: TypeAlias = Mapping[int, SessionInfo]

_SAME_LIST = "connect to the servers that it was created on, in the same order"
DELETE_EACH = "delete the table on each of client.shards"
ADD_OR_DROP = "add_column gives it to the other shards, and drop_column takes it from all"
# How long the shards may hold different tables, with no change, before that counts as a fault.
_RENAME_SECONDS = 5
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.001, 0.1


def survey(shards: Shards, name: str, seen: Seen | None = None) -> Survey:
    def ask(shard: int) -> SessionInfo:
        request = named("GetSession", name, read_session).through(seen, shard)
        return shards.channels[shard].call(request)

    shards.require_open()
    return shards.results(_without_absent(at_once(ask, range(shards.count))))


def survey_existing(shards: Shards, name: str, seen: Seen | None = None) -> Survey:
    return _require_any(name, survey(shards, name, seen))


def members_of(shards: Shards) -> int:
    """The digest of this list's servers, as in `Shard.members`."""

    def read(reply: Reply) -> int:
        # A group's id is that of its first primary, so a promotion changes nothing here.
        return int(reply.message.replication.group_id or reply.message.id)

    ids = shards.on_each(lambda one: one.call(Request("GetServerInfo", read)))
    listing = b"".join(number.to_bytes(8, "little") for number in shards.results(ids).values())
    return int.from_bytes(hashlib.sha256(listing).digest()[:8], "little")


def read_description(shards: Shards, name: str, outcomes: Outcomes) -> SessionInfo:
    return describe(shards, _require_any(name, shards.results(_without_absent(outcomes))))


def describe(shards: Shards, held: Survey) -> SessionInfo:
    """The whole table, with the columns that every shard has.

    Its `problem` is whatever would keep it from opening, or a shard's, or any other column.
    """
    misfit = _misplaced(shards, held) or _missing(shards, held)
    fault = misfit or _problem(shards, held)
    is_out = misfit is not None or any(info.out_of_service for info in held.values())
    whole = total_session(shards, held, str(fault) if fault else None, is_out)
    each = [set(info.columns.items()) for info in held.values()]
    odd = {name for name, _ in set.union(*each) - set.intersection(*each)}
    if is_out or not odd:
        return whole
    return dataclasses.replace(
        whole,
        columns={name: x for name, x in whole.columns.items() if name not in odd},
        defaults={name: x for name, x in whole.defaults.items() if name not in odd},
        problem=whole.problem or f'only some shards have the column "{min(odd)}"; {ADD_OR_DROP}',
    )


def open_table(shards: Shards, name: str, seen: Seen) -> SessionInfo:
    """Waits for a rename that is under way, and points the handle at the table."""
    deadline = deadline_after(shards.channels[0].timeout)
    held = dict(survey_existing(shards, name, seen))
    while _await_agreement(shards, held, seen, deadline):
        held = dict(survey_existing(shards, name, seen))
    require_in_place(shards, held)
    for shard, info in held.items():
        with shards.blaming(shard) as channel:
            held[shard] = in_service("table", channel, info)
    require_whole(shards, held)
    seen.table_id = table_id_of(held[0])
    return describe(shards, held)


@contextmanager
def holding(shards: Shards, name: str, seen: Seen) -> Iterator[Survey]:
    """The shards of one table, which stay readable by their ids even if they are replaced."""
    deadline = deadline_after(shards.channels[0].timeout)
    with ExitStack() as all_holds:
        holds = [all_holds.enter_context(ExitStack()) for _ in range(shards.count)]

        def hold_anew(shard: int) -> SessionInfo:
            holds[shard].close()
            return holds[shard].enter_context(hold(shards.channels[shard], name))

        held = shards.results(at_once(hold_anew, range(shards.count)))
        # A rename begins on shard 0, so a shard that differs usually lags. It can also be ahead.
        for keeps_first in itertools.cycle((True, False)):
            if not _await_agreement(shards, held, seen, deadline):
                break
            kept = table_id_of(held[0]) if keeps_first else None
            again = [shard for shard, info in held.items() if table_id_of(info) != kept]
            held |= shards.results(at_once(hold_anew, again))
        require_whole(shards, held)
        seen.table_id = table_id_of(held[0])
        yield held


def is_being_replaced(shards: Shards, held: Survey) -> bool:
    """Whether the shards are all in their places, but of different tables, as during a rename."""
    fits = [not _misfit(info, shard, shards.count) for shard, info in held.items()]
    return sum(fits) == shards.count and len(set(map(table_id_of, held.values()))) > 1


def require_in_place(shards: Shards, held: Survey) -> None:
    """Allows shards that are missing, or whose definition cannot be read."""
    if fault := _misplaced(shards, held):
        raise fault


def require_whole(shards: Shards, held: Survey) -> None:
    if fault := _misplaced(shards, held) or _missing(shards, held):
        raise fault


def has_been_used(held: Survey) -> bool:
    """Whether any shard has been written to, or cannot say."""
    return any(
        x.version or x.end_row or x.evicted or x.expired or x.out_of_service for x in held.values()
    )


def table_id_of(info: SessionInfo) -> int:
    return info.shard.table_id if info.shard else 0


def members_in(held: Survey) -> set[int]:
    return {info.shard.members for info in held.values() if info.shard}


def stranger_error(shards: Shards, name: str, shard: int) -> Error:
    """For a list that lacks this shard, and is not the one that the table was created on."""
    explanation = (
        f"the list is wrong, or a server has lost its data: {_SAME_LIST}, restore that shard's "
        f"backup there, or {DELETE_EACH}"
    )
    return _lacking(shards, name, shard, explanation)


def _await_agreement(shards: Shards, held: Survey, seen: Seen, deadline: float | None) -> bool:
    """Pauses if the shards differ. False if they agree, or if there is no use in waiting."""
    if not is_being_replaced(shards, held):
        return False
    now, ids = time.monotonic(), [info.id for info in held.values()]
    disagreement = seen.disagreement
    if disagreement is None or disagreement[0] != ids:
        seen.disagreement = disagreement = ids, now
    lasted = now - disagreement[1]
    if lasted > _RENAME_SECONDS or (deadline is not None and now > deadline):
        return False
    time.sleep(min(max(lasted / 2, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))
    return True


def _without_absent(outcomes: Outcomes) -> Outcomes:
    return {s: x for s, x in outcomes.items() if not isinstance(x.exception(), NotFoundError)}


def _require_any(name: str, held: Survey) -> Survey:
    if not held:
        raise NotFoundError(f'there is no session named "{name}" on any shard')
    return held


def _misplaced(shards: Shards, held: Survey) -> Error | None:
    readable = [(shard, info) for shard, info in sorted(held.items()) if info.kind != "unknown"]
    # The shard to blame is the one that differs from most.
    votes = Counter(table_id_of(info) for _, info in readable)
    model = max(readable, key=lambda pair: votes[table_id_of(pair[1])], default=None)
    for shard, info in readable:
        if cause := _misfit(info, shard, shards.count) or (model and _stranger(info, *model)):
            return shards.blame(shard, FailedPreconditionError(f'"{info.name}" there is {cause}'))
    return None


def _misfit(info: SessionInfo, shard: int, shards: int) -> str | None:
    expected = f"expected shard {shard} of {shards}"
    if info.shard is None:
        held = "whole table" if info.kind == "table" else info.kind
        return f"a {held}, {expected}; connect to that server alone to use it"
    if (info.shard.index, info.shard.count) != (shard, shards):
        return f"{info.shard}, {expected}; {_SAME_LIST}"
    return None


def _stranger(info: SessionInfo, model_shard: int, model: SessionInfo) -> str | None:
    if table_id_of(info) != table_id_of(model):
        difference = f"its id is {table_id_of(info)}, expected {table_id_of(model)}"
    elif info.key != model.key:
        difference = "its key differs"
    else:
        return None
    return (
        f"of another table than shard {model_shard}: {difference}; {_SAME_LIST}, finish the "
        "rename that is replacing it, or restore a backup of that table's shard"
    )


def _missing(shards: Shards, held: Survey) -> Error | None:
    shard = next((shard for shard in range(shards.count) if shard not in held), None)
    if shard is None:
        return None
    remedy = (
        f"the shard is lost: restore its backup on that server, or {DELETE_EACH}"
        if has_been_used(held)
        else "the table is unfinished: create it with exist_ok=True, or delete it"
    )
    explanation = f"the list is wrong, or a rename has to be run again, or {remedy}"
    return _lacking(shards, next(iter(held.values())).name, shard, explanation)


def _lacking(shards: Shards, name: str, shard: int, explanation: str) -> Error:
    cause = f'there is no "{name}" there, expected shard {shard} of {shards.count}. Either '
    return shards.blame(shard, FailedPreconditionError(cause + explanation))


def _problem(shards: Shards, held: Survey) -> Error | None:
    for shard, info in sorted(held.items(), key=lambda pair: not pair[1].out_of_service):
        if info.problem or info.kind == "unknown":
            return shards.blame(shard, Error(info.problem or "it needs a newer client"))
    return None
