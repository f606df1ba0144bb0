"""What each call does on a list of shards."""

from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import Any

from hashery._calls import split
from hashery._calls.receipts import Pinned
from hashery._calls.request import Request, Result
from hashery._errors import UnavailableError
from hashery._info import SessionInfo
from hashery._shards import following, lifecycle, places
from hashery._shards.gather import gather
from hashery._shards.routing import share_of
from hashery._shards.scatter import part_for, scatter, scatter_finds
from hashery._shards.servers import FanOut, Outcomes, Shards
from hashery._shards.totals import total_server, total_stats


def run(shards: Shards, request: Request[Result]) -> Result:
    result: Result
    if in_steps := IN_STEPS.get(request.method.name):
        result = in_steps(shards, request)
    elif request.method.name == "Voxelize":
        result = _on_any(shards, request)
    else:
        result = following.run(shards, fan_out(shards, request))
    return result


def fan_out(shards: Shards, request: Request[Any]) -> FanOut:
    """Of any call that is not IN_STEPS."""
    return _IN_ONE_STEP[request.method.name](shards, request)


def scan(shards: Shards, request: Request[Result]) -> Generator[Result, None, None]:
    name, seen = request.message.name, request.seen
    assert seen is not None
    places.open_table(shards, name, seen)
    with places.holding(shards, name, seen) as held:
        for shard in range(shards.count):
            part = part_for(request, shard, shards.count)
            part.reply_bytes = request.reply_bytes
            part.receipts = Pinned(seen.receipts[shard], session_id=held[shard].id)
            with shards.blaming(shard) as channel, closing(channel.stream(part)) as pages:
                for page in pages:
                    yield gather({shard: page}, None, request.kind, shards.count)


def _to_all(shards: Shards, request: Request[Any]) -> dict[int, Request[Any]]:
    return {shard: request.bare_copy(shard) for shard in range(shards.count)}


def _summed(total: Callable[[Shards, Any], Any]) -> Callable[[Shards, Request[Any]], FanOut]:
    return lambda shards, request: FanOut(
        _to_all(shards, request), lambda outcomes: total(shards, shards.results(outcomes))
    )


def _describe(shards: Shards, request: Request[Any]) -> FanOut:
    """Of whatever the shards hold, since a description is how a user learns that they differ."""
    name, parts = request.message.name, _to_all(shards, request)
    for part in parts.values():
        part.seen = None
    return FanOut(parts, lambda outcomes: places.read_description(shards, name, outcomes))


def _total_list(shards: Shards, lists: dict[int, list[SessionInfo]]) -> list[SessionInfo]:
    by_name: dict[str, dict[int, SessionInfo]] = {}
    for shard, infos in lists.items():
        for info in infos:
            by_name.setdefault(info.name, {})[shard] = info
    return [places.describe(shards, by_name[name]) for name in sorted(by_name)]


def _on_any(shards: Shards, request: Request[Result]) -> Result:
    """Passes over servers that are down, and waits only if all of them are."""
    shards.require_open()
    turn = shards.take_turn()
    for shard in (*range(turn, shards.count), *range(turn)):
        with suppress(UnavailableError), shards.blaming(shard) as channel:
            return split.run(channel.without_retries(), request)
    with shards.blaming(turn) as channel:
        return split.run(channel, request)


def _in_turn(shards: Shards, request: Request[Any]) -> FanOut:
    """For a pipeline, which does not wait to learn whether the server is there."""
    shard = shards.take_turn()

    def join(outcomes: Outcomes) -> object:
        return shards.results(outcomes)[shard]

    return FanOut({shard: request}, join)


def _upkeep(total: Callable[[Shards, Any], Any]) -> Callable[[Shards, Request[Any]], Any]:
    """These requests name no shard, so no server would notice a wrong list."""

    def check_and_run(shards: Shards, request: Request[Any]) -> Any:
        seen = request.seen or shards.new_seen()
        places.open_table(shards, request.message.name, seen)
        parts = _to_all(shards, request.through(seen))
        if request.method.name == "Reserve":
            for shard, part in parts.items():
                part.message.capacity = share_of(request.message.capacity, shard, shards.count)

        def join(outcomes: Outcomes) -> object:
            return total(shards, shards.results(outcomes, is_write=True))

        return following.run(shards, FanOut(parts, join, is_write=True))

    return check_and_run


_IN_ONE_STEP: dict[str, Callable[[Shards, Request[Any]], FanOut]] = {
    **dict.fromkeys(("Insert", "Find", "Erase", "ReadRows", "ImportRows"), scatter),
    "FindMany": scatter_finds,
    "GetSession": _describe,
    "ListSessions": _summed(_total_list),
    "GetServerInfo": _summed(total_server),
    "GetStats": _summed(total_stats),
    "Voxelize": _in_turn,
}
# These look at every shard before they change any.
IN_STEPS: dict[str, Callable[[Shards, Request[Any]], Any]] = {
    "CreateSession": lifecycle.create,
    "DeleteSession": lifecycle.delete,
    "RenameSession": lifecycle.rename,
    "ClearSession": _upkeep(lambda *_: None),
    "Snapshot": _upkeep(places.describe),
    **dict.fromkeys(("Reserve", "Shrink", "SetIndex"), _upkeep(total_stats)),
}
