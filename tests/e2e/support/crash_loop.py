"""Kills a deployment's server at random moments, also while it recovers."""

import collections
import random
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from server_process import PATIENCE_SECONDS

LONGEST_ROUND_SECONDS = 0.08


class CrashLoop:
    def __init__(self, deployment, seed):
        self.totals = collections.Counter()
        self.random = random.Random(seed)
        self._deployment = deployment
        self._recovery_seconds = 0

    def run_round(self, tasks):
        """Runs traffic that a kill ends. A task gets an event that says when."""
        is_over = threading.Event()
        with ThreadPoolExecutor(len(tasks)) as pool:
            running = [pool.submit(task, is_over) for task in tasks]
            try:
                time.sleep(self.random.uniform(0, LONGEST_ROUND_SECONDS))
                self._deployment.stop(signal.SIGKILL)
            finally:
                is_over.set()
            self.start_again()
            for task in running:
                task.result()
        self.totals["rounds"] += 1

    def start_again(self):
        """Returns when a server is ready. Some are killed before that."""
        while self.random.random() < 0.25:
            self._launch()
            time.sleep(self.random.uniform(0, self._recovery_seconds))
            self._deployment.stop(signal.SIGKILL)
            self.totals["kills while starting"] += 1
        self._launch()
        bound = time.monotonic()
        self._deployment.server.await_ready()
        self._recovery_seconds = time.monotonic() - bound

    def _launch(self):
        """Returns when the server has bound its address, which it does just before it recovers."""
        self._deployment.start(wait=False)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._deployment.server.process.poll() is None and time.monotonic() < deadline:
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(str(self._deployment.socket_path)) == 0:
                    return
            time.sleep(0.001)
        raise AssertionError(f"the server did not start: {self._deployment.server.log}")
