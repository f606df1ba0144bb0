"""The systemd unit, verified by systemd-analyze, with its server run outside any systemd."""

import collections
import os

from deployed_server import DEPLOY, DeployedServer, Root
from installed_tools import needs, run_tool
from server_process import failed_start
from wire_metrics import get

import hashery

UNIT = (DEPLOY / "systemd/hashery.service").read_text()
MPS_UNIT = (DEPLOY / "systemd/hashery-mps.service").read_text()


def settings(unit=UNIT):
    values = collections.defaultdict(list)
    for line in unit.splitlines():
        name, is_setting, value = line.partition("=")
        if is_setting and not name.startswith("#"):
            values[name].append(value)
    return values


def variables(unit=UNIT):
    return dict(value.split("=", 1) for value in settings(unit)["Environment"])


@needs("systemd-analyze")
def test_systemd_finds_no_fault_in_the_unit_and_little_exposure(bin_dir, tmp_path):
    unit = tmp_path / "hashery.service"
    unit.write_text(UNIT.replace("ExecStart=hasheryd", f'ExecStart="{bin_dir}/hasheryd"'))
    # An unknown setting is only a warning.
    assert run_tool("systemd-analyze", "verify", "--recursive-errors=no", unit).stderr == ""
    run_tool("systemd-analyze", "security", "--offline=true", "--threshold=25", unit)


@needs("systemd-analyze")
def test_systemd_finds_no_fault_in_the_unit_of_mps(tmp_path):
    unit = tmp_path / "hashery-mps.service"
    unit.write_text(MPS_UNIT.replace("ExecStart=nvidia-cuda-mps-control", "ExecStart=/bin/true"))
    assert run_tool("systemd-analyze", "verify", "--recursive-errors=no", unit).stderr == ""


def test_the_sandbox_lets_the_server_reach_mps_which_starts_first_and_is_for_its_group():
    server, daemon = settings(), settings(MPS_UNIT)
    outer, folder = (f"/run/{name}" for name in daemon["RuntimeDirectory"][0].split())
    for unit in (UNIT, MPS_UNIT):
        assert variables(unit)["CUDA_MPS_PIPE_DIRECTORY"] == folder
    assert f"-{outer}" in server["ReadWritePaths"]
    assert not {"PrivateIPC", "PrivateDevices", "PrivateUsers"} & server.keys()
    assert daemon["Before"] == daemon["RequiredBy"] == ["hashery.service"]
    assert (daemon["Group"], daemon["RuntimeDirectoryMode"]) == (server["Group"], ["0770"])


def test_the_units_server_keeps_to_loopback_and_its_state_directory(bin_dir):
    unit = settings()
    addresses = [value for name, value in variables().items() if name.endswith("LISTEN")]
    assert addresses == ["127.0.0.1:7411", "127.0.0.1:7412"]
    _, *args = unit["ExecStart"][0].split()
    with Root() as root:
        state = root.mount(f"/var/lib/{unit['StateDirectory'][0]}")
        own = variables() | {"HASHERY_GROUP": str(os.getegid())}
        with DeployedServer(bin_dir, root, own, args, int(unit["UMask"][0], 8)) as server:
            assert get(server.metrics_address, "/readyz").status == 200
            with hashery.connect(server.address, transport="same_host") as client:
                client.create_table("users", key="int64", durability="snapshot").insert([5])
            assert server.stop() == 0
        assert any(state.rglob("*.snapshot"))


def test_the_units_group_can_reach_the_token_in_spite_of_its_private_tmp():
    unit = settings()
    assert [variables()["HASHERY_GROUP"]] == unit["Group"]
    assert (unit["RuntimeDirectory"], unit["RuntimeDirectoryMode"]) == (["hashery"], ["0750"])


def test_wrong_settings_are_not_tried_again_and_a_missing_gpu_is(bin_dir):
    final = settings()["RestartPreventExitStatus"]
    assert [str(failed_start(bin_dir, "--log-format", "xml").returncode)] == final
    no_gpu = failed_start(bin_dir, device="cuda:0", env={"CUDA_VISIBLE_DEVICES": ""})
    assert str(no_gpu.returncode) not in final
