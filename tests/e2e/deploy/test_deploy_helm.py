"""The Helm chart, checked against Kubernetes's schemas, with its servers run in no cluster."""

import contextlib
import json
import os
import re
import socket

import pytest
from certificates import Certificates
from deployed_server import (
    DeployedServer,
    Root,
    assert_only_a_gpu_is_missing,
    make_secrets,
    mode_of,
)
from file_lease import holding_up_readers
from helm_release import CHART, Release, helm, project_secret, yaml
from installed_tools import needs, run_tool
from waiting import wait_until
from wire_metrics import Metrics, get

import hashery

pytestmark = needs("helm")

DOMAIN = "ids.ads.svc.cluster.local"
CPU = {"gpu": {"enabled": False}}
GUARDED = {"tls": {"secretName": "keys"}, "tokens": {"secretName": "people"}}
PROMETHEUS = {"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}
PLACEMENT = {
    "imagePullSecrets": [{"name": "registry"}],
    "nodeSelector": {"gpu": "true"},
    "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": []}},
    "topologySpreadConstraints": [
        {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
    ],
    "priorityClassName": "high",
    "runtimeClassName": "nvidia",
}
MPS = {"enabled": True, "memoryLimit": "19GiB"}
VALUES = {
    "gpu": GUARDED | {"shards": 3},
    "cpu": GUARDED | CPU | {"extraArgs": ["--memory-limit=1GiB"]},
    "mutual": CPU | {"tls": {"secretName": "keys", "clientCaSecretName": "authority"}},
    "insecure": {"insecure": True, "resources": None},
    "followers": GUARDED | CPU | {"shards": 2, "followers": {"count": 2, "secretName": "follow"}},
    "mps": {
        **GUARDED,
        "gpu": {"resource": "nvidia.com/gpu.shared", "mps": MPS},
        "nodeSelector": {"pool": "a"},
        "runAsUser": 1_000_650_000,
    },
    "everything": {
        **GUARDED,
        **PLACEMENT,
        "gpu": {"resource": "nvidia.com/mig-3g.40gb"},
        "resources": {"limits": {"memory": "64Gi"}},
        "storage": {"size": "1Ti", "className": "local"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "podLabels": {"team": "ads", "app.kubernetes.io/name": "other"},
        "podAnnotations": {"note": "a: b\n{{ c }}"},
        "networkPolicy": {"clientsFrom": [], "metricsFrom": [PROMETHEUS]},
        "podMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
        "terminationGracePeriodSeconds": 1_000_000,
    },
}


@pytest.fixture(scope="module")
def releases():
    return {name: Release(values) for name, values in VALUES.items()}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("helm") / "secrets"
    make_secrets(folder, f"*.{DOMAIN}")
    return folder


@pytest.fixture(scope="module")
def secrets(made):
    def read(*keys):
        return {key: (made / "server" / key).read_text() for key in keys}

    return {"keys": read("tls.crt", "tls.key"), "people": read("tokens")}


@pytest.fixture
def root():
    with Root() as started:
        yield started


def start(bin_dir, root, release, **options):
    args = release.container.get("args", ())
    return DeployedServer(bin_dir, root, release.variables, args, **options)


def connect(server, made, token=None, **tls):
    tls = hashery.Tls(ca=made / "ca.crt", server_name=f"ids-0.{DOMAIN}", **tls)
    token = (made / "token").read_text() if token is None else token
    return hashery.connect(server.address, tls=tls, token=token, retry_time=0)


def test_helm_finds_no_fault_in_the_chart_and_it_is_for_this_version():
    helm("lint", "--strict", values=VALUES["everything"])
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == hashery.__version__


@pytest.mark.parametrize("version", ["1.25", "1.37"])
def test_the_objects_fit_the_schemas_of_kubernetes(releases, version):
    schemas = pytest.importorskip("kubernetes_validate")
    for name in ("everything", "insecure", "mutual", "followers", "mps"):
        for kind in releases[name].objects.keys() - {"PodMonitor"}:
            assert schemas.validate(releases[name].objects[kind], version, strict=True) == version


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("ids", {}, "insecure=true"),
        ("ids", {"tls": GUARDED["tls"]}, "tokens.secretName"),
        ("ids", {"tokens": GUARDED["tokens"]}, "tls.secretName"),
        ("ids", {"insecure": True, "tls": {"clientCaSecretName": "a"}}, "needs tls.secretName"),
        ("ids", {"insecure": "false"}, "insecure"),
        ("ids", GUARDED | {"image": {}}, "image.repository"),
        ("ids", GUARDED | {"shards": 0}, "shards"),
        ("ids", GUARDED | {"replicas": 3}, "replicas"),
        ("ids", GUARDED | {"followers": {"count": 1}}, "followers.secretName"),
        ("ids", GUARDED | {"gpu": {"mps": {"enabled": True}}}, "gpu.mps.memoryLimit"),
        ("ids", GUARDED | {"gpu": {"mps": MPS | {"memoryLimit": "19Gi"}}}, "memoryLimit"),
        ("ids", GUARDED | {"gpu": {"enabled": False, "mps": MPS}}, "needs gpu.enabled"),
        ("ids", GUARDED | {"runAsUser": 0}, "runAsUser"),
        ("ids.2", GUARDED, "release name"),
        ("i" * 53, GUARDED, "release name"),
    ],
)
def test_values_that_cannot_work_or_are_unguarded_are_refused(name, values, cause):
    assert cause in helm("template", name, values=values, status=1).stderr


