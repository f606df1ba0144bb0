"""A server of the caller's own: in a child process, or inside the caller's."""

from __future__ import annotations

import contextlib
import multiprocessing.util
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import TypeAlias

from hashery import _arguments
from hashery._channel import Channel
from hashery._client import Client
from hashery._connect import connect
from hashery._errors import Error, FailedPreconditionError, InvalidArgumentError, wrong_argument
from hashery._installed import server_program
from hashery._transport.in_process import InProcess, NativeServer

_Path: TypeAlias = str | os.PathLike[str]
_Option: TypeAlias = _Path | int | float | bool | None

_READY = "listening on "
_WRONG_USAGE = 2
_LOG_BYTES_SHOWN = 4096
# What fits a socket's address, and needs no escaping in a gRPC target.
_SOCKET_PATH = re.compile(r"[\w./-]{1,100}", re.ASCII)


def local(
    *,
    in_process: bool = False,
    device: str = "auto",
    data_dir: _Path | None = None,
    hasheryd: _Path | None = None,
    timeout: float | timedelta | None = None,
    transport: str = "auto",
    token: str = "",
    **server_options: _Option,
) -> Client:
    """Starts a server of this process's own, and returns a client of it.

    The server stops when the client is closed, when it and all its handles are dropped, or when
    this process ends in any way. Its sessions go with it, unless `data_dir` names a place to keep
    them. Until then other processes may use it, through `client.address` or a pickled handle.

    With `in_process`, the server runs inside this process. The client's calls then use GPU tensors
    in place and on the current stream, unless `transport` names another way. If the process is
    killed, so is the server.

    `device` is "auto", "cpu", "cuda" or "cuda:N". Without a number, the GPU is the first, or with
    `in_process` PyTorch's current one. `timeout`, `transport` and `token` go to `connect`. Any
    other option is a flag of the server: `memory_limit="2GiB"` is `--memory-limit 2GiB`. With
    `tls_cert`, the server also listens at a Unix socket, which is the client's `address`.

    `hasheryd` is the program to run. Left out, it is looked for in $HASHERY_BIN_DIR if that is set,
    and otherwise in this package's checkout, in hashery-server, beside Python and on $PATH.
    """
    if _arguments.flag("in_process", in_process) and hasheryd is not None:
        raise wrong_argument(
            "hasheryd", hasheryd, "None with in_process=True, which runs no program"
        )
    if server_options.get("tokens") is not None and not token:
        raise wrong_argument("token", token, "one of those in the file `tokens`, for this client")
    gpu = _current_gpu() if in_process else 0
    if device == "cuda" or (device == "auto" and gpu > 0):
        device = f"cuda:{gpu}"
    options = {"device": device, "data_dir": data_dir, **server_options}
    server = _OwnServer(options) if in_process else _Server(_find_program(hasheryd), options)
    try:
        client = connect(
            # In a list, a comma in a socket's path is no separator.
            [server.await_address()],
            # Those in the environment are for some other server.
            token=token or "",
            tls=False,
            # The token stays on this machine, whichever of its addresses the server has.
            insecure=bool(token),
            timeout=timeout,
            transport=transport,
            # Nobody restarts this server, so there is nothing to wait for once it is gone.
            retry_time=0,
        )
    except BaseException:
        server.stop()
        raise
    # Handles hold the channel, and may outlive the client.
    channel = client._servers
    assert isinstance(channel, Channel)
    stop_once = weakref.finalize(channel, server.stop)
    if isinstance(server, _OwnServer):
        if transport == "auto":
            channel.transports.in_process = InProcess(server.native)
        if multiprocessing.parent_process() is not None:
            # A forked worker ends without `atexit`, which would leave its sessions unsaved.
            multiprocessing.util.Finalize(None, stop_once, exitpriority=-1)

    def on_close() -> None:
        if (problem := stop_once()) and data_dir is not None:
            raise Error(f"sessions may be unsaved: {problem}")

    channel.transports.on_close.append(on_close)
    return client


