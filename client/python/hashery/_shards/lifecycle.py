"""Creates, changes, renames and deletes a sharded table, in steps that a second call can finish."""

import secrets
from contextlib import suppress
from typing import Any

from hashery._calls.receipts import Pinned, Receipts, Shown
from hashery._calls.reply import read_nothing
from hashery._calls.request import Request, receipts_of
from hashery._calls.session_requests import named
from hashery._channel import Channel
from hashery._defaults import read_default
from hashery._errors import (
    AbortedError,
    AlreadyExistsError,
    Error,
    FailedPreconditionError,
    NotFoundError,
    wrong_argument,
)
from hashery._info import SessionInfo, read_session
from hashery._protocol import Message
from hashery._shards import places
from hashery._shards.routing import share_of, take_shares
from hashery._shards.servers import Shards
from hashery._tensors.tensor import read_type
from hashery._threads import at_once

# Each field of TableSpec that limits the whole table, and its option.
_LIMITS = {
    "max_rows": "max_rows",
    "memory_limit_bytes": "memory_limit",
    "max_candidates": "max_candidates",
}


def create(shards: Shards, request: Request[Any]) -> SessionInfo:
    name, wanted = request.message.name, request.message.table
    for field, option in _LIMITS.items():
        if 0 < (limit := getattr(wanted, field)) < shards.count:
            raise wrong_argument(option, limit, f"at least {shards.count}, the number of shards")
    held = _survey_for_create(shards, name, exist_ok=request.message.exist_ok)
    # Racing creators meet on this shard, whose server checks the schema and settles the id.
    first = min(held, default=0)
    leading = _create_request(request, wanted, first, shards.count)
    place = leading.message.table.shard
    place.table_id, place.members = secrets.randbits(64), places.members_of(shards)
    with shards.blaming(first) as channel:
        model = channel.call(leading)
    missing = [shard for shard in range(shards.count) if shard != first and shard not in held]
    if missing and model.shard.members != place.members:
        raise places.stranger_error(shards, name, missing[0])
    parts = {shard: _follower(request, model, shard) for shard in missing}
    try:
        shards.results(shards.send(parts))
    except Error as error:
        if request.message.exist_ok or not _take_back(shards, name, model.shard.table_id):
            error.args = (f"{error}; create it with exist_ok=True to finish it, or delete it",)
        raise
    info = places.open_table(shards, name, request.seen or shards.new_seen())
    _require_limits(request.message, info)
    return info


def delete(shards: Shards, request: Request[Any]) -> None:
    name = request.message.name
    held = places.survey_existing(shards, name)
    places.require_in_place(shards, held)
    missing = [shard for shard in range(shards.count) if shard not in held]
    # A server that lacks its shard may be a stranger in the list, and the table in good health.
    if missing and not _is_own_list(shards, held):
        raise places.stranger_error(shards, name, missing[0])
    try:
        shards.results(shards.send(_deletions(held)), is_write=True)
    except Error as error:
        if error.shards_applied or error.shards_in_doubt:
            error.args = (f"{error}; delete it again to finish",)
        raise


def add_column(shards: Shards, request: Request[SessionInfo]) -> SessionInfo:
    """Goes to the shards that lack the column, and so finishes a call that reached only some."""
    held, column = _open_shards(shards, request), request.message.column
    # As text, since a NaN does not equal itself.
    wanted = read_type(column.type), repr(read_default(column.default_value))
    present = {
        shard: (info.columns[column.name], repr(info.defaults[column.name]))
        for shard, info in held.items()
        if column.name in info.columns
    }
    # A shard that has another column of that name is asked alone, and refuses.
    unlike = [shard for shard in present if present[shard] != wanted]
    return _change_columns(shards, request, held, unlike[:1] or sorted(held.keys() - present))


def drop_column(shards: Shards, request: Request[SessionInfo]) -> SessionInfo:
    """Goes to the shards that have the column."""
    held = _open_shards(shards, request)
    name = request.message.column
    having = [shard for shard, info in held.items() if name in info.columns | info.state_columns]
    return _change_columns(shards, request, held, having)


def _open_shards(shards: Shards, request: Request[Any]) -> places.Survey:
    whole = places.open_table(shards, request.message.name, request.seen or shards.new_seen())
    return dict(enumerate(whole.shards.values()))


def _change_columns(
    shards: Shards, request: Request[SessionInfo], held: places.Survey, chosen: list[int]
) -> SessionInfo:
    """If no shard is chosen, the first is asked, so that its refusal gives the reason."""
    parts = {shard: request.for_shard(shard) for shard in chosen or [0]}
    for shard, part in parts.items():
        part.receipts = Pinned(receipts_of(part), session_id=held[shard].id)
    try:
        return places.describe(
            shards, {**held, **shards.results(shards.send(parts), is_write=True)}
        )
    except Error as error:
        if error.shards_applied or error.shards_in_doubt:
            error.args = (f"{error}; while only some shards have the column, {places.ADD_OR_DROP}",)
        raise


