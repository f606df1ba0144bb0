"""What each call does on a list of shards, by the route that the protocol declares for it."""

from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import partial
from typing import Any

from hashery._calls import split
from hashery._calls.receipts import Pinned
from hashery._calls.reply import Result
from hashery._calls.request import Request
from hashery._errors import UnavailableError
from hashery._info import SessionInfo
from hashery._protocol import CallTraits, Method
from hashery._shards import embeddings, following, lifecycle, places
from hashery._shards.gather import gather
from hashery._shards.routing import take_shares
from hashery._shards.scatter import Divide, by_element, part_for, scatter, scatter_entries
from hashery._shards.servers import FanOut, Outcomes, Shards
from hashery._shards.totals import total


def run(shards: Shards, request: Request[Result]) -> Result:
    result: Result
    if is_in_steps(request.method):
        result = CUSTOM_STEPS.get(request.method.name, change_every_shard)(shards, request)
    elif request.method.route == CallTraits.ANY_SERVER:
        result = _on_any(shards, request)
    else:
        result = following.run(shards, fan_out(shards, request))
    return result


def is_in_steps(method: Method) -> bool:
    """Whether the call looks at every shard before it changes any."""
    is_change = method.route == CallTraits.EVERY_SHARD and method.effect != CallTraits.READ
    return is_change or method.name in CUSTOM_STEPS


def fan_out(shards: Shards, request: Request[Any]) -> FanOut:
    """The parts of any call that is not in steps."""
    match request.method.route:
        case CallTraits.BY_KEY | CallTraits.BY_ROW:
            return scatter(shards, request, DIVIDE_BAGS.get(request.method.name, by_element))
        case CallTraits.EVERY_SHARD:
            return _to_every_shard(shards, request, is_write=False)
        case CallTraits.ANY_SERVER:
            # This is a pipeline's call, which does not wait to learn whether the server is there.
            shard = shards.take_turn()
            return FanOut({shard: request}, lambda outcomes: shards.results(outcomes)[shard])
    return CUSTOM_FAN_OUTS[request.method.name](shards, request)


def change_every_shard(shards: Shards, request: Request[Result]) -> Result:
    """Opens the table first, so that a wrong list or a shard that is down changes nothing."""
    # A promotion names no table.
    if hasattr(request.message, "name"):
        seen = request.seen or shards.new_seen()
        places.open_table(shards, request.message.name, seen)
        request = request.through(seen)
    result: Result = following.run(shards, _to_every_shard(shards, request, is_write=True))
    return result


def scan(shards: Shards, request: Request[Result]) -> Generator[Result, None, None]:
    name, seen = request.message.name, request.seen
    assert seen is not None
    places.open_table(shards, name, seen)
    with places.holding(shards, name, seen) as held:
        if not request.message.HasField("columns"):
            # Named, so that every shard's pages have the same ones.
            request.message.columns.SetInParent()
            request.message.columns.names.extend(places.describe(shards, held).columns)
        for shard in range(shards.count):
            part = part_for(request, shard, shards.count)
            part.reply_bytes = request.reply_bytes
            part.receipts = Pinned(seen.receipts[shard], session_id=held[shard].id)
            with shards.blaming(shard) as channel, closing(channel.stream(part)) as pages:
                for page in pages:
                    yield gather(request, {shard: page}, None, shards.count)


def _to_every_shard(shards: Shards, request: Request[Any], *, is_write: bool) -> FanOut:
    def join(outcomes: Outcomes) -> object:
        results = shards.results(outcomes, is_write=is_write)
        if isinstance(results[0], SessionInfo):
            return places.describe(shards, results)
        return total(shards, results, request.method.reply_class.DESCRIPTOR)

    return FanOut(_copies(shards, request), join, is_write)


def _copies(shards: Shards, request: Request[Any]) -> dict[int, Request[Any]]:
    parts = {shard: request.for_shard(shard) for shard in range(shards.count)}
    for shard, part in parts.items():
        take_shares(part.message, request.message, shard, shards.count)
    return parts


def _describe(shards: Shards, request: Request[Any]) -> FanOut:
    """Takes whatever the shards hold, since a description is how a user learns that they differ."""
    name, parts = request.message.name, _copies(shards, request)
    for part in parts.values():
        part.seen = None
    return FanOut(parts, lambda outcomes: places.read_description(shards, name, outcomes))


def _list(shards: Shards, request: Request[Any]) -> FanOut:
    def join(outcomes: Outcomes) -> list[SessionInfo]:
        by_name: dict[str, dict[int, SessionInfo]] = {}
        for shard, infos in shards.results(outcomes).items():
            for info in infos:
                by_name.setdefault(info.name, {})[shard] = info
        return [places.describe(shards, by_name[name]) for name in sorted(by_name)]

    return FanOut(_copies(shards, request), join)


def _on_any(shards: Shards, request: Request[Result]) -> Result:
    """Passes over servers that are down, and waits only if all of them are."""
    shards.require_open()
    turn = shards.take_turn()
    for shard in (*range(turn, shards.count), *range(turn)):
        with suppress(UnavailableError), shards.blaming(shard) as channel:
            return split.run(channel.without_retries(), request)
    with shards.blaming(turn) as channel:
        return split.run(channel, request)


# The calls whose keys may come in bags.
DIVIDE_BAGS: dict[str, Divide] = {
    "Pool": embeddings.divide_pool,
    "Update": embeddings.divide_update,
}
# The calls whose route is CUSTOM.
CUSTOM_FAN_OUTS: dict[str, Callable[[Shards, Request[Any]], FanOut]] = {
    "FindMany": partial(scatter_entries, divide=by_element),
    "PoolMany": partial(scatter_entries, divide=embeddings.divide_pool),
    "UpdateMany": partial(scatter_entries, divide=embeddings.divide_update),
    "GetSession": _describe,
    "ListSessions": _list,
}
CUSTOM_STEPS: dict[str, Callable[[Shards, Request[Any]], Any]] = {
    "CreateSession": lifecycle.create,
    "DeleteSession": lifecycle.delete,
    "RenameSession": lifecycle.rename,
    "AddColumn": lifecycle.add_column,
    "DropColumn": lifecycle.drop_column,
}
