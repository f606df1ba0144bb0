"""Describes another machine to a server, and reads what the server takes of this one."""

import re
from pathlib import Path


def host_with(folder, files):
    """The environment of a server whose machine has these files, and no others."""
    for name, text in files.items():
        path = Path(folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    return {"HASHERY_SYSTEM_ROOT": str(folder)}


def host_capped_at(folder, size):
    """The server sees the cap, but nothing enforces it."""
    return host_with(folder, {"proc/self/cgroup": "0::/", "sys/fs/cgroup/memory.max": size})


def _status_bytes(server, field):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"^{field}:\s*(\d+) kB", status, re.M)[1]) * 1024


def resident_bytes(server):
    return _status_bytes(server, "VmRSS")


def peak_resident_bytes(server):
    return _status_bytes(server, "VmHWM")
