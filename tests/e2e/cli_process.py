"""Runs the real hashery program for a test."""

import json
import subprocess

from server_process import PATIENCE_SECONDS, clean_environment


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

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout)

    def error(self, *words, status=1, **options):
        """The message of a command that fails and prints no result."""
        done = self.run(*words, status=status, **options)
        assert done.stdout == ""
        return done.stderr
