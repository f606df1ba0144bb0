"""Shows which verbs a run never called with success, by the servers' own metrics."""

import collections

from wire_metrics import Metrics

METRICS_FLAGS = ("--metrics-listen", "127.0.0.1:0")


class Reach:
    def __init__(self):
        self._calls = collections.Counter()

    def add(self, deployment):
        """Call it before each stop, since a server's counters start again from 0."""
        metrics = Metrics(deployment.server.metrics_address)
        for labels, count in metrics.samples("calls_total", code="OK"):
            self._calls[labels["operation"]] += count

    def missed(self):
        """A server lists every verb that it has, also before the first call."""
        return sorted(
            verb for verb, count in self._calls.items() if not count and verb != "unknown"
        )
