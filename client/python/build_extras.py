"""The hook that adds the extra `server`, which says where pip gets hashery-server.

No index has that package. A release names its version, and is installed with its wheel at hand.
Any other build names the source that the client itself came from.
"""

import os
import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from hatchling.metadata.plugin.interface import MetadataHookInterface

_SERVER = "server/python"


def server_requirement(root: Path, version: str) -> str:
    if os.environ.get("HASHERY_RELEASE") or not (root / _SERVER).is_dir():
        return f"hashery-server=={version}"
    # pip removes its clone of a git URL, but may keep the wheel that it built there.
    if (root / ".git").exists() and any(part.startswith("pip-") for part in root.parts[-2:]):
        origin = _git(root, "remote", "get-url", "origin")
        # Older releases of pip refuse a requirement whose git URL has no host.
        origin = origin.replace("file:///", "file://localhost/", 1)
        url = urlsplit(origin)
        has_secret = url.scheme.startswith("http") and url.username
        if url.scheme and not has_secret:
            commit = _git(root, "rev-parse", "HEAD")
            return f"hashery-server @ git+{origin}@{commit}#subdirectory={_SERVER}"
    return f"hashery-server @ {(root / _SERVER).as_uri()}"


def _git(root: Path, *words: str) -> str:
    return subprocess.run(["git", *words], cwd=root, capture_output=True, text=True).stdout.strip()


class ExtrasHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        server = server_requirement(Path(self.root), metadata["version"])
        metadata["optional-dependencies"] = {**self.config["extras"], "server": [server]}
