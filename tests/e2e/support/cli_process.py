"""Runs the real hashery program for a test."""

import json
import os
import pty
import subprocess

import numpy as np
from server_process import PATIENCE_SECONDS, clean_environment


def read_ply(path):
    """Each property of a binary PLY that the program wrote, as a list."""
    header, _, body = path.read_bytes().partition(b"end_header\n")
    types = {"float": "<f4", "double": "<f8", "int": "<i4", "uint": "<u4", "uchar": "u1"}
    lines = [line.split() for line in header.decode().splitlines() if line.startswith("property")]
    points = np.frombuffer(body, [(name, types[kind]) for _, kind, name in lines])
    return {name: points[name].tolist() for name in points.dtype.names}


class Cli:
    """Runs commands against one server, in one folder."""

    def __init__(self, bin_dir, address, folder):
        self._program = bin_dir / "hashery"
        self._address = address
        self._folder = folder

    def run(self, *words, stdin=b"", status=0, env=None):
        """Checks the exit status, and returns the process with its output as text."""
        done = subprocess.run(
            [self._program, *map(str, words)],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            capture_output=True,
            cwd=self._folder,
            env=clean_environment(HASHERY_SERVER=self._address, **(env or {})),
            timeout=PATIENCE_SECONDS,
            check=False,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == status, done.stderr
        return done

    def start(self, *words, **streams):
        """Returns the process while it runs."""
        return subprocess.Popen(
            [self._program, *map(str, words)],
            cwd=self._folder,
            env=clean_environment(HASHERY_SERVER=self._address),
            **streams,
        )

    def terminal_text(self, *words):
        """What a command that succeeds shows when standard error is a terminal."""
        screen, terminal = pty.openpty()
        with os.fdopen(screen, "rb", 0) as reader, os.fdopen(terminal, "wb", 0) as writer:
            assert self.start(*words, stderr=writer).wait(PATIENCE_SECONDS) == 0
            writer.write(b"end\n")
            return reader.readline().decode()

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout)

    def error(self, *words, status=1, **options):
        """The message of a command that fails and prints no result."""
        done = self.run(*words, status=status, **options)
        assert done.stdout == ""
        return done.stderr