class _Server:
    """A hasheryd that runs under _keeper.py. Without a program, the keeper has only the folder."""

    def __init__(self, program: str | None, options: Mapping[str, _Option]) -> None:
        self._flags = flags = list(_flags(options))
        self._keeps_data = options["data_dir"] is not None
        self._program = program
        self._owner = os.getpid()
        self._log_end = ""
        with contextlib.ExitStack() as undo:
            folder = tempfile.mkdtemp(prefix="hashery-local-")
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
            self._log = undo.enter_context(tempfile.TemporaryFile(dir=folder))
            if not self._keeps_data:
                flags.append(f"--data-dir={folder}/data")
            # A Unix socket is always plain, so the client then needs no certificate.
            if options.get("listen") is None or options.get("tls_cert") is not None:
                # The socket and its token go with the folder, however the server ends.
                fits = _SOCKET_PATH.fullmatch(socket := f"{folder}/socket")
                flags.insert(0, f"--listen=unix:{socket}" if fits else "--listen=127.0.0.1:0")
            # A clean stop saves sessions, which is time lost if they are then removed.
            stop_signal = signal.SIGTERM if self._keeps_data else signal.SIGKILL
            keeper = [sys.executable, "-I", "-S", str(Path(__file__).with_name("_keeper.py"))]
            command = [] if program is None else [program, *flags]
            self._keeper = subprocess.Popen(
                [*keeper, str(self._owner), folder, str(stop_signal.value), *command],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                # These describe some other server, whose addresses and files this must not take.
                env={key: os.environ[key] for key in os.environ if not key.startswith("HASHERY_")},
                # Ctrl-C, or a notebook's interrupt, is for the running code alone.
                start_new_session=True,
            )
            undo.pop_all()

    def await_address(self) -> str:
        assert self._keeper.stdout is not None
        line = os.fsdecode(self._keeper.stdout.readline()).rstrip("\n")
        if line.startswith(_READY):
            return line.removeprefix(_READY)
        if line:
            raise FailedPreconditionError(
                f'{self._program} printed {line!r}, expected "{_READY}ADDRESS"'
            )
        status = self._keeper.wait()
        self.stop()
        kind = InvalidArgumentError if status == _WRONG_USAGE else FailedPreconditionError
        raise kind(f"the server did not start: {self._describe_end(status)}")

    def stop(self) -> str | None:
        """Waits until the server and its folder are gone. Says what went wrong, if anything did."""
        if os.getpid() != self._owner:
            return None
        if not self._log.closed:
            self._keeper.communicate(b"\n")
            with self._log as log:
                log.seek(max(log.seek(0, os.SEEK_END) - _LOG_BYTES_SHOWN, 0))
                self._log_end = log.read().decode(errors="replace").strip()
        status = self._keeper.returncode
        return self._describe_end(status) if status else None

    def _describe_end(self, status: int) -> str:
        return f"{self._program} ended with status {status}\n{self._log_end}".strip()


class _OwnServer(_Server):
    """One that runs in this process. The keeper removes its folder, also after a kill."""

    def __init__(self, options: Mapping[str, _Option]) -> None:
        self.native = NativeServer()
        super().__init__(None, options)

    def await_address(self) -> str:
        try:
            return self.native.start(self._flags)
        except Error as error:
            is_usage = isinstance(error, InvalidArgumentError)
            kind = InvalidArgumentError if is_usage else FailedPreconditionError
            raise kind(f"the server did not start: {error}") from None

    def stop(self) -> str | None:
        try:
            self.native.stop(saves=self._keeps_data)
        except Error as error:
            return str(error) if os.getpid() == self._owner else None
        finally:
            super().stop()
        return None


def _current_gpu() -> int:
    """That of a trainer which has called `torch.cuda.set_device`, and otherwise 0."""
    torch = sys.modules.get("torch")
    return torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0


def _flags(options: Mapping[str, _Option]) -> Iterator[str]:
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            yield flag
        elif value is not None and value is not False:
            is_simple = isinstance(value, str | os.PathLike | int | float)
            text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
            if not is_simple or not text or "\0" in text:
                raise wrong_argument(name, value, "text, a path, a number, True or False")
            yield f"{flag}={text}"


def _find_program(given: _Path | None) -> str:
    if given is None:
        return server_program()
    if not isinstance(given, str | os.PathLike) or not (found := shutil.which(given)):
        raise wrong_argument("hasheryd", given, "the path of a program")
    return os.fspath(found)
