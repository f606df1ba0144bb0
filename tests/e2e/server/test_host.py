"""A server fits itself to the machine that it finds: its memory limit, its GPU and its driver."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from server_process import PATIENCE_SECONDS, ServerProcess, clean_environment
from simulated_host import host_capped_at, host_with
from wire_grpc import MIB, Connection
from wire_metrics import Metrics

import hashery

ROOT = Path(__file__).resolve().parents[3]
GIB = 2**30
V1, V2 = "sys/fs/cgroup/memory", "sys/fs/cgroup"
NO_LIMIT_IN_V1 = 2**63 - 4096
CGROUPS_OF_ONE_GIB = {
    "v2 in a container": {"proc/self/cgroup": "0::/", f"{V2}/memory.max": GIB},
    "v2 nested": {"proc/self/cgroup": "0::/a.slice/b:c", f"{V2}/a.slice/b:c/memory.max": GIB},
    "v2 under a lower parent": {
        "proc/self/cgroup": "0::/a/b/c",
        f"{V2}/a/memory.max": GIB,
        f"{V2}/a/b/memory.max": 2 * GIB,
        f"{V2}/a/b/c/memory.max": "max",
        f"{V2}/other/memory.max": GIB // 2,
    },
    "v2 throttled": {"proc/self/cgroup": "0::/a", f"{V2}/a/memory.high": GIB},
    "v1 nested": {
        "proc/self/cgroup": "5:cpu:/other\n4:memory:/a/b\n0::/",
        f"{V1}/memory.limit_in_bytes": NO_LIMIT_IN_V1,
        f"{V1}/a/memory.limit_in_bytes": GIB,
        f"{V1}/a/b/memory.limit_in_bytes": NO_LIMIT_IN_V1,
    },
    "v1 in a container": {
        "proc/self/cgroup": "4:memory:/docker/1f",
        f"{V1}/memory.limit_in_bytes": GIB,
    },
    "v1 nested in a container": {
        "proc/self/cgroup": "4:memory:/docker/1f/a",
        f"{V1}/memory.limit_in_bytes": 2 * GIB,
        f"{V1}/a/memory.limit_in_bytes": GIB,
    },
}


def version_1_quota(microseconds):
    return {
        "proc/self/cgroup": "6:cpuset:/other\n5:cpu,cpuacct:/a",
        f"{V2}/cpu/a/cpu.cfs_quota_us": microseconds,
        f"{V2}/cpu/a/cpu.cfs_period_us": 100000,
    }


def info_on(bin_dir, host, *flags):
    with (
        ServerProcess(bin_dir, *flags, env=host) as server,
        Connection(server.address) as connection,
    ):
        return connection.info()


@pytest.mark.parametrize("files", CGROUPS_OF_ONE_GIB.values(), ids=CGROUPS_OF_ONE_GIB)
def test_the_lowest_limit_of_the_servers_cgroups_sets_its_defaults(bin_dir, tmp_path, files):
    info = info_on(bin_dir, host_with(tmp_path, files))
    assert (info.memory_limit_bytes, info.max_message_bytes) == (512 * MIB, 80 * MIB)


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"proc/self/cgroup": "0::/", f"{V2}/cpu.max": "50000 100000"}, 1),
        ({"proc/self/cgroup": "0::/", f"{V2}/cpu.max": "100001 100000"}, 2),
        ({"proc/self/cgroup": "0::/", f"{V2}/cpu.max": "max 100000"}, None),
        ({"proc/self/cgroup": "0::/a/b", f"{V2}/a/cpu.max": "1 1", f"{V2}/a/b/cpu.max": "2 1"}, 1),
        (version_1_quota(100000), 1),
        (version_1_quota(-1), None),
    ],
)
def test_a_quota_of_cpu_time_limits_the_servers_threads(bin_dir, tmp_path, files, quota):
    cores = len(os.sched_getaffinity(0))
    described = info_on(bin_dir, host_with(tmp_path, files)).device_description
    assert described.startswith(f"{min(quota or cores, cores)} CPU thread")


@pytest.mark.parametrize("cap", [GIB // 4, GIB, 3 * GIB, 6 * GIB])
def test_the_defaults_fit_the_cap_together(bin_dir, tmp_path, cap):
    info = info_on(bin_dir, host_capped_at(tmp_path, cap))
    limits = info.limits
    assert info.max_message_bytes <= limits.queued_bytes
    in_bytes = 2 * limits.queued_bytes + limits.buffer_bytes + limits.kept_result_bytes
    by_number = 2**16 * (limits.calls + limits.connections + 2 * (limits.streams + limits.sockets))
    assert cap / 2 < info.memory_limit_bytes + in_bytes + by_number < cap


def test_a_flag_takes_the_place_of_its_default(bin_dir, tmp_path):
    flags = {"calls": 100, "connections": 7, "kept_result_bytes": MIB, "queued_bytes": 2 * GIB}
    words = [f"--max-{name.replace('_', '-')}={value}" for name, value in flags.items()]
    info = info_on(bin_dir, host_capped_at(tmp_path, GIB), *words, "--max-message-size=1GiB")
    assert {name: getattr(info.limits, name) for name in flags} == flags
    assert info.max_message_bytes == GIB


def test_a_crowd_under_a_cap_gets_only_clean_refusals_and_memory_stays_under_it(bin_dir):
    flags = ("--bin-dir", bin_dir, "--cap", "512", "--seconds", "4", "--writers", "8")
    done = subprocess.run(
        [sys.executable, ROOT / "tests" / "memory_cap.py", *flags],
        capture_output=True,
        text=True,
        timeout=5 * PATIENCE_SECONDS,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["answers"]["oversized writes: RESOURCE_EXHAUSTED"] > 0


def pci_device(vendor, kind):
    folder = "sys/bus/pci/devices/0000:01:00.0"
    return {f"{folder}/vendor": vendor, f"{folder}/class": kind}


@pytest.mark.parametrize(
    ("files", "device", "warns"),
    [
        (pci_device("0x10de", "0x030200"), "auto", True),
        ({"dev/nvidiactl": ""}, "auto", True),
        (pci_device("0x10de", "0x030200"), "cpu", False),
        (pci_device("0x8086", "0x030000"), "auto", False),
        (pci_device("0x10de", "0x020000"), "auto", False),
    ],
)
def test_a_gpu_that_is_there_but_unusable_gives_a_warning(bin_dir, tmp_path, files, device, warns):
    host = host_with(tmp_path, files) | {"CUDA_VISIBLE_DEVICES": ""}
    flags = ("--metrics-listen", "127.0.0.1:0", "--log-format", "json")
    with (
        ServerProcess(bin_dir, *flags, device=device, env=host) as server,
        hashery.connect(server.address) as client,
    ):
        info = client.info()
        events = map(json.loads, server.log.splitlines())
        logged = [(x["level"], x["message"]) for x in events if x["event"] == "gpu_unused"]
        assert info.device == "cpu"
        assert logged == ([("warning", info.warning)] if warns else [])
        assert ("--device cpu" in info.warning) if warns else (info.warning is None)
        assert Metrics(server.metrics_address).one("warning") == warns
        command = [bin_dir / "hashery", "info", "--server", server.address]
        shown = subprocess.check_output(command, text=True, env=clean_environment())
        assert ("--device cpu" in shown) == warns


@pytest.mark.parametrize(
    ("release", "driver", "is_used"),
    [("13.0", "570.86.15", False), ("13.0", "580.65.06", True), ("12.8", "570.86.15", True)],
)
def test_the_build_takes_only_a_toolkit_that_the_driver_can_run(tmp_path, release, driver, is_used):
    folder = tmp_path / "bin"
    folder.mkdir()
    for name, output in {"nvcc": f"release {release}, V1", "nvidia-smi": f"{driver}, 9.0"}.items():
        (folder / name).write_text(f"#!/bin/sh\necho '{output}'\n")
        (folder / name).chmod(0o755)
    done = subprocess.run(
        [ROOT / "scripts" / "setup_cuda.sh"],
        env={"PATH": f"{folder}:{os.environ['PATH']}", "CUDA_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.strip() == (str(folder / "nvcc") if is_used else "")
    assert (f"driver {driver} cannot run" in done.stderr) != is_used
