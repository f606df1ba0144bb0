"""A client's token and TLS settings. No message or repr made here shows a token or a key."""

from __future__ import annotations

import os
import re
import secrets
import ssl
from dataclasses import dataclass, replace
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any, NoReturn

from hashery import _arguments
from hashery._errors import InvalidArgumentError, wrong_argument
from hashery._transport.grpc_channel import Access, parse_address
from hashery._transport.local_token import LocalTokens

# Each field of Tls that is a file, and its variable. HASHERY_TLS_CERT and _KEY are the server's.
_FILES = {
    "ca": "HASHERY_TLS_CA",
    "cert": "HASHERY_TLS_CLIENT_CERT",
    "key": "HASHERY_TLS_CLIENT_KEY",
}
_SWITCH = {"": None, "0": False, "false": False, "1": True, "true": True}
# What stands for each token in this process's pickles.
_TOKEN_NAMES: dict[str, str] = {}


@dataclass(frozen=True, kw_only=True)
class Tls:
    """How to use TLS, for `hashery.connect`. `ca`, `cert` and `key` are the paths of PEM files.

    `ca` has the authorities to trust in place of the system's. `cert` and `key` are for a server
    that asks clients for a certificate. `server_name` is the name that the server's certificate
    must have, if that is not the address's host.

    The system's authorities are those of Python's `ssl` module, which $SSL_CERT_FILE changes. If it
    has none, or $GRPC_DEFAULT_SSL_ROOTS_FILE_PATH is set, gRPC chooses. The files are read once,
    and the key must have no password.
    """

    ca: str | os.PathLike[str] | None = None
    cert: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None
    server_name: str | None = None

    def __post_init__(self) -> None:
        for field in _FILES:
            if (given := getattr(self, field)) is None:
                continue
            path = os.fspath(given) if isinstance(given, os.PathLike) else given
            if not isinstance(path, str) or not path or "\0" in path or "-----BEGIN" in path:
                raise InvalidArgumentError(f"tls {field}: expected the path of a PEM file")
        if (self.cert is None) != (self.key is None):
            raise InvalidArgumentError(
                "tls: got only one of cert and key (HASHERY_TLS_CLIENT_CERT and "
                "HASHERY_TLS_CLIENT_KEY), expected both or neither"
            )
        name = self.server_name
        if name is not None and not re.fullmatch("[!-~]+", _arguments.text("server_name", name)):
            raise wrong_argument("server_name", name, "a host name")


class Credentials:
    """Those for one address.

    A pickle may end up on disk, so it has only the paths of the files, and a random name for the
    token, which means something only in this process and its forks. The token itself goes only into
    what `multiprocessing` sends to a worker.
    """

    def __init__(
        self,
        token: str,
        tls: Tls | None,
        may_send_token: bool = False,
        had_local_token: bool = False,
    ) -> None:
        self.token = token
        self.tls = tls
        self._may_send_token = may_send_token
        self._had_local_token = had_local_token
        self._access: Access | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        name = _TOKEN_NAMES.setdefault(self.token, secrets.token_hex(16))
        return _load, (name, self.tls, self._may_send_token)

    def _reduce_for_worker(self) -> tuple[Any, ...]:
        access = self._access
        had_local_token = self._had_local_token if access is None else access.local_tokens.was_found
        return Credentials, (self.token, self.tls, self._may_send_token, had_local_token)

    def access_to(self, address: str) -> Access:
        """Reads the files, once. gRPC would report a bad one only as a failure to connect."""
        if self._access is None:
            access = Access(self.token, LocalTokens(address, self._had_local_token))
            if (tls := self.tls) is not None:
                ca, cert, key = (_read(field, getattr(tls, field)) for field in _FILES)
                _check(tls)
                roots = ca or _system_roots()
                access = replace(
                    access, uses_tls=True, ca=roots, cert=cert, key=key, server_name=tls.server_name
                )
            self._access = access
        return self._access

    def advice_on(self, code: str) -> str:
        """What to do about UNAUTHENTICATED or PERMISSION_DENIED."""
        if code == "PERMISSION_DENIED":
            return "use a token that the server's --tokens file gives this right"
        if self.token:
            return "check that the token is in the server's --tokens file, if it has one"
        return "pass token= to hashery.connect, or set HASHERY_TOKEN (a pickle holds no token)"

    def handshake_problem(self, details: str) -> str | None:
        """The cause of a failure to connect, if gRPC's details show that it is TLS."""
        if self.tls is None:
            return None
        if "WRONG_VERSION_NUMBER" in details:
            return "it does not use TLS; pass tls=False, or start it with --tls-cert"
        if "CERTIFICATE_VERIFY_FAILED" in details:
            return (
                "its certificate has expired or is not trusted; name its authority with "
                "tls=hashery.Tls(ca=...) or HASHERY_TLS_CA"
            )
        if "Hostname Verification" in details or "not in peer certificate" in details:
            return "its certificate is for another name; pass tls=hashery.Tls(server_name=...)"
        return None

    def handshake_guess(self) -> str:
        """For a server that may have hung up without saying why."""
        if self.tls is None:
            return "If it uses TLS, pass tls=True or a hashery.Tls, or set HASHERY_TLS_CA"
        return (
            "If so, check that it uses TLS, that its certificate suits the ca and server_name of "
            "hashery.Tls, and that it needs no cert and key, or trusts those given"
        )


