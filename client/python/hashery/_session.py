"""What tables and grids have in common."""

import dataclasses
import os

from hashery import _arguments, _backup
from hashery._channel import Channel
from hashery._errors import FailedPreconditionError
from hashery._info import SessionInfo, TableStats, read_session_info, read_table_stats
from hashery._protocol import INDEX_KINDS, Message, message
from hashery._tensor import TensorType, write_list


class Session:
    """A handle on a name. It reaches whichever session has that name at the time of a call."""

    def __init__(self, channel: Channel, info: SessionInfo) -> None:
        self._channel = channel
        self._info = info

    @property
    def name(self) -> str:
        return self._info.name

    def describe(self) -> SessionInfo:
        """The definition, size, memory and counters, fresh from the server."""
        return describe(self._channel, self.name)

    def clear(self) -> None:
        """Removes every key or voxel. Rows count from 0 again."""
        self._channel.call("ClearSession", named("ClearSessionRequest", self.name))

    def rename(self, new_name: str, *, replace: bool = False) -> None:
        """Does `Client.rename`, and moves this handle to the new name."""
        renamed = rename(self._channel, self.name, new_name, replace)
        self._info = dataclasses.replace(self._info, name=renamed.name)

    def snapshot(self) -> SessionInfo:
        """Does `Client.snapshot`."""
        return snapshot(self._channel, self.name)

    def backup(self, path: str | os.PathLike[str]) -> int:
        """Does `Client.backup`."""
        return _backup.backup(self._channel, self.name, path)

    def reserve(self, capacity: int) -> TableStats:
        """Makes room for `capacity` rows in all, so that inserts up to then need not grow."""
        return self._call_for_stats("Reserve", capacity=_arguments.integer("capacity", capacity))

    def shrink(self) -> TableStats:
        """Gives back the index's spare room, and the erased rows after the last live one."""
        return self._call_for_stats("Shrink")

    def set_index(self, index: str) -> TableStats:
        """Changes to the "linear", "cuckoo" or "slab" index. No row changes."""
        kind = _arguments.choice("index", index, INDEX_KINDS)
        return self._call_for_stats("SetIndex", index=kind)

    def stats(self) -> TableStats:
        """Measures the index and the rows, which takes about as long as finding them all."""
        return self._call_for_stats("GetStats")

    def __len__(self) -> int:
        return usable_as(self._info.kind, self._channel, self.describe()).size

    def __bool__(self) -> bool:
        # Otherwise `if table:` would call the server, and take an empty table for no table.
        return True

    def _call_for_stats(self, method: str, **fields: object) -> TableStats:
        request = message(f"{method}Request", name=self.name, **fields)
        return read_table_stats(self._channel.call(method, request))


def named(type_name: str, name: str) -> Message:
    return message(type_name, name=_arguments.text("name", name))


def describe(channel: Channel, name: str) -> SessionInfo:
    return read_session_info(channel.call("GetSession", named("GetSessionRequest", name)))


def snapshot(channel: Channel, name: str) -> SessionInfo:
    return read_session_info(channel.call("Snapshot", named("SnapshotRequest", name)))


def rename(channel: Channel, name: str, new_name: str, replace: bool) -> SessionInfo:
    request = named("RenameSessionRequest", name)
    request.new_name = _arguments.text("new_name", new_name)
    request.replace = _arguments.flag("replace", replace)
    return read_session_info(channel.call("RenameSession", request))


def usable_as(kind: str, channel: Channel, info: SessionInfo) -> SessionInfo:
    """`info`, if its session is of that kind and in service."""
    if info.problem and info.kind in (kind, "unknown"):
        # Only a data call has the problem's status code. It also waits out a reload.
        _read_nothing(info.kind, channel, info.name)
        info = describe(channel, info.name)
    if info.kind == "unknown":
        raise FailedPreconditionError(
            f'session "{info.name}" is not a {kind}, but of a kind that needs a newer client'
        )
    if info.kind != kind:
        raise FailedPreconditionError(f'session "{info.name}" is a {info.kind}, not a {kind}')
    return info


def _read_nothing(kind: str, channel: Channel, name: str) -> None:
    if kind == "grid":
        request = named("FindVoxelsRequest", name)
        write_list(request.cells, "cells", [], TensorType("int32", (3,)))
        channel.call("FindVoxels", request)
    else:
        request = named("ReadRowsRequest", name)
        write_list(request.rows, "rows", [], TensorType("int64"))
        channel.call("ReadRows", request)
