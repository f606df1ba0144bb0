"""The Compose file, read by docker-compose, with its server and client run outside any engine."""

import stat

import pytest
from cli_process import Cli
from compose_project import ComposeProject, mount_all
from deployed_server import DeployedServer, Root, assert_only_a_gpu_is_missing, mode_of
from installed_tools import needs
from wire_metrics import get

import hashery

pytestmark = needs("docker-compose")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return ComposeProject(tmp_path_factory.mktemp("compose"))


@pytest.fixture(scope="module")
def on_gpu(project):
    return project.read()


@pytest.fixture(scope="module")
def on_cpu(project):
    return project.read("compose.cpu.yaml")


@pytest.fixture
def root(on_cpu):
    with Root() as made:
        mount_all(made, on_cpu, "hashery")
        yield made


@pytest.fixture
def start(bin_dir, root, on_cpu):
    service = on_cpu["services"]["hashery"]
    return lambda: DeployedServer(bin_dir, root, service["environment"], service["command"] or ())


def connect(project, server, **options):
    options = {"token": (project.secrets / "token").read_text(), **options}
    return hashery.connect(
        server.address, tls=hashery.Tls(ca=project.secrets / "ca.crt"), **options
    )


def test_the_server_reserves_one_gpu_and_does_not_start_without_it(bin_dir, root, on_gpu):
    service = on_gpu["services"]["hashery"]
    assert service["deploy"]["resources"]["reservations"]["devices"] == [
        {"driver": "nvidia", "device_ids": ["0"], "capabilities": ["gpu"]}
    ]
    assert_only_a_gpu_is_missing(bin_dir, root, service["environment"])


def test_the_cpu_variant_differs_only_in_its_device(on_gpu, on_cpu):
    expected = {
        key: value for key, value in on_gpu["services"]["hashery"].items() if key != "deploy"
    }
    expected["environment"] = expected["environment"] | {"HASHERY_DEVICE": "cpu"}
    assert on_cpu["services"] == on_gpu["services"] | {"hashery": expected}


def test_under_mps_the_server_waits_for_a_daemon_and_shares_all_it_needs(bin_dir, project, on_gpu):
    model = project.read("compose.mps.yaml")
    daemon, server = model["services"]["mps"], model["services"]["hashery"]
    assert server["depends_on"]["mps"]["condition"] == "service_healthy"
    assert (daemon["ipc"], server["ipc"]) == ("shareable", "service:mps")
    assert int(daemon["shm_size"]) == 16 << 30
    for same in ("image", "user", "deploy", "cap_drop"):
        assert daemon.get(same) == server.get(same)
    folder = daemon["environment"]["CUDA_MPS_PIPE_DIRECTORY"]
    (pipes,) = daemon["volumes"]
    assert (pipes["target"], pipes.get("read_only")) == (folder, None)
    assert "ports" not in daemon

    plain = on_gpu["services"]["hashery"]
    assert server["volumes"] == [*plain["volumes"], pipes]
    assert server["environment"] == plain["environment"] | {"CUDA_MPS_PIPE_DIRECTORY": folder}
    with Root() as root:
        mount_all(root, model, "hashery")
        assert_only_a_gpu_is_missing(bin_dir, root, server["environment"])


def test_only_loopback_is_published_and_never_the_metrics(on_gpu):
    ports = [port for service in on_gpu["services"].values() for port in service.get("ports", [])]
    assert {(port["host_ip"], port["target"]) for port in ports} == {
        ("127.0.0.1", number) for number in (7411, 9090, 3000)
    }


def test_variables_choose_the_gpu_and_the_published_address(project):
    service = project.read(HASHERY_GPU="3", HASHERY_PUBLISH="127.0.0.2:80")["services"]["hashery"]
    assert service["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] == ["3"]
    (port,) = service["ports"]
    assert (port["host_ip"], port["published"], port["target"]) == ("127.0.0.2", "80", 7411)


def test_the_server_needs_a_token_and_keeps_its_data_through_a_kill(project, root, start):
    with start() as server, connect(project, server, transport="grpc") as client:
        assert get(server.metrics_address, "/readyz").status == 200
        client.create_table("users", key="int64").insert([5, 9])
        with pytest.raises(hashery.UnauthenticatedError):
            connect(project, server, token="").table("users")
        server.process.kill()
    assert any(root.path("/data/sessions").iterdir())
    with start() as server, connect(project, server) as client:
        assert client.table("users").find([9]).rows.tolist() == [1]


def test_the_cli_service_reaches_the_same_host_channel_by_its_mounts(bin_dir, root, on_cpu, start):
    service = on_cpu["services"]["cli"]
    mount_all(root, on_cpu, "cli")
    _, *flags = map(root.redirect, service["entrypoint"])
    cli = Cli(bin_dir, root.redirect(service["environment"]["HASHERY_SERVER"]), root.path("/"))
    with start():
        assert cli.json(*flags, "--transport", "same_host", "info")["device"] == "cpu"


def test_the_clients_group_may_use_the_sockets_and_others_may_not(root, on_cpu, start):
    (group,) = on_cpu["services"]["cli"]["group_add"]
    assert f"gid={group},mode=0750" in on_cpu["volumes"]["sockets"]["driver_opts"]["o"]
    with start():
        modes = [mode_of(path) for path in root.path("/run/hashery").iterdir()]
    # Connecting takes the right to write.
    assert [mode & (stat.S_IWGRP | stat.S_IRWXO) for mode in modes] == [stat.S_IWGRP] * 2
