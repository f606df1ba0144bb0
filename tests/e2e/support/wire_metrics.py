"""Reads a server's HTTP address."""

import contextlib
import http.client
import re

from server_process import PATIENCE_SECONDS


def get(address, path):
    """The response, with its body as `text`."""
    connection = http.client.HTTPConnection(address, timeout=PATIENCE_SECONDS)
    with contextlib.closing(connection):
        connection.request("GET", path)
        response = connection.getresponse()
        response.text = response.read().decode()
        return response


class Metrics:
    """One scrape. Names go without "hashery_"."""

    def __init__(self, address):
        response = get(address, "/metrics")
        assert response.status == 200
        self.text, self._samples = response.text, []
        for line in self.text.splitlines():
            if line and not line.startswith("#"):
                name, labels, value = re.fullmatch(r"hashery_(\w+)(\{.*\})? (\S+)", line).groups("")
                pairs = dict(re.findall(r'(\w+)="([^"]*)"', labels))
                self._samples.append((name, pairs, float(value)))

    def samples(self, name, **labels):
        """The labels and value of each sample that has at least these labels."""
        return [x[1:] for x in self._samples if x[0] == name and labels.items() <= x[1].items()]

    def total(self, name, **labels):
        return sum(value for _, value in self.samples(name, **labels))

    def rise_since(self, earlier, name, **labels):
        return self.total(name, **labels) - earlier.total(name, **labels)

    def one(self, name, **labels):
        ((_, value),) = self.samples(name, **labels)
        return value