ForkingPickler.register(Credentials, Credentials._reduce_for_worker)


def _load(name: str, tls: Tls | None, may_send_token: bool) -> Credentials:
    """From a pickle. Another process finds a token of its own, as `connect` would."""
    token = next((token for token, known in list(_TOKEN_NAMES.items()) if known == name), None)
    if token is None:
        token = _choose_token(None) if may_send_token else ""
    return Credentials(token, tls, may_send_token)


def credentials_for(address: str, token: object, tls: object, insecure: bool) -> Credentials:
    """From the arguments of `connect`. The environment fills in those that are None."""
    chosen_token, chosen_tls = _choose_token(token), _choose_tls(tls)
    if address.startswith("unix:"):
        # A server's Unix sockets are always plain.
        chosen_tls = None
    may_send_token = chosen_tls is not None or insecure or parse_address(address)[1]
    if chosen_token and not may_send_token:
        raise InvalidArgumentError(
            f"{'HASHERY_TOKEN' if token is None else 'token'}: it would go to {address} "
            "unencrypted; pass tls=True or a hashery.Tls, or insecure=True on a network that you "
            'trust, or token="" to send none'
        )
    return Credentials(chosen_token, chosen_tls, may_send_token)


def _choose_token(given: object) -> str:
    field = "token"
    if given is None:
        field, given = "HASHERY_TOKEN", os.environ.get("HASHERY_TOKEN", "")
    # One that was read from a file ends in a newline.
    if not isinstance(given, str) or not re.fullmatch("[!-~]*", token := given.strip()):
        raise InvalidArgumentError(f"{field}: expected a string of printable ASCII without spaces")
    return token


def _choose_tls(given: object) -> Tls | None:
    if given is None:
        given = _tls_of_environment()
    if isinstance(given, bool):
        return Tls() if given else None
    if not isinstance(given, Tls):
        raise wrong_argument("tls", type(given).__name__, "True, False or a hashery.Tls")
    # A copy from a pickle may be in another working directory.
    paths: dict[str, Any] = {
        field: str(Path(path).absolute()) for field in _FILES if (path := getattr(given, field))
    }
    return replace(given, **paths)


def _tls_of_environment() -> Tls | bool:
    word = os.environ.get("HASHERY_TLS", "")
    if word.lower() not in _SWITCH:
        raise wrong_argument("HASHERY_TLS", word, "1 or 0")
    switch = _SWITCH[word.lower()]
    paths = {field: os.environ.get(variable) or None for field, variable in _FILES.items()}
    return Tls(**paths) if switch is not False and any(paths.values()) else bool(switch)


def _read(field: str, path: str | None) -> bytes | None:
    try:
        return None if path is None else Path(path).read_bytes()
    except OSError as error:
        raise InvalidArgumentError(f"tls {field}: cannot read {path}: {error.strerror}") from None


def _check(tls: Tls) -> None:
    def refuse_password() -> NoReturn:
        raise InvalidArgumentError(f"tls key: {tls.key} has a password, expected a key without one")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if tls.ca is not None:
            context.load_verify_locations(tls.ca)
    except OSError:
        raise InvalidArgumentError(f"tls ca: {tls.ca} holds no PEM certificate") from None
    try:
        if tls.cert is not None:
            context.load_cert_chain(tls.cert, tls.key, refuse_password)
    except OSError as error:
        raise InvalidArgumentError(
            f"tls cert and key: {tls.cert} and {tls.key} are not a PEM certificate and its key "
            f"({error})"
        ) from None


def _system_roots() -> bytes | None:
    """None leaves it to gRPC, which has roots of its own, but none that an administrator added."""
    if os.environ.get("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"):
        return None
    return _read("ca", ssl.get_default_verify_paths().cafile)
