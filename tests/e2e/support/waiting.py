"""Waits for what a server does in its own time."""

import time

from server_process import PATIENCE_SECONDS


def attempts(goal):
    """Paces a loop that leaves by `break` or `return`, and fails the test if it never does."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        yield
        time.sleep(0.005)
    raise AssertionError(f"still waiting after {PATIENCE_SECONDS} s for {goal}")


def wait_until(condition, goal):
    for _ in attempts(goal):
        if condition():
            return
