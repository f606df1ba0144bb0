"""What tables and grids have in common."""

import dataclasses
import os
from collections.abc import Callable, Generator, Iterator, Sized
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from hashery import _arguments, _backup
from hashery._calls.receipts import Pinned, Seen, Shown
from hashery._calls.reply import Reply, Result, read_nothing
from hashery._calls.request import Request
from hashery._calls.session_requests import (
    expecting_present_state,
    in_service,
    named,
    rename_request,
)
from hashery._errors import FailedPreconditionError
from hashery._handle import Handle, copy_of, pipelined
from hashery._info import SessionInfo, TableStats, read_session, read_stats
from hashery._progress import Progress
from hashery._protocol import INDEX_KINDS, Message
from hashery._shards import calls, places
from hashery._shards.servers import Servers, Shards
from hashery._tensors.tensor import size_of

# The server's own pages are about 2 MiB. What a reply buffer cannot hold comes inline.
_USUAL_PAGE_BYTES = 3 * 2**20
_LARGEST_PAGE_BUFFER_BYTES = 2**26
_MOST_KNOWN_NAMES = 4096

_Page = TypeVar("_Page", bound=Sized)
_Session = TypeVar("_Session", bound="Session")


class Description:
    """What a handle and its `with_timeout` copies know of their session's definition."""

    def __init__(self, info: SessionInfo) -> None:
        self.replace(info)

    def replace(self, info: SessionInfo) -> None:
        """Takes the reply to a call that has changed the definition."""
        # With the optimizers' state, which is read and written only by name.
        self.column_types = info.columns | info.state_columns
        self.column_bytes = {name: size_of(kind) for name, kind in self.column_types.items()}
        self.value_bytes = sum(self.column_bytes[name] for name in info.columns)
        # Stands for this definition in the keys of caches.
        self.stamp = object()
        self.info = info


