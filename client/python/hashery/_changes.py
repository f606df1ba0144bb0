"""Reads what has changed in a session, a page at a time, from one server or from shards."""

import dataclasses
import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, Generic, NamedTuple, TypeVar

from hashery import _arguments
from hashery._calls.receipts import Pinned
from hashery._calls.reply import Reply
from hashery._calls.request import Request
from hashery._errors import DataLossError, LostVersionError, OutOfRangeError, wrong_argument
from hashery._session import Session, page_buffer_bytes
from hashery._shards import places
from hashery._shards.routing import global_rows
from hashery._shards.servers import Shards
from hashery._threads import at_once

Page = TypeVar("Page")

BETWEEN_SHARDS = "."


class _Answer(NamedTuple):
    page: Any
    version: str
    cursor: str


class Delta(Generic[Page]):
    """What was written and erased since a version. Iterate over it for its pages.

    A copy that applies them all, in order, is at `version`.
    """

    def __init__(self, first: Sequence[_Answer], read_page: Callable[[int, str], _Answer]) -> None:
        self._first, self._read_page = first, read_page
        self._versions = [answer.version for answer in first]

    @property
    def version(self) -> str:
        """The `since` of the next delta, as a text that any process can keep and use.

        Take it after the last page, when it also tells which later writes the pages have shown.
        """
        return BETWEEN_SHARDS.join(self._versions)

    def __iter__(self) -> Iterator[Page]:
        for shard, answer in enumerate(self._first):
            while True:
                if answer.page:
                    yield answer.page
                if not answer.cursor:
                    break
                answer = self._read_page(shard, answer.cursor)
                self._versions[shard] = answer.version

    def __repr__(self) -> str:
        return f"<hashery.Delta up to version {self.version}>"


def read_changes_as(page_type: type[Page]) -> Callable[[Reply], Page]:
    return lambda reply: reply.result(
        page_type, reply.message.written, erased=reply.array(reply.message.erased)
    )


def version_text(since: object) -> str:
    """The argument `since`. Empty stands for the time before any write."""
    if since is None or (isinstance(since, numbers.Integral) and since == 0):
        return ""
    if not isinstance(since, str):
        raise wrong_argument("since", since, "the text in an earlier delta's `version`, or None")
    return _arguments.text("since", since)


def read_delta(
    session: Session,
    new_request: Callable[[], Request[Page]],
    since: object,
    page_rows: int | None,
    row_bytes: int = 0,
) -> Delta[Page]:
    """Reads each shard's first page, which settles the delta's version."""
    text, most = version_text(since), _arguments.limit("page_rows", page_rows) or 0
    try:
        return _Reader(session, new_request, text, most, row_bytes).start()
    except DataLossError as loss:
        # A handle is told of a loss only once, so this asks whether the version went with it.
        try:
            _Reader(session, new_request, text, 1, row_bytes).start()
        except OutOfRangeError as error:
            raise LostVersionError(f"{loss}; {error}") from None
        raise


class _Reader:
    def __init__(
        self,
        session: Session,
        new_request: Callable[[], Request[Any]],
        since: str,
        page_rows: int,
        row_bytes: int,
    ) -> None:
        self._servers, self._new_request = session._servers, new_request
        self._page_rows = page_rows
        self._reply_bytes = page_buffer_bytes(page_rows, row_bytes)
        # Once they are known, every page names them, so that all pages have the same columns.
        self._columns: list[str] | None = None
        self._count, self._table_id = 1, 0
        if isinstance(self._servers, Shards):
            info = places.open_table(self._servers, session.name, session._seen)
            self._count, self._table_id = self._servers.count, info.id
        self._since = since.split(BETWEEN_SHARDS) if since else [""] * self._count
        if not all(self._since) and since:
            raise wrong_argument("since", since, "the version of an earlier delta")
        if len(self._since) != self._count:
            raise OutOfRangeError(
                f"since: this version is that of a table on {len(self._since)} servers, and "
                f'"{session.name}" is on {self._count}; start again: drop the copy, and ask for '
                "the changes without a version"
            )

    def start(self) -> Delta[Any]:
        first = self._read_first_pages()
        if hasattr(first[0].page, "columns"):
            each = [list(answer.page.columns) for answer in first]
            self._columns = [name for name in each[0] if all(name in own for own in each)]
            # A column is being added or dropped, and only some shards have it.
            if any(own != self._columns for own in each):
                first = self._read_first_pages()
        return Delta(first, self._read_page)

    def _read_first_pages(self) -> list[_Answer]:
        if not isinstance(self._servers, Shards):
            return [self._call(0, "")]
        outcomes = at_once(lambda shard: self._call(shard, ""), range(self._count))
        return [answer for _, answer in sorted(self._servers.results(outcomes).items())]

    def _read_page(self, shard: int, cursor: str) -> _Answer:
        servers = self._servers
        with servers.blaming(shard) if isinstance(servers, Shards) else nullcontext():
            return self._call(shard, cursor)

    def _call(self, shard: int, cursor: str) -> _Answer:
        request: Request[_Answer] = self._new_request()
        message, read = request.message, request.read
        query = message.query
        query.since, query.cursor, query.page_rows = self._since[shard], cursor, self._page_rows
        if self._columns is not None and not message.HasField("columns"):
            message.columns.SetInParent()
            message.columns.names.extend(self._columns)
        request.reply_bytes = self._reply_bytes
        request.read = lambda reply: _Answer(
            read(reply), reply.message.progress.version, reply.message.progress.cursor
        )
        if not isinstance(self._servers, Shards):
            return self._servers.call(request)
        assert request.seen is not None
        message.shard.index, message.shard.count = shard, self._count
        # Later pages need no such guard: another table would not know their cursor's version.
        table_id = 0 if cursor else self._table_id
        request.receipts = Pinned(request.seen.receipts[shard], table_id=table_id)
        answer = self._servers.channels[shard].call(request)
        rows = global_rows(answer.page.rows, shard, self._count)
        return answer._replace(page=dataclasses.replace(answer.page, rows=rows))
