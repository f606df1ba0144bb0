"""The token that a server with default flags leaves for its own user.

proto/local_token_terms.h says where it is, and why the lock on its file is the server's proof.
"""

from __future__ import annotations

import os
import re
import socket
import stat
import struct
import sys
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from hashery._errors import AttemptError

if sys.platform == "linux":
    import fcntl

_PARENTS = (Path("/run/hashery"), Path("/tmp"))
_LENGTH = 64
# Linux takes a connection to a wildcard address as one to loopback.
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_LISTENING = "0A"
_LONGEST_SOCKET_PATH = 107
# By device, inode and address, so that all of a server's clients share one descriptor.
_open_tokens: weakref.WeakValueDictionary[tuple[int, int, str], LocalToken] = (
    weakref.WeakValueDictionary()
)


class LocalToken:
    """That of one run of a server. `address` is the only one that it may go to."""

    def __init__(self, path: Path, address: str) -> None:
        self._file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        weakref.finalize(self, os.close, self._file).atexit = False
        status = os.fstat(self._file)
        text = os.read(self._file, _LENGTH) if stat.S_ISREG(status.st_mode) else b""
        self.text = text.decode() if re.fullmatch(b"[0-9a-f]{%d}" % _LENGTH, text) else ""
        self.address = address
        self.owner = status.st_uid

    def is_live(self) -> bool:
        """Whether what listens at the address is still the server that made it."""
        # Unlike a port, a socket's path can be taken from a running server.
        if self.address.startswith("unix:"):
            with suppress(OSError):
                if os.lstat(self.address.removeprefix("unix:")).st_uid != self.owner:
                    return False
        try:
            fcntl.flock(self._file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False


class LocalTokens:
    """Follows one address from one run of its server to the next, for any number of threads."""

    def __init__(self, address: str, was_found: bool = False) -> None:
        self.was_found = was_found
        self._address = address
        self._has_looked = False
        self._token: LocalToken | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalTokens, (self._address, self.was_found)

    def current(self, *, look_again: bool = False) -> LocalToken | None:
        """None for a server of another kind. Once one was found, no other listener is called."""
        if (token := self._token) is not None and token.is_live():
            return token
        if self._has_looked and not (self.was_found or look_again):
            return None
        token = find_local_token(self._address)
        if token is not None:
            self._token, self.was_found = token, True
        elif self.was_found:
            raise AttemptError(
                "UNAVAILABLE", "it has stopped, and no other has left a token for this user"
            )
        self._has_looked = True
        return token


def find_local_token(address: str) -> LocalToken | None:
    """None unless a running server at that address has one that this user can read."""
    if sys.platform != "linux":
        return None
    if address.startswith("unix:"):
        with suppress(ValueError, OSError):
            path = os.path.realpath(address.removeprefix("unix:"))
            # A socket in a deep folder can be reached only by a shorter name.
            fits = len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH
            return _read(Path(f"{path}.token"), f"unix:{path}" if fits else address)
        return None
    host, _, digits = address.rpartition(":")
    port = int(digits)
    prefix = f"hashery-token-{network_namespace()}-{port}-"
    for folder in _folders(prefix):
        ip = folder.name.removeprefix(prefix).partition("-")[0]
        with suppress(ValueError, OSError):
            token = _read(folder / "token", f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}")
            # Anyone can leave such a file, so another user's counts only if that user has the port.
            is_trusted = token and (
                token.owner == os.geteuid() or _listens_at(token.owner, ip, port)
            )
            if is_trusted and ip in _addresses_of(host):
                return token
    return None


def network_namespace() -> str:
    try:
        return str(Path("/proc/self/ns/net").stat().st_ino)
    except OSError:
        return ""


def _folders(prefix: str) -> list[Path]:
    folders = []
    for parent in _PARENTS:
        with suppress(OSError), os.scandir(parent) as entries:
            folders += [Path(entry) for entry in entries if entry.name.startswith(prefix)]
    # IPv4 goes first, or a server at [::1] could take the calls to localhost from the usual one.
    return sorted(folders, key=lambda folder: folder.name)


def _read(path: Path, address: str) -> LocalToken | None:
    file = path.lstat()
    identity = (file.st_dev, file.st_ino, address)
    token = _open_tokens.get(identity) or LocalToken(path, address)
    if not (token.text and token.is_live()):
        return None
    _open_tokens[identity] = token
    return token


def _addresses_of(host: str) -> set[str]:
    # gRPC tries both, although not every machine's list of hosts gives both.
    if host.lower() == "localhost":
        return {"127.0.0.1", "::1"}
    found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    ips = (str(ip).removeprefix("::ffff:") for *_, (ip, *_) in found)
    return {_WILDCARDS.get(ip, ip) for ip in ips}


def _listens_at(user: int, ip: str, port: int) -> bool:
    """By the kernel's table of sockets."""
    family, table = (socket.AF_INET6, "tcp6") if ":" in ip else (socket.AF_INET, "tcp")
    words = struct.iter_unpack("=I", socket.inet_pton(family, ip))
    wanted = "".join(f"{word:08X}" for (word,) in words) + f":{port:04X}"
    for line in Path("/proc/net", table).read_text().splitlines():
        _, place, _, state, _, _, _, owner, *_ = line.split()
        if (place, state) == (wanted, _LISTENING):
            return owner == str(user)
    return False