def test_a_pod_under_mps_takes_one_share_and_keeps_to_it(bin_dir, root, releases, secrets, made):
    release = releases["mps"]
    assert release.container["resources"]["limits"] == {"nvidia.com/gpu.shared": 1}
    assert release.pod["nodeSelector"] == {"nvidia.com/mps.capable": "true", "pool": "a"}
    tolerated = {each["key"] for each in release.pod["tolerations"]}
    assert tolerated == {"nvidia.com/gpu", "nvidia.com/gpu.shared"}
    assert release.pod["securityContext"]["runAsUser"] == 1_000_650_000
    # Either would take the place of what the device plugin adds.
    assert "CUDA_MPS_PIPE_DIRECTORY" not in release.variables
    assert "/dev/shm" not in [mount["mountPath"] for mount in release.container["volumeMounts"]]

    release.mount_all(root, secrets)
    on_cpu = release.variables | {"HASHERY_DEVICE": "cpu"}
    with DeployedServer(bin_dir, root, on_cpu) as server, connect(server, made) as client:
        assert client.info().memory_limit_bytes == 19 << 30


def test_the_notes_list_each_pods_name_in_order_and_the_names_outlast_readiness(releases):
    release = releases["gpu"]
    service = release.objects["Service"]
    assert (release.set["replicas"], release.set["serviceName"]) == (3, service["metadata"]["name"])
    assert (service["spec"]["clusterIP"], service["spec"]["publishNotReadyAddresses"]) == (
        "None",
        True,
    )
    addresses = re.search(r"HASHERY_SERVER=(.*)", release.notes)[1]
    assert addresses.split(",") == [f"ids-{shard}.{DOMAIN}:7411" for shard in range(3)]
    assert ("WARNING" in release.notes, "WARNING" in releases["insecure"].notes) == (False, True)


def test_a_pod_has_one_gpu_and_one_volume_beside_what_its_values_ask(releases):
    assert releases["gpu"].container["resources"]["limits"] == {"nvidia.com/gpu": 1}
    assert "limits" not in releases["cpu"].container["resources"]
    release = releases["everything"]
    limits = release.container["resources"]["limits"]
    assert limits == {"memory": "64Gi", "nvidia.com/mig-3g.40gb": 1}
    assert [each["key"] for each in release.pod["tolerations"]] == [
        "spot",
        "nvidia.com/mig-3g.40gb",
    ]
    assert PLACEMENT.items() <= release.pod.items()
    (claim,) = (each["spec"] for each in release.set["volumeClaimTemplates"])
    assert (claim["storageClassName"], claim["resources"]["requests"]) == (
        "local",
        {"storage": "1Ti"},
    )


def test_every_selector_finds_the_pods_whatever_labels_are_added(releases):
    specs = {kind: each["spec"] for kind, each in releases["everything"].objects.items()}
    labels = specs["StatefulSet"]["template"]["metadata"]["labels"]
    assert labels.pop("team") == "ads"
    assert specs["StatefulSet"]["selector"]["matchLabels"] == labels
    assert specs["Service"]["selector"] == labels
    assert specs["NetworkPolicy"]["podSelector"]["matchLabels"] == labels
    assert specs["PodMonitor"]["selector"]["matchLabels"] == labels
    assert labels[specs["PodMonitor"]["jobLabel"]] == "hashery"


def test_an_empty_list_of_peers_opens_its_port_to_nobody(releases):
    rules = releases["everything"].objects["NetworkPolicy"]["spec"]["ingress"]
    assert rules == [{"from": [PROMETHEUS], "ports": [{"port": 7412}]}]


@pytest.mark.parametrize("name", ["gpu", "insecure"])
def test_a_gpu_pod_has_sound_settings_and_does_not_start_without_its_gpu(
    bin_dir, root, releases, secrets, name
):
    releases[name].mount_all(root, secrets)
    assert_only_a_gpu_is_missing(bin_dir, root, releases[name].variables)


def test_a_pod_takes_its_arguments_and_follows_the_tokens_secret(
    bin_dir, root, releases, secrets, made
):
    places = releases["cpu"].mount_all(root, secrets)
    with start(bin_dir, root, releases["cpu"]) as server, connect(server, made) as client:
        assert Metrics(server.metrics_address).one("memory_limit_bytes") == 1 << 30
        table = client.create_table("users", key="int64")

        def is_refused():
            try:
                len(table)
            except hashery.UnauthenticatedError:
                return True
            return False

        project_secret(places["people"], {"tokens": "next read *\n"})
        wait_until(is_refused, "the first token to be revoked")
        with connect(server, made, token="next") as reader:
            assert len(reader.table("users")) == 0


