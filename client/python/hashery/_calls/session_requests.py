"""Requests about a session as a whole, and the check that one can be used."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from hashery import _arguments
from hashery._calls.reply import Reply, Result, read_nothing
from hashery._calls.request import Request
from hashery._channel import Channel
from hashery._errors import FailedPreconditionError, malformed_reply
from hashery._info import SessionInfo, read_session
from hashery._tensors.tensor import CELL, ROW

_NOUNS = {"table": "a table", "grid": "a grid", "occupancy": "an occupancy map"}


def named(method: str, name: str, read: Callable[[Reply], Result]) -> Request[Result]:
    request = Request(method, read)
    request.message.name = _arguments.text("name", name)
    return request


def rename_request(name: str, new_name: str, replace: bool) -> Request[None]:
    request = named("RenameSession", name, read_nothing)
    request.message.new_name = _arguments.text("new_name", new_name)
    request.message.replace = _arguments.flag("replace", replace)
    return request


def expecting_present_state(channel: Channel, request: Request[Result]) -> Request[Result]:
    """Takes a fresh receipt, so that a retried snapshot or backup cannot save an earlier state."""
    look = named("GetSession", request.message.name, read_nothing)
    look.receipts = request.receipts
    channel.call(look)
    return request


@contextmanager
def hold(channel: Channel, name: str) -> Iterator[SessionInfo]:
    """While the hold lasts, reads by the session's id reach it even if it is replaced."""
    with closing(channel.stream(named("Hold", name, read_session))) as replies:
        if (info := next(replies, None)) is None:
            raise malformed_reply("there is none")
        yield info


def in_service(kind: str, channel: Channel, info: SessionInfo) -> SessionInfo:
    """`info`, if its session is of that kind and in service."""
    if info.out_of_service and info.kind in (kind, "unknown"):
        # Only a data call has the problem's status code. It also waits out a reload.
        channel.call(_empty_read(info.kind, info.name))
        info = channel.call(named("GetSession", info.name, read_session))
    if info.kind == "unknown":
        raise FailedPreconditionError(
            f'session "{info.name}" is not {_NOUNS[kind]}, but of a kind that needs a newer client'
        )
    if info.kind != kind:
        raise FailedPreconditionError(
            f'session "{info.name}" is {_NOUNS[info.kind]}, not {_NOUNS[kind]}'
        )
    return info


def _empty_read(kind: str, name: str) -> Request[None]:
    if kind != "table":
        request = named("FindVoxels" if kind == "grid" else "FindCells", name, read_nothing)
        request.add_list(request.message.cells, "cells", [], CELL)
    else:
        request = named("ReadRows", name, read_nothing)
        request.add_list(request.message.rows, "rows", [], ROW)
    return request
