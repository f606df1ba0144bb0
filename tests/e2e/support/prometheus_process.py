"""Runs a real Prometheus for a test."""

import contextlib
import json
import re
import subprocess
import tempfile
import urllib.parse
from pathlib import Path

from installed_tools import program
from waiting import wait_until
from wire_metrics import get


class Prometheus(contextlib.ExitStack):
    """It waits five seconds before its first scrape, so start it early, and ask under `needs`."""

    def __init__(self, targets, rule_files=()):
        super().__init__()
        if not program("prometheus"):
            return
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="hashery-")))
        job = {"job_name": "hashery", "scrape_interval": "500ms"}
        job["static_configs"] = [{"targets": targets}]
        config = {"global": {"evaluation_interval": "500ms"}, "scrape_configs": [job]}
        config["rule_files"] = list(map(str, rule_files))
        (folder / "prometheus.yml").write_text(json.dumps(config))
        command = [program("prometheus"), "--config.file=prometheus.yml"]
        command += ["--storage.tsdb.path=series", "--web.listen-address=127.0.0.1:0"]
        self._log_path = folder / "log"
        log = self.enter_context(self._log_path.open("wb"))
        self.callback(self.enter_context(subprocess.Popen(command, cwd=folder, stderr=log)).kill)

    def ask(self, path, **arguments):
        wait_until(lambda: "Server is ready" in self._log_path.read_text(), "Prometheus to start")
        address = re.search(r'"Listening on".* address=(\S+)', self._log_path.read_text())[1]
        response = get(address, f"/api/v1/{path}?{urllib.parse.urlencode(arguments)}")
        assert response.status == 200, response.text
        return json.loads(response.text)["data"]

    def values(self, expression):
        return [float(each["value"][1]) for each in self.ask("query", query=expression)["result"]]
