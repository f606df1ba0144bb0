"""Moves backup files between this machine and a server."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

from hashery import _arguments
from hashery._channel import Channel
from hashery._errors import DataLossError, wrong_argument
from hashery._info import SessionInfo, read_session_info
from hashery._protocol import Message, message

_CHUNK_BYTES = 2**20


def backup(channel: Channel, name: str, path: object) -> int:
    request = message("BackupRequest", name=_arguments.text("name", name))
    with _replacing(_as_path(path)) as file, closing(channel.stream("Backup", request)) as chunks:
        return sum(file.write(chunk.data) for chunk in chunks)


def restore(channel: Channel, name: str, path: object, replace: bool) -> SessionInfo:
    first = message(
        "RestoreRequest",
        name=_arguments.text("name", name),
        replace=_arguments.flag("replace", replace),
    )
    chunk_bytes = min(_CHUNK_BYTES, channel.max_message_bytes // 2)
    read_errors: list[Exception] = []

    def requests(file: BinaryIO) -> Iterator[Message]:
        yield first
        try:
            while data := file.read(chunk_bytes):
                yield message("RestoreRequest", data=data)
        except (OSError, ValueError) as error:
            # gRPC would only log it. The stream ends early instead, which the server refuses.
            # A ValueError is a read after the call has failed and the file was closed.
            read_errors.append(error)

    with _as_path(path).open("rb") as file:
        try:
            return read_session_info(channel.upload("Restore", requests(file)))
        except DataLossError as error:
            raise (read_errors[0] if read_errors else DataLossError(f"{path}: {error}")) from None


def _as_path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise wrong_argument("path", given, "a string or a Path")
    return Path(given)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is whole and on disk."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise wrong_argument("path", str(path), "a regular file, or a name that is free")
    partial = target.with_name(f".hashery-{secrets.token_hex(8)}.partial")
    try:
        file = partial.open("xb")
    except OSError as error:
        error.filename = str(path)
        raise
    try:
        with file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    _flush_folder(target.parent)


def _flush_folder(folder: Path) -> None:
    # Windows cannot open a folder.
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
