"""Keeps all parts of a call on one table, and follows the table that replaces it.

Each part says which `table_id` its handle last saw. A shard that has another answers ABORTED.
"""

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any, TypeAlias

from hashery._calls.receipts import Pinned, Seen
from hashery._calls.reply import read_nothing
from hashery._calls.request import Request, take_entries
from hashery._calls.session_requests import named
from hashery._calls.split import MOST_HOLDS
from hashery._errors import AbortedError, DataLossError
from hashery._info import read_session
from hashery._shards import places
from hashery._shards.servers import FanOut, Outcomes, Shards, listed
from hashery._threads import at_once

# A `table_id` for each name in a call.
TableIds: TypeAlias = Mapping[str, int]


def run(shards: Shards, fan_out: FanOut) -> Any:
    ids = table_ids(fan_out)
    return finish(shards, fan_out, ids, shards.send(aimed(fan_out, ids)))


def finish(shards: Shards, fan_out: FanOut, ids: TableIds, outcomes: Outcomes) -> Any:
    """The result of a call that was sent for these tables, and is sent again if they have gone."""
    while True:
        try:
            return _join(shards, fan_out, outcomes)
        except AbortedError as error:
            if not ids or error.shards_applied or error.shards_in_doubt:
                raise
            if not fan_out.is_write:
                break
            refused, ids = ids, follow(shards, fan_out)
            if ids == refused:
                raise
        outcomes = shards.send(aimed(fan_out, ids))
    return _read_again(shards, fan_out)


def table_ids(fan_out: FanOut) -> TableIds:
    """The `table_id` that each of the call's handles last saw."""
    return {name: seen.table_id for name, seen in _handles_in(fan_out)}


def follow(shards: Shards, fan_out: FanOut) -> TableIds:
    """Waits until the shards agree on each of the call's tables."""
    return {name: places.open_table(shards, name, seen).id for name, seen in _handles_in(fan_out)}


def check(shards: Shards, fan_out: FanOut) -> TableIds:
    """Follows any table that has been replaced. If none has, only one shard is asked."""
    channel = shards.channels[min(fan_out.parts)]
    for name, seen in _handles_in(fan_out):
        info = channel.call(named("GetSession", name, read_session))
        if places.table_id_of(info) != seen.table_id:
            seen.table_id = places.open_table(shards, name, shards.new_seen()).id
    return table_ids(fan_out)


def aimed(
    fan_out: FanOut, ids: TableIds, held: Mapping[str, places.Survey] | None = None
) -> dict[int, Request[Any]]:
    """The parts, for these tables only. With `held`, they reach those even if they are replaced."""

    def aim(part: Request[Any], shard: int) -> Request[Any]:
        part = copy.copy(part)
        if part.entries:
            take_entries(part, [aim(entry, shard) for entry in part.entries])
        elif part.seen is not None and (name := part.message.name) in ids:
            session_id = held[name][shard].id if held else 0
            receipts = part.seen.receipts[shard]
            part.receipts = Pinned(receipts, session_id=session_id, table_id=ids[name])
        return part

    return {shard: aim(part, shard) for shard, part in fan_out.parts.items()}


def _read_again(shards: Shards, fan_out: FanOut) -> Any:
    """Holds cost a stream on each server, so they are taken only while a rename is under way."""
    handles = _handles_in(fan_out)
    if all(_catch_up(shards, name, seen) for name, seen in handles):
        with suppress(AbortedError):
            return _join(shards, fan_out, shards.send(aimed(fan_out, table_ids(fan_out))))
    holds_left = MOST_HOLDS
    while True:
        holds_left -= 1
        with ExitStack() as holds:
            held = {
                name: holds.enter_context(places.holding(shards, name, seen))
                for name, seen in dict(handles).items()
            }
            ids = {name: places.table_id_of(survey[0]) for name, survey in held.items()}
            try:
                return _join(shards, fan_out, shards.send(aimed(fan_out, ids, held)))
            except AbortedError:
                if not holds_left:
                    raise


def _catch_up(shards: Shards, name: str, seen: Seen) -> bool:
    """Whether the shards agree on a table at the moment."""
    held = places.survey_existing(shards, name, seen)
    if places.is_being_replaced(shards, held):
        return False
    places.require_whole(shards, held)
    seen.table_id = places.table_id_of(held[0])
    return True


def _join(shards: Shards, fan_out: FanOut, outcomes: Outcomes) -> Any:
    try:
        return fan_out.join(outcomes)
    except DataLossError as error:
        lost = {s for s, x in outcomes.items() if isinstance(x.exception(), DataLossError)}
        # The error of a call to many tables tells of one, so the others report their own.
        if len(handles := _handles_in(fan_out)) == 1:
            others = [shard for shard in range(shards.count) if shard not in lost]
            lost.update(_with_losses(shards, others, *handles[0]))
        if also := sorted(lost - {error.shard}):
            error.args = (f"{error}; {listed(also)} lost writes too",)
        raise


def _with_losses(shards: Shards, candidates: list[int], name: str, seen: Seen) -> Iterator[int]:
    """Asks now, so that a restart of several shards is one error for a handle."""

    def ask(shard: int) -> None:
        request = named("GetSession", name, read_nothing).through(seen, shard)
        shards.channels[shard].without_retries().call(request)

    for shard, outcome in at_once(ask, candidates).items():
        if isinstance(outcome.exception(), DataLossError):
            yield shard


def _handles_in(fan_out: FanOut) -> list[tuple[str, Seen]]:
    """Each handle of the call once, as its table's name and what it has seen."""
    calls = (call for part in fan_out.parts.values() for call in part.entries or [part])
    return list({(x.message.name, x.seen): None for x in calls if x.seen is not None})