def rename(shards: Shards, request: Request[Any]) -> None:
    """Shard 0 goes first. Of renames that race for a name, the last on shard 0 wins on all."""
    name, new_name = request.message.name, request.message.new_name
    seen = request.seen = request.seen or shards.new_seen()
    held = places.survey_existing(shards, name, seen)
    there = places.survey(shards, new_name) if new_name != name else {}
    ids = {places.table_id_of(info) for info in held.values()}
    moved = {s: x for s, x in there.items() if s not in held and places.table_id_of(x) in ids}
    whole = {**held, **moved}
    places.require_whole(shards, whole)
    replaced = {shard: info for shard, info in there.items() if shard not in moved}
    if replaced and not request.message.replace:
        raise _name_taken(shards, replaced)
    if len(places.members_in(replaced) - places.members_in(whole)) > 1:
        places.require_in_place(shards, replaced)
    # The replaced shards may be of different tables, if each is in its place.
    for shard, info in replaced.items():
        places.require_in_place(shards, {shard: info})
    if replaced and whole[0].durability == "snapshot":
        # Otherwise each server saves during its rename, while readers wait for the shards.
        saves = {s: named("Snapshot", name, read_nothing).through(seen, s) for s in held}
        shards.results(shards.send(saves))

    def move(shard: int) -> None:
        part = request.for_shard(shard)
        part.message.expect.session_id = held[shard].id
        if shard == 0:
            shards.channels[0].call(part)
        elif not _move_after_first(shards, shard, part, whole[0].id):
            _drop_overtaken(shards.channels[shard], held[shard], part)

    outcomes = at_once(move, held.keys() & {0})
    shards.results(outcomes, is_write=True)
    shards.results(outcomes | at_once(move, sorted(held.keys() - {0})), is_write=True)


def _move_after_first(shards: Shards, shard: int, rename: Request[Any], first_id: int) -> bool:
    """False if another rename has taken the name on shard 0, and so will take it here too."""
    channel, message = shards.channels[shard], rename.message
    holder = _id_of(channel, message.new_name)
    while holder != message.expect.session_id:
        # In this order: whoever takes shard 0 after this look finds this shard's holder changed.
        with shards.blaming(0) as first:
            if not (winner := _id_of(first, message.new_name)):
                raise FailedPreconditionError(f'"{message.new_name}" was removed during the rename')
        if winner != first_id:
            return False
        if message.replace:
            message.replaced_id = holder
        try:
            channel.call(rename)
        except AbortedError:
            expected, holder = holder, _id_of(channel, message.new_name)
            if holder == expected:
                raise
        else:
            break
    return True


def _drop_overtaken(channel: Channel, info: SessionInfo, rename: Request[Any]) -> None:
    """Deletes the shard of a rename that lost a race, as if the winner had replaced it."""
    with suppress(NotFoundError, AbortedError):
        channel.call(_deletion(info))
    if isinstance(rename.receipts, Receipts):
        # The shard never had the new name, so its receipts mean nothing there.
        rename.receipts.held = Shown()


def _id_of(channel: Channel, name: str) -> int:
    """0 if no session has the name."""
    try:
        return channel.call(named("GetSession", name, read_session)).id
    except NotFoundError:
        return 0


def _deletions(held: places.Survey) -> dict[int, Request[Any]]:
    return {shard: _deletion(info) for shard, info in held.items()}


def _deletion(info: SessionInfo) -> Request[None]:
    request = named("DeleteSession", info.name, read_nothing)
    request.message.expect.session_id = info.id
    return request


def _is_own_list(shards: Shards, held: places.Survey) -> bool:
    """For a table that has no record of its servers, any list passes while it is unused."""
    recorded = places.members_in(held) - {0}
    return recorded == {places.members_of(shards)} if recorded else not places.has_been_used(held)


def _require_limits(request: Message, info: SessionInfo) -> None:
    """Compares the whole table's limits, since no server knows more than its own share."""
    for field in _LIMITS.keys() & set(request.required_options):
        if (has := getattr(info, field)) != (wanted := getattr(request.table, field) or None):
            difference = f"{_LIMITS[field]} {has}, not {wanted}"
            raise AlreadyExistsError(
                f'a table named "{info.name}" already exists with {difference}'
            )


def _survey_for_create(shards: Shards, name: str, *, exist_ok: bool) -> places.Survey:
    held = places.survey(shards, name)
    if held and not exist_ok:
        raise _name_taken(shards, held)
    if len(held) < shards.count and places.has_been_used(held):
        # Another creator may have finished the table, and written to it, between two answers.
        held = places.survey(shards, name)
        if places.has_been_used(held):
            places.require_whole(shards, held)
    places.require_in_place(shards, held)
    return held


def _create_request(request: Request[Any], spec: Message, shard: int, shards: int) -> Request[Any]:
    """Creates a shard of `spec`, with its share of the request's totals. Gives its TableSpec."""
    part = request.for_shard(shard)
    # The handle's receipts come from opening the table afterwards.
    part.receipts = None
    part.read = lambda reply: reply.message.table
    own = part.message.table
    own.CopyFrom(spec)
    own.shard.index, own.shard.count = shard, shards
    take_shares(own, request.message.table, shard, shards)
    return part


def _follower(request: Request[Any], model: Message, shard: int) -> Request[Any]:
    """Creates a shard like `model`, even if another caller made that with other options."""
    first, shards = model.shard.index, model.shard.count
    part = _create_request(request, model, shard, shards)
    part.message.exist_ok = True
    del part.message.required_options[:]
    for field in _LIMITS:
        if getattr(model, field) != share_of(getattr(request.message.table, field), first, shards):
            setattr(part.message.table, field, getattr(model, field))
    return part


def _take_back(shards: Shards, name: str, table_id: int) -> bool:
    """Deletes the shards of a table that was never whole, and so has never been opened."""
    with suppress(Error):
        held = places.survey(shards, name)
        made = {
            shard: info
            for shard, info in held.items()
            if info.shard and (info.shard.index, info.shard.table_id) == (shard, table_id)
        }
        if len(made) < shards.count and not places.has_been_used(made):
            shards.results(shards.send(_deletions(made)))
            return True
    return False


def _name_taken(shards: Shards, held: places.Survey) -> Error:
    shard = min(held)
    cause = AlreadyExistsError(f'a session named "{held[shard].name}" already exists')
    return shards.blame(shard, cause)
