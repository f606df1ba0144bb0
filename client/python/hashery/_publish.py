"""Keeps copies of a table equal to it on other servers.

A copy records the version of its source that it holds, in the commit that brings it there. So a
publisher keeps no state, and a copy that has missed a delta or lost writes cannot go unnoticed.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from hashery import _arguments
from hashery._calls.receipts import Pinned
from hashery._calls.reply import Reply, dtype_of, read_nothing
from hashery._calls.request import Request
from hashery._calls.session_requests import named
from hashery._changes import BETWEEN_SHARDS, Delta, read_delta, version_text
from hashery._client import Client
from hashery._errors import (
    AlreadyExistsError,
    Error,
    FailedPreconditionError,
    NotFoundError,
    OutOfRangeError,
    wrong_argument,
)
from hashery._info import SessionInfo, read_session
from hashery._protocol import DTYPES, Message, message
from hashery._results import RowChanges
from hashery._shards.routing import positions_by_shard, shard_of_keys
from hashery._shards.servers import Shards
from hashery._table import ColumnNames, Table
from hashery._tensors.convert import STORAGE, Array
from hashery._tensors.cuda import on_host
from hashery._tensors.tensor import TensorType, read_type, size_of

_STAGING_SUFFIX = ".publishing"
_LONGEST_NAME = 128
# The bytes of a message that are left for names, shapes and versions.
_OVERHEAD_BYTES = 2**17
_PAGE_BYTES = 2**23
# A copy keeps these when it is replaced, so its owner can choose them by creating it empty.
_OPTIONS_OF_A_COPY = ("index", "durability", "memory_limit_bytes", "track_changes")


def publish(
    table: Table,
    to: Client | Iterable[Client],
    *,
    since: str | None = None,
    columns: ColumnNames = None,
    name: str | None = None,
) -> str:
    """Makes a copy of `table` on each of the servers equal to it, and returns the version sent.

    The table needs `track_changes`. A copy has its name, or `name`, and its `columns`: by default
    all but an optimizer's state. Readers of a copy see a delta whole or not at all, and if the copy
    is sharded, each shard's part of it.

    Each copy knows the version that it holds, and gets what has changed since then. Copies that
    hold `since` or a later version share one delta, and `since=0` sends everything. A copy that is
    new, too far behind, frozen, or changed by someone else gets the whole table, which replaces it
    in one step, and is frozen if it was. A server that fails does not hold up the others, and its
    error is raised at the end.
    """
    if not isinstance(table, Table):
        raise wrong_argument("table", table, "a hashery.Table")
    clients = list(to) if isinstance(to, Iterable) and not isinstance(to, str) else [to]
    if not clients or not all(isinstance(client, Client) for client in clients):
        raise wrong_argument("to", to, "a client from hashery.connect, or a list of them")
    start = None if since is None else version_text(since)
    source = _Source(table, columns)
    name = table.name if name is None else _arguments.text("name", name)
    copies = [_Copy(client, name, source) for client in clients]

    # A server that is down is waited for only once the others have their delta.
    are_up = [copy for copy in copies if copy.is_up()]
    versions = _send(source, are_up, start)
    versions += _send(source, [copy for copy in copies if copy not in are_up], start)
    for copy in copies:
        if copy.failure is not None:
            raise copy.failure
    return versions[0]


class _Source:
    """The table, with its values read as they are stored, so that a copy gets the same bits."""

    def __init__(self, table: Table, columns: ColumnNames) -> None:
        self._table = table
        whole = table._definition()
        if not whole.track_changes:
            raise FailedPreconditionError(
                f'table "{table.name}" does not track its changes; create it with '
                "track_changes=True to publish it"
            )
        known = {column.name: column for column in whole.columns}
        names = [name for name, column in known.items() if not column.is_state]
        if columns is not None:
            names = _arguments.names("columns", columns)
        self.spec = message("TableSpec", key=whole.key, string_keys=whole.string_keys)
        for name in names:
            if name not in known or names.count(name) > 1:
                raise wrong_argument("columns", name, f"each once, and of {list(known)}")
            column = self.spec.columns.add(name=name, type=known[name].type)
            column.on_host = known[name].on_host
            column.default_value.CopyFrom(known[name].default_value)
        self.id = table.describe().id
        self.key = read_type(whole.key)
        self.columns = {column.name: read_type(column.type) for column in self.spec.columns}
        self._row_bytes = size_of(self.key) + sum(map(size_of, self.columns.values()))

    def read(self, since: str, most_bytes: int) -> Delta[RowChanges]:
        def new_request() -> Request[RowChanges]:
            request = self._table._request("ReadChanges", self._read_page)
            request.message.columns.SetInParent()
            request.message.columns.names.extend(self.columns)
            return request

        page_rows = max(min(most_bytes, _PAGE_BYTES) // self._row_bytes, 1)
        return read_delta(self._table, new_request, since, page_rows, self._row_bytes + 8)

    def read_whole(self, since: str, most_bytes: int) -> tuple[list[RowChanges], str] | None:
        """The pages and the version of a delta, unless it is unknown or too large for a message."""
        pages = []
        try:
            delta = self.read(since, most_bytes)
            for page in delta:
                most_bytes -= len(page) * self._row_bytes + page.erased.nbytes
                if most_bytes < 0:
                    return None
                pages.append(page)
        except OutOfRangeError:
            return None
        return pages, delta.version

    def _read_page(self, reply: Reply) -> RowChanges:
        def stored(tensor: Message) -> Array:
            return on_host(reply.elements(tensor, dtype_of(tensor))).copy()

        written = reply.message.written
        if any(dtype_of(x.values) != self.columns[x.name].dtype for x in written.columns):
            raise FailedPreconditionError("a column has been given another type; publish again")
        return RowChanges(
            rows=stored(written.rows),
            found=None,
            keys=stored(written.keys),
            columns={column.name: stored(column.values) for column in written.columns},
            erased=stored(reply.message.erased),
        )


class _Copy:
    """One server's copy, or that of one list of shards."""

    def __init__(self, client: Client, name: str, source: _Source) -> None:
        self._client, self._name, self._source = client, name, source
        self._spec = message("TableSpec")
        self._spec.CopyFrom(source.spec)
        self._table: Table | None = None
        self._held = ""
        self._is_frozen = False
        self.most_bytes = 0
        self.failure: Error | None = None

    @contextmanager
    def keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            error.args = (f"publishing to {self._client.address}: {error}",)
            self.failure = self.failure or error

    def is_up(self) -> bool:
        servers = self._client._servers
        try:
            for channel in servers.channels if isinstance(servers, Shards) else [servers]:
                channel.without_retries().call(Request("GetServerInfo", read_nothing))
        except Error:
            return False
        return True

    def look(self) -> str:
        """The version that it holds, or "" if it needs the whole table."""
        limit = self._client.info().max_message_bytes
        self.most_bytes = max(limit - _OVERHEAD_BYTES, limit // 2)
        try:
            self._table = self._client.table(self._name)
        except NotFoundError:
            return ""
        info, spec = self._table._info, self._table._definition()
        self._require_replaceable(info)
        self._is_frozen = info.frozen
        for option in _OPTIONS_OF_A_COPY:
            setattr(self._spec, option, getattr(spec, option))
        places = {column.name: column.on_host for column in spec.columns}
        for column in self._spec.columns:
            column.on_host = places.get(column.name, column.on_host)
        versions = {shard.source_version for shard in info.shards.values() or [info]}
        if len(versions) == 1 and _schema_of(spec) == _schema_of(self._spec):
            self._held = versions.pop() or ""
        return self._held

    def try_delta(self, since: str, pages: Sequence[RowChanges], version: str) -> bool:
        """False if it needs the whole table after all."""
        assert self._table is not None
        # The source has vouched for `since` only, and may have lost the writes after it.
        if since != self._held and not _is_at_or_after(version, self._held):
            return False
        if self._is_frozen:
            return not pages
        with self.keeping_failure():
            try:
                if pages or version != self._held:
                    _apply(self._table, self._source, pages, version, self._held)
            except OutOfRangeError:
                return False
        return True

    @contextmanager
    def replacement(self) -> Iterator[Table]:
        """An empty table that takes the copy's name at the end, unless something has failed."""
        name = self._name[: _LONGEST_NAME - len(_STAGING_SUFFIX)] + _STAGING_SUFFIX
        with suppress(NotFoundError):
            # A publisher that was killed leaves it behind.
            if _may_replace(self._client.describe(name)):
                self._client.delete(name)
        request = named("CreateSession", name, read_session)
        request.message.table.CopyFrom(self._spec)
        created = Table(self._client._servers, *self._client._create("table", request))
        with created._as_one_write(created._info) as table:
            try:
                yield table
                if self.failure is None:
                    # Before it has the name, so that a view can always be refreshed.
                    if self._is_frozen:
                        table.freeze()
                    table.rename(self._name, replace=self._has_table_to_replace())
            finally:
                if table.name == name:
                    with suppress(Error):
                        # This fails if another publisher has taken the name.
                        table.describe()
                        self._client.delete(name)

    def _has_table_to_replace(self) -> bool:
        """Someone may have made or filled a table of that name while the copy was being sent."""
        try:
            self._require_replaceable(self._client.describe(self._name))
        except NotFoundError:
            return False
        return True

    def _require_replaceable(self, info: SessionInfo) -> None:
        if info.id == self._source.id or not _may_replace(info):
            raise AlreadyExistsError(
                f'table "{self._name}" is there already, and is not a copy; publish under another '
                "name or to another server, or delete it first"
            )


def _send(source: _Source, copies: Sequence[_Copy], since: str | None) -> list[str]:
    """Gives the versions that were sent, oldest first."""
    by_start: dict[str, list[_Copy]] = {}
    for copy in copies:
        with copy.keeping_failure():
            start = copy.look()
            if since is not None and (not since or _is_at_or_after(start, since)):
                start = since
            by_start.setdefault(start, []).append(copy)
    need_all, versions = by_start.pop("", []), []
    for start, group in by_start.items():
        delta = source.read_whole(start, min(copy.most_bytes for copy in group))
        refused = [copy for copy in group if delta is None or not copy.try_delta(start, *delta)]
        if delta is not None and len(refused) < len(group):
            versions.append(delta[1])
        need_all += refused
    if need_all:
        versions.append(_replace(source, need_all))
    return versions


def _replace(source: _Source, copies: Sequence[_Copy]) -> str:
    delta = source.read("", min(copy.most_bytes for copy in copies))
    with ExitStack() as unfinished:
        staged: list[tuple[_Copy, Table, Callable[[], object]]] = []
        for copy in copies:
            with copy.keeping_failure():
                own = unfinished.enter_context(ExitStack())
                staged.append((copy, own.enter_context(copy.replacement()), own.close))

        def send(pages: Sequence[RowChanges]) -> None:
            for copy, table, _ in staged:
                if copy.failure is None:
                    with copy.keeping_failure():
                        _apply(table, source, pages, delta.version)

        for page in delta:
            send([page])
            if all(copy.failure for copy in copies):
                break
        # Only now is the version final.
        send([])
        for copy, _, finish in staged:
            with copy.keeping_failure():
                finish()
    return delta.version


def _apply(
    table: Table, source: _Source, pages: Sequence[RowChanges], version: str, base: str = ""
) -> None:
    """Sends the pages as one request to each shard."""
    keys = _joined([page.keys for page in pages], source.key)
    erased = _joined([page.erased for page in pages], source.key)
    columns = {
        name: _joined([page[name] for page in pages], kind) for name, kind in source.columns.items()
    }

    def request_for(written: Any, gone: Any) -> Request[None]:
        request = table._request("ApplyChanges", read_nothing)
        request.message.version, request.message.base_version = version, base
        _attach(request, request.message.keys, keys[written], source.key)
        for name, values in columns.items():
            tensor = request.message.columns.add(name=name).values
            _attach(request, tensor, values[written], source.columns[name])
        _attach(request, request.message.erased, erased[gone], source.key)
        return request

    servers = table._servers
    if not isinstance(servers, Shards):
        return servers.call(request_for(slice(None), slice(None)))
    written, gone = (positions_by_shard(shard_of_keys(x, servers.count)) for x in (keys, erased))
    parts = {}
    for shard in range(servers.count):
        parts[shard] = part = request_for(written.get(shard, slice(0)), gone.get(shard, slice(0)))
        part.message.shard.index, part.message.shard.count = shard, servers.count
        part.receipts = Pinned(table._seen.receipts[shard], table_id=table._seen.table_id)
    servers.results(servers.send(parts), is_write=True)


def _joined(arrays: Sequence[Array], kind: TensorType) -> Array:
    if not arrays:
        return np.empty((0, *kind.shape), STORAGE[kind.dtype])
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _attach(request: Request[Any], tensor: Message, array: Array, kind: TensorType) -> None:
    tensor.dtype = DTYPES[kind.dtype]
    tensor.shape.extend(array.shape)
    request.attach(tensor, array)


def _may_replace(info: SessionInfo) -> bool:
    return info.is_copy or (info.size == 0 and not info.out_of_service)


def _schema_of(spec: Message) -> object:
    columns = {x.name: (x.type, x.default_value.SerializeToString()) for x in spec.columns}
    return spec.key, spec.string_keys, columns


def _is_at_or_after(version: str, other: str) -> bool:
    """False unless both are of the same epoch on every shard. changes.proto has their form."""
    ours = [x.split("~")[0].partition("-") for x in version.split(BETWEEN_SHARDS)]
    theirs = [x.split("~")[-1].partition("-") for x in other.split(BETWEEN_SHARDS)]
    return len(ours) == len(theirs) and all(
        a[0] == b[0] and a[2].isdecimal() and b[2].isdecimal() and int(a[2]) >= int(b[2])
        for a, b in zip(ours, theirs, strict=True)
    )