def test_a_pod_can_ask_for_client_certificates(bin_dir, root, releases, secrets, made, tmp_path):
    theirs = Certificates(tmp_path)
    releases["mutual"].mount_all(root, secrets | {"authority": {"ca.crt": theirs.ca.read_text()}})
    with start(bin_dir, root, releases["mutual"]) as server:
        with connect(server, made, token="", **theirs.client._asdict()) as client:
            client.create_table("users", key="int64")
        with pytest.raises(hashery.UnavailableError):
            connect(server, made, token="").table("users")


def test_a_recovering_pod_is_alive_but_not_ready(bin_dir, root, releases, secrets, made):
    release = releases["cpu"]
    release.mount_all(root, secrets)
    ports = {each["name"]: each["containerPort"] for each in release.container["ports"]}

    def probe(address):
        for kind in ("startup", "liveness", "readiness"):
            request = release.container[f"{kind}Probe"]["httpGet"]
            assert release.variables["HASHERY_METRICS_LISTEN"].endswith(
                f":{ports[request['port']]}"
            )
            yield get(address, request["path"]).status

    with start(bin_dir, root, release) as server, connect(server, made) as client:
        client.create_table("users", key="int64", durability="snapshot").insert([5, 9])
    assert mode_of(root.path(release.variables["HASHERY_DATA_DIR"])) == 0o700
    snapshot = max(root.path("/data").rglob("*.snapshot"))
    with contextlib.ExitStack() as stack:
        with holding_up_readers(snapshot) as is_awaited:
            server = stack.enter_context(start(bin_dir, root, release, wait=False))
            wait_until(is_awaited, "the server to open the snapshot")
            events = {x["event"]: x["message"] for x in map(json.loads, server.log.splitlines())}
            address = re.search(r"127[\d.:]+", events["metrics"])[0]
            assert list(probe(address)) == [200, 200, 503]
        server.await_ready()
        assert list(probe(address)) == [200, 200, 200]
        with connect(server, made) as client:
            assert len(client.table("users")) == 2


def flags_of_pod(release, number, folder, **variables):
    """Runs the pod's own command, with a hasheryd that prints its arguments."""
    (folder / "hasheryd").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (folder / "hasheryd").chmod(0o755)
    variables |= {"POD_NAME": f"ids-{number}", "PATH": f"{folder}:{os.environ['PATH']}"}
    return run_tool(*release.container["command"], env=release.variables | variables).stdout.split()


def test_each_pod_joins_the_group_that_the_notes_give_for_its_shard(releases, tmp_path):
    release = releases["followers"]
    pods = [f"ids-{number}.{DOMAIN}:7411" for number in range(release.set["replicas"])]
    assert len(pods) == 6
    for number, address in enumerate(pods):
        role, group = "--follow" if number >= 2 else "--peers", ",".join(pods[number % 2 :: 2])
        flags = [f"{role}={group}", f"--advertise={address}"]
        assert flags_of_pod(release, number, tmp_path) == flags
    assert f"HASHERY_SERVER={pods[0]},{pods[1]}\n" in release.notes
    assert f"HASHERY_REPLICAS='{pods[2]},{pods[4]};{pods[3]},{pods[5]}'\n" in release.notes
    own = {"podSelector": release.set["selector"]}
    rules = release.objects["NetworkPolicy"]["spec"]["ingress"]
    assert {"from": [own], "ports": [{"port": 7411}]} in rules
    assert "command" not in releases["gpu"].container


def test_pods_follow_with_their_secret_and_keep_their_flags_through_a_promotion(
    bin_dir, releases, secrets, made, tmp_path
):
    release = releases["followers"]
    follow = {key: (made / key).read_text() for key in ("ca.crt", "token")}
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        addresses = [f"localhost:{each.getsockname()[1]}" for each in (a, b)]
    with contextlib.ExitStack() as stack:
        roots = [stack.enter_context(Root()) for _ in addresses]
        for root in roots:
            release.mount_all(root, secrets | {"follow": follow})

        def start_pod(number):
            flags = flags_of_pod(release, number, tmp_path, POD_GROUPS=",".join(addresses))
            variables = release.variables | {"HASHERY_LISTEN": addresses[number]}
            return stack.enter_context(DeployedServer(bin_dir, roots[number], variables, flags))

        def connect_to(address, **options):
            tls, token = hashery.Tls(ca=made / "ca.crt"), follow["token"]
            return stack.enter_context(hashery.connect(address, tls=tls, token=token, **options))

        first, _ = start_pod(0), start_pod(1)
        second = connect_to(addresses[1])
        wait_until(lambda: second.info().replication.is_standby, "a standby")
        client = connect_to(addresses[0], replicas=addresses[1:])
        table = client.create_table("users", durability="replicated")
        table.insert([5])
        first.stop()
        second.promote()
        start_pod(0)
        assert table.insert([5, 9]).inserted.tolist() == [False, True]
        assert connect_to(addresses[0]).info().replication.is_follower
