"""The alerts and the dashboard, against a real Prometheus that scrapes a real server."""

import json
import math
import re
import time

import grpc
import pytest
from compose_project import ComposeProject, mount_all
from deployed_server import DEPLOY, Root
from installed_tools import needs, run_tool
from prometheus_process import Prometheus
from server_process import ServerProcess
from waiting import attempts

import hashery

yaml = pytest.importorskip("yaml")

MONITORING = DEPLOY / "monitoring"
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


def read(path):
    return yaml.safe_load(path.read_text())


RULES = read(MONITORING / "alerts.yaml")["groups"][0]["rules"]


def draws(prometheus, query):
    query = query.replace("$instance", ".*").replace("$__rate_interval", "1m")
    return not all(map(math.isnan, prometheus.values(query)))


@needs("promtool")
def test_each_alert_fires_when_it_should_and_not_otherwise():
    run_tool("promtool", "test", "rules", MONITORING / "alerts_test.yaml")
    tests = read(MONITORING / "alerts_test.yaml")["tests"]
    tested = {check["alertname"] for test in tests for check in test["alert_rule_test"]}
    assert tested == {rule["alert"] for rule in RULES}


def test_the_manual_lists_each_alert():
    listed = re.findall(r"`(Hashery\w+)`", (DEPLOY.parent / "docs/monitoring.md").read_text())
    assert sorted(listed) == sorted(rule["alert"] for rule in RULES)


@needs("promtool")
@needs("docker-compose")
def test_composes_prometheus_and_grafana_find_their_files_and_each_other(tmp_path):
    model = ComposeProject(tmp_path).read()
    services = model["services"]
    with Root() as root:
        mount_all(root, model, "prometheus")
        mount_all(root, model, "grafana")
        config = root.path("/etc/prometheus/prometheus.yml")
        assert f"{len(RULES)} rules found" in run_tool("promtool", "check", "config", config).stdout
        port = services["hashery"]["environment"]["HASHERY_METRICS_LISTEN"].partition(":")[2]
        (job,) = read(config)["scrape_configs"]
        assert job["job_name"] == "hashery"
        assert job["static_configs"] == [{"targets": [f"hashery:{port}"]}]

        provisioning = root.path("/etc/grafana/provisioning")
        (source,) = read(provisioning / "datasources/prometheus.yaml")["datasources"]
        assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
        assert source["jsonData"]["timeInterval"] == read(config)["global"]["scrape_interval"]
        (provider,) = read(provisioning / "dashboards/hashery.yaml")["providers"]
        (dashboard,) = root.path(provider["options"]["path"]).glob("*.json")
        assert json.loads(dashboard.read_text()) == DASHBOARD
        paths = [x for x in services["grafana"]["environment"].values() if x.startswith("/")]
        assert [root.path(path).is_file() for path in paths] == [True, True]


@needs("prometheus")
def test_every_panel_draws_and_every_alert_reads_what_the_server_exports(bin_dir):
    with (
        ServerProcess(bin_dir, "--metrics-listen", "127.0.0.1:0") as server,
        Prometheus([server.metrics_address], [MONITORING / "alerts.yaml"]) as prometheus,
        hashery.connect(server.address) as client,
    ):
        table = client.create_table("users", key="int64")
        blank = list(PANEL_QUERIES)
        for key, _ in enumerate(attempts(blank)):
            table.insert([key])
            with pytest.raises(hashery.NotFoundError):
                client.table("nobody")
            # Each is asked until it has drawn once.
            while blank and draws(prometheus, blank[-1]):
                blank.pop()
            if not blank:
                break
            time.sleep(0.1)

        queries = " ".join([*PANEL_QUERIES, *(rule["expr"] for rule in RULES)])
        exported = prometheus.ask("label/__name__/values")
        assert set(re.findall(r"hashery_\w+", queries)) <= set(exported)
        codes = "|".join(re.findall(r'code[=!~]+"(.*?)"', queries)).split("|")
        assert set(codes) <= {code.name for code in grpc.StatusCode}
        (group,) = prometheus.ask("rules")["groups"]
        assert [rule["health"] for rule in group["rules"]] == ["ok"] * len(RULES)
