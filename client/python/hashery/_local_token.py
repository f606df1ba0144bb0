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
            return _read(Path(f"{path}.token"), f"unix:{path}")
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
    return folders


def _read(path: Path, address: str) -> LocalToken | None:
    token = LocalToken(path, address)
    return token if token.text and token.is_live() else None


def _addresses_of(host: str) -> set[str]:
    found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    return {_WILDCARDS.get(str(ip), str(ip)) for *_, (ip, *_) in found}


def _listens_at(user: int, ip: str, port: int) -> bool:
    """By the kernel's tables. gRPC listens at an IPv4 address in its IPv6 form, if it can."""
    packed = socket.inet_pton(socket.AF_INET6, ip if ":" in ip else f"::ffff:{ip}")
    words = [f"{word:08X}" for word in struct.unpack("=4I", packed)]
    forms = {"tcp6": "".join(words)} | ({} if ":" in ip else {"tcp": words[-1]})
    for table, form in forms.items():
        with suppress(OSError):
            for line in Path("/proc/net", table).read_text().splitlines():
                _, place, _, state, _, _, _, owner, *_ = line.split()
                if (place, state) == (f"{form}:{port:04X}", _LISTENING):
                    return owner == str(user)
    return False
