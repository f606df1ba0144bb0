"""Moves backup files between this machine and a server."""

import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

from hashery import _arguments
from hashery._calls.receipts import Seen
from hashery._calls.session_requests import expecting_present_state, named
from hashery._errors import DataLossError, wrong_argument
from hashery._info import SessionInfo, read_session
from hashery._progress import Progress
from hashery._protocol import message
from hashery._shards.servers import Servers, one_server

_CHUNK_BYTES = 2**20
_FOR_EACH_SERVER = "each has a backup of its own: call backup or restore on each of client.shards"


def backup(servers: Servers, name: str, path: object, seen: Seen) -> int:
    channel = one_server(servers, _FOR_EACH_SERVER)
    request = named("Backup", name, lambda reply: reply.message).through(seen)
    size = estimate = 0
    with (
        _replacing(_as_path(path)) as file,
        closing(channel.stream(expecting_present_state(channel, request))) as chunks,
        Progress(channel.shows_progress, f"{name}: backup", "B", lambda: estimate) as progress,
    ):
        for chunk in chunks:
            written, estimate = file.write(chunk.data), chunk.estimated_bytes or estimate
            size += written
            progress.advance(written)
    return size


def restore(servers: Servers, name: str, path: object, replace: bool) -> SessionInfo:
    channel = one_server(servers, _FOR_EACH_SERVER)
    first = named("Restore", name, read_session)
    first.message.replace = _arguments.flag("replace", replace)

    def chunks(file: BinaryIO, progress: Progress) -> Iterator[bytes]:
        chunk_bytes = min(_CHUNK_BYTES, channel.transports.max_message_bytes // 2)
        while data := file.read(chunk_bytes):
            yield message("RestoreRequest", data=data).SerializeToString()
            progress.advance(len(data))

    with _as_path(path).open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        with Progress(channel.shows_progress, f"{name}: restore", "B", lambda: size) as progress:
            try:
                info = channel.upload(first, chunks(file, progress))
            except DataLossError as error:
                raise DataLossError(f"{path}: {error}") from None
    if info.warning:
        warnings.warn(f'restoring "{info.name}": {info.warning}', RuntimeWarning, stacklevel=3)
    return info


def _as_path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise wrong_argument("path", given, "a string or a Path")
    return Path(given)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file of mode 0600, which takes the place of `path` once it is whole and on disk."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise wrong_argument("path", str(path), "a regular file, or a name that is free")
    try:
        descriptor, partial = tempfile.mkstemp(".partial", ".hashery-", target.parent)
    except OSError as error:
        error.filename = str(path)
        raise
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        Path(partial).replace(target)
    except BaseException:
        Path(partial).unlink(missing_ok=True)
        raise
    # The new name must reach the disk too. Windows cannot open a folder.
    if os.name == "posix":
        descriptor = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
