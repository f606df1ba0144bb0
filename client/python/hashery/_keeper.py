"""Runs the server of `hashery.local()`, and cleans up after it even if its owner is killed.

Usage: _keeper.py OWNER_PID FOLDER STOP_SIGNAL [COMMAND...]

Without a command, the server runs inside the owner, and only the folder is left to see to.

The kernel's parent-death signal would come when the starting *thread* ends, and would leave the
folder. The end of a pipe alone would not come while a forked child of the owner lives. This runs
as a script, without the package, so that it starts at once.
"""

import os
import select
import shutil
import signal
import subprocess
import sys

_POLL_SECONDS = 0.25


def keep(owner: int, stop_signal: int, command: list[str]) -> int:
    """Runs `command` until standard input is readable, a signal comes or `owner` is gone.

    A scheduler signals all of a job's processes. An owner that holds the server may outlive that,
    to save a checkpoint, so its folder stays.
    """
    signals: list[int] = []
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL) if command else None
    # The owner learns of a failed start from the end of this pipe.
    os.close(sys.stdout.fileno())
    while os.getppid() == owner and (server is None or (not signals and server.poll() is None)):
        if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            break
    if server is None:
        return 0
    server.send_signal(stop_signal)
    status = server.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    owner, folder, stop_signal, *command = sys.argv[1:]
    try:
        sys.exit(keep(int(owner), int(stop_signal), command))
    except OSError as error:
        sys.exit(str(error))
    finally:
        shutil.rmtree(folder, ignore_errors=True)
