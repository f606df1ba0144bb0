"""Certificates for tests, made by the `openssl` program.

    certificates = Certificates(tmp_path)
    hasheryd --tls-cert certificates.server.cert --tls-key certificates.server.key
    ... and clients trust certificates.ca, and may show certificates.client

A second `Certificates`, in another folder, is an authority that the first one's peers distrust.
"""

import secrets
import subprocess
from pathlib import Path
from typing import NamedTuple

# The server's certificate is also for localhost, 127.0.0.1 and ::1. Nothing resolves this name.
SERVER_NAME = "hashery.test"


class Pair(NamedTuple):
    cert: Path
    key: Path


class Certificates:
    """An authority, `ca`, and two pairs that it has signed: `server` and `client`."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        # Keeps the system's configuration, and the extensions that it adds, out of it.
        self._config = self._folder / "openssl.cnf"
        self._config.write_text("[req]\ndistinguished_name = name\n[name]\n")
        self._authority = self._make(
            "ca", ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"]
        )
        self.ca = self._authority.cert
        self.server = self.issue(
            "server", f"DNS:{SERVER_NAME}", "DNS:localhost", "IP:127.0.0.1", "IP:::1"
        )
        self.client = self.issue("client")

    def issue(self, name, *hosts):
        """A server's pair for hosts such as "DNS:a.test" and "IP:127.0.0.1", or else a client's."""
        extensions = [f"extendedKeyUsage={'serverAuth' if hosts else 'clientAuth'}"]
        if hosts:
            extensions.append("subjectAltName=" + ",".join(hosts))
        signer = ["-CA", self._authority.cert, "-CAkey", self._authority.key]
        return self._make(name, ["basicConstraints=CA:FALSE", *extensions], signer)

    def _make(self, name, extensions, signer=()):
        pair = Pair(self._folder / f"{name}.pem", self._folder / f"{name}.key")
        command = ["openssl", "req", "-config", self._config, "-x509", "-days", "2", "-nodes"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
        command += ["-subj", f"/CN=test {name} {secrets.token_hex(4)}", *signer]
        command += ["-out", pair.cert, "-keyout", pair.key]
        for extension in extensions:
            command += ["-addext", extension]
        made = subprocess.run(command, capture_output=True, text=True, check=False)
        assert made.returncode == 0, made.stderr
        return pair