class Session(Handle):
    """A handle on a name. It reaches whichever session has that name at the time of a call.

    If writes that it has seen are lost, its next call raises a `DataLossError`. It shares what it
    has seen with its `with_timeout` copies and its PyTorch modules. The client's `rename`,
    `snapshot` and `backup` count as calls of the handle that it last gave for the name.
    """

    def __init__(self, servers: Servers, info: SessionInfo, seen: Seen) -> None:
        super().__init__(servers)
        self._description = Description(info)
        self._seen = seen
        self._register()

    @property
    def name(self) -> str:
        return self._info.name

    @pipelined
    def describe(self) -> SessionInfo:
        """The definition, size, memory and counters, fresh from the server."""
        return self._run(self._request("GetSession", read_session))

    @pipelined
    def clear(self) -> None:
        """Removes every key or voxel. Rows count from 0 again."""
        return self._run(self._request("ClearSession", read_nothing))

    def rename(self, new_name: str, *, replace: bool = False) -> None:
        """Does `Client.rename`, and moves this handle to the new name."""
        self._run(rename_request(self.name, new_name, replace).through(self._seen))
        # Its copies keep the old name, where the receipts of the new one would mean nothing.
        self._seen = self._seen.copy()
        self._description = Description(dataclasses.replace(self._info, name=str(new_name)))
        self._register()

    def snapshot(self) -> SessionInfo:
        """Does `Client.snapshot`."""
        return snapshot(self._servers, self.name, self._seen)

    def backup(self, path: str | os.PathLike[str]) -> int:
        """Does `Client.backup`."""
        return _backup.backup(self._servers, self.name, path, self._seen)

    @pipelined
    def reserve(self, capacity: int) -> TableStats:
        """Allocates `capacity` rows in all, so that inserts up to then need not grow."""
        request = self._request("Reserve", read_stats)
        request.message.capacity = _arguments.integer("capacity", capacity)
        return self._run(request)

    @pipelined
    def shrink(self) -> TableStats:
        """Gives back the index's spare capacity, and the erased rows after the last live one."""
        return self._run(self._request("Shrink", read_stats))

    @pipelined
    def set_index(self, index: str) -> TableStats:
        """Changes to the "linear", "cuckoo" or "slab" index. No row changes."""
        request = self._request("SetIndex", read_stats)
        request.message.index = _arguments.choice("index", index, INDEX_KINDS)
        return self._run(request)

    @pipelined
    def stats(self) -> TableStats:
        """Measures the index and the rows, which takes about as long as finding them all."""
        return self._run(self._request("GetStats", read_stats))

    def __len__(self) -> int:
        return open_session(self._info.kind, self._servers, self.name, self._seen).size

    def __bool__(self) -> bool:
        # Otherwise `if table:` would call the server, and take an empty table for no table.
        return True

    def __getstate__(self) -> dict[str, Any]:
        """With the receipts, so that a worker, or a program that resumes, is told of a loss."""
        seen = self._seen.table_id, [one.held.receipts for one in self._seen.receipts]
        return {"_servers": self._servers, "_info": self._info, "seen": seen}

    def __setstate__(self, state: dict[str, Any]) -> None:
        servers, info = state["_servers"], state["_info"]
        seen = servers.new_seen()
        seen.table_id, receipts = state.get("seen", (0, ()))
        for one, held in zip(seen.receipts, receipts, strict=False):
            one.held = Shown(held)
        type(self).__init__(self, servers, info, seen)

    @property
    def _info(self) -> SessionInfo:
        return self._description.info

    def _register(self) -> None:
        known = _handles_of(self._servers)
        if len(known) >= _MOST_KNOWN_NAMES:
            known.clear()
        known[self._servers.address, self.name] = self._seen

    @contextmanager
    def _as_one_write(self: _Session, info: SessionInfo | None = None) -> Iterator[_Session]:
        """A copy whose calls fail if the session is replaced, or loses what they have written."""
        info = info or open_session(self._info.kind, self._servers, self.name, self._seen)
        pairs = zip(self._seen.receipts, info.shards.values() or [info], strict=True)
        pinned = copy_of(self)
        receipts = [Pinned(one, session_id=its.id) for one, its in pairs]
        pinned._seen = Seen(receipts, info.id if info.shards else 0)
        yield pinned

    def _definition(self) -> Message:
        """The session's TableSpec or GridSpec as it is now. On shards, the whole table's."""
        servers, kind = self._servers, self._info.kind
        info = open_session(kind, servers, self.name, self._seen)
        request = self._request("GetSession", lambda reply: getattr(reply.message, kind))
        if not isinstance(servers, Shards):
            return servers.call(request)
        with servers.blaming(0) as channel:
            spec = channel.call(request)
        spec.ClearField("shard")
        spec.capacity *= servers.count
        spec.max_rows, spec.memory_limit_bytes = info.max_rows or 0, info.memory_limit_bytes or 0
        spec.max_candidates = info.max_candidates or 0
        return spec

    def _request(self, method: str, read: Callable[[Reply], Result]) -> Request[Result]:
        request = Request(method, read)
        request.message.name = self._description.info.name
        request.seen = seen = self._seen
        request.receipts = seen.receipts[0]
        return request

    def _pages(
        self, request: Request[_Page], row_bytes: int, unit: str, *, is_whole: bool
    ) -> Generator[_Page, None, None]:
        request.reply_bytes = page_buffer_bytes(request.message.page_rows, row_bytes)
        total = self.__len__ if is_whole else None
        servers = self._servers
        pages = (
            calls.scan(servers, request) if isinstance(servers, Shards) else servers.stream(request)
        )
        with (
            closing(pages),
            Progress(servers.shows_progress, f"{self.name}: scan", unit, total) as progress,
        ):
            for page in pages:
                progress.advance(len(page))
                yield page


def page_buffer_bytes(page_rows: int, row_bytes: int) -> int:
    return min(page_rows * row_bytes or _USUAL_PAGE_BYTES, _LARGEST_PAGE_BUFFER_BYTES)


def open_session(kind: str, servers: Servers, name: str, seen: Seen) -> SessionInfo:
    """The session's description, if these servers can use it as one of that kind."""
    if isinstance(servers, Shards):
        return places.open_table(servers, name, seen)
    info = servers.call(named("GetSession", name, read_session).through(seen))
    info = in_service(kind, servers, info)
    if info.shard is not None:
        raise FailedPreconditionError(
            f'table "{name}" at {servers.address} is {info.shard}; connect to the list of all '
            f"{info.shard.count} servers, in the order that it was created on"
        )
    return info


def snapshot(servers: Servers, name: str, seen: Seen) -> SessionInfo:
    request = named("Snapshot", name, read_session).through(seen)
    if isinstance(servers, Shards):
        return calls.change_every_shard(servers, request)
    return servers.call(expecting_present_state(servers, request))


def last_seen(servers: Servers, name: str) -> Seen:
    """What the last handle made for the name has seen. A client's rename and saves use it."""
    known = _handles_of(servers).get((servers.address, _arguments.text("name", name)))
    return known or servers.new_seen()


def _handles_of(servers: Servers) -> dict[tuple[str, str], Seen]:
    return (servers.channels[0] if isinstance(servers, Shards) else servers).transports.last_seen
