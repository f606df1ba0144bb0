"""Hashery's programs, in bin/, and its native library, in lib/. Use them through `hashery`.

licenses/ has Hashery's licence, and those of the libraries that the programs carry.
"""

import os
import signal
import sys


def run_server() -> None:
    _become("hasheryd")


def run_command_line() -> None:
    _become("hashery")


def _become(name: str) -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # Importing pathlib would slow every command's start.
    program = os.path.join(os.path.dirname(__file__), "bin", name)  # noqa: PTH118, PTH120
    os.execv(program, [program, *sys.argv[1:]])
