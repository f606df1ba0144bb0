"""The server as a process: flags, addresses, signals, health and reflection."""

import re
import signal
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import wire
from google.protobuf import descriptor_pb2
from server_process import PATIENCE_SECONDS, ServerProcess, clean_environment, failed_start
from wire import check_health, fields, string_field

import hashery

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
SERVICES = [
    f"hashery.v1.{x}Service" for x in ("Grid", "Pipeline", "Session", "Storage", "Table", "Voxel")
]


@pytest.fixture
def socket_path():
    # pytest's own folders can be longer than a socket's path may be.
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "hashery.sock"


def info_of(address):
    with hashery.connect(address) as client:
        return client.info()


def reflect(address, request):
    with wire.channel(address) as channel:
        path = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
        (reply,) = channel.stream_stream(path)(iter([request]), PATIENCE_SECONDS)
        return reply


def test_info_names_the_device_and_the_clients_version(server):
    info = info_of(server.address)
    assert (info.device, info.version) == (server.device, hashery.__version__)
    assert info.device_description


def test_the_health_check_says_serving(server):
    serving = 1
    assert check_health(server.address, "") == [serving]


def test_the_health_check_does_not_know_other_services(cpu_server):
    with pytest.raises(grpc.RpcError) as raised:
        check_health(cpu_server.address, "other.Service")
    assert raised.value.code() == grpc.StatusCode.NOT_FOUND


def test_a_health_watch_sees_the_server_stop_and_then_ends(bin_dir):
    with ServerProcess(bin_dir) as server, wire.channel(server.address) as connection:
        watch = connection.unary_stream("/grpc.health.v1.Health/Watch")
        known, unknown, dropped = (
            watch(wire.string_field(1, service), 60)
            for service in ("hashery.v1.GridService", "other", "")
        )
        serving, not_serving, service_unknown = [1], [2], [3]
        assert wire.fields(next(known), 1) == wire.fields(next(dropped), 1) == serving
        assert wire.fields(next(unknown), 1) == service_unknown
        dropped.cancel()
        assert server.stop() == 0
        assert wire.fields(next(known), 1) == not_serving
        with pytest.raises(grpc.RpcError, match="shutting down"):
            next(known)


def test_reflection_lists_every_service(cpu_server):
    (listing,) = fields(reflect(cpu_server.address, string_field(7, "*")), 6)
    names = {fields(service, 1)[0].decode() for service in fields(listing, 1)}
    assert names >= {*SERVICES, "grpc.health.v1.Health"}


@pytest.mark.parametrize("service", [*SERVICES, "grpc.health.v1.Health"])
def test_reflection_describes_each_service(cpu_server, service):
    (found,) = fields(reflect(cpu_server.address, string_field(4, service)), 4)
    file = descriptor_pb2.FileDescriptorProto.FromString(fields(found, 1)[0])
    assert service in [f"{file.package}.{each.name}" for each in file.service]


def test_each_address_is_announced_in_order_and_reaches_the_same_sessions(bin_dir, socket_path):
    with ServerProcess(bin_dir, listen=[f"unix:{socket_path}", "127.0.0.1:0"]) as server:
        assert server.addresses[0] == f"unix:{socket_path}"
        assert re.fullmatch(r"127\.0\.0\.1:[1-9]\d*", server.addresses[1])
        with (
            hashery.connect(server.addresses[0]) as by_socket,
            hashery.connect(server.addresses[1]) as by_port,
        ):
            by_socket.create_table("shared").insert([4, 2])
            assert by_port.table("shared").find([2]).rows.tolist() == [1]


@pytest.mark.parametrize("file_name", ["with space.sock", "50%41?#.sock"])
def test_a_socket_path_is_taken_literally(bin_dir, socket_path, file_name):
    path = socket_path.with_name(file_name)
    with ServerProcess(bin_dir, listen=[f"unix:{path}"]) as server:
        assert path.is_socket()
        assert info_of(server.address).device == "cpu"


def test_the_socket_of_a_killed_server_can_be_used_again(bin_dir, socket_path):
    with ServerProcess(bin_dir, listen=[f"unix:{socket_path}"]) as killed:
        killed.process.kill()
    with ServerProcess(bin_dir, listen=[f"unix:{socket_path}"]) as server:
        assert info_of(server.address).sessions == 0


@pytest.mark.parametrize("kind", ["port", "socket"])
def test_an_address_that_another_server_has_is_refused(bin_dir, socket_path, kind):
    address = "127.0.0.1:0" if kind == "port" else f"unix:{socket_path}"
    with ServerProcess(bin_dir, listen=[address]) as first:
        error = failed_start(bin_dir, listen=[first.address])
        assert error.returncode == 1
        assert first.address.removeprefix("unix:") in error.log
        assert info_of(first.address).device == "cpu"


def test_a_port_that_another_program_has_is_refused(bin_dir):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        error = failed_start(bin_dir, listen=[address])
    assert error.returncode == 1
    assert address in error.log


def test_a_file_in_the_sockets_place_is_left_alone(bin_dir, socket_path):
    socket_path.write_text("precious")
    assert failed_start(bin_dir, listen=[f"unix:{socket_path}"]).returncode == 1
    assert socket_path.read_text() == "precious"


def test_an_address_beyond_loopback_needs_the_insecure_flag(bin_dir):
    error = failed_start(bin_dir, listen=["0.0.0.0:0"])
    assert error.returncode == 2
    assert "--insecure" in error.log


def test_auto_takes_the_cpu_without_a_gpu_and_says_why(bin_dir):
    with ServerProcess(bin_dir, device=None, env=NO_GPU) as server:
        assert info_of(server.address).device == "cpu"
        assert re.search(r"device cpu: \S", server.log)


def test_auto_takes_the_gpu_if_there_is_one(bin_dir, cuda_server):
    with ServerProcess(bin_dir, device="auto") as server:
        assert info_of(server.address).device == cuda_server.device
        assert "device cuda:0" in server.log


def test_asking_for_a_gpu_without_one_fails_clearly(bin_dir):
    error = failed_start(bin_dir, device="cuda:0", env=NO_GPU)
    assert error.returncode == 1
    assert "cuda:0" in error.log


def test_the_environment_sets_what_flags_do_not(bin_dir, socket_path):
    env = {
        "HASHERY_LISTEN": f"unix:{socket_path}",
        "HASHERY_MEMORY_LIMIT": "1GiB",
        "HASHERY_MAX_MESSAGE_SIZE": "2MiB",
    }
    with ServerProcess(bin_dir, "--memory-limit", "96MiB", listen=(), env=env) as server:
        assert server.address == f"unix:{socket_path}"
        info = info_of(server.address)
        assert (info.memory_limit_bytes, info.max_message_bytes) == (96 * 2**20, 2 * 2**20)


def test_the_environment_chooses_the_device(bin_dir):
    error = failed_start(bin_dir, device=None, env=NO_GPU | {"HASHERY_DEVICE": "cuda:0"})
    assert "cuda:0" in error.log


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--device", "gpu"),
        ("--device", "cuda:-1"),
        ("--listen", "127.0.0.1"),
        ("--listen", "127.0.0.1:70000"),
        ("--memory-limit", "lots"),
        ("--max-message-size", "3GiB"),
        ("--session-memory-limit", "lots"),
        ("--max-queued-bytes", "lots"),
        ("--max-buffer-bytes", "-1"),
        ("--max-sessions", "-1"),
        ("--max-streams", "many"),
        ("--max-sockets", "1.5"),
        ("--max-buffers", "-1"),
        ("--no-such-flag", "1"),
    ],
)
def test_wrong_usage_ends_with_status_2_and_names_the_flag(bin_dir, flag, value):
    error = failed_start(bin_dir, flag, value, device=None)
    assert error.returncode == 2
    assert flag.removeprefix("--") in error.log


def test_help_lists_every_flag(bin_dir):
    text = subprocess.check_output(
        [bin_dir / "hasheryd", "--help"], text=True, env=clean_environment(), timeout=60
    )
    limits = ("message-size", "queued-bytes", "sessions", "streams", "sockets", "buffers")
    for flag in (
        *("listen", "device", "data-dir", "insecure", "same-host-socket"),
        *("memory-limit", "session-memory-limit", "max-buffer-bytes"),
        *(f"max-{limit}" for limit in limits),
    ):
        assert f"--{flag}" in text


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda stop: stop.name)
def test_a_signal_stops_a_server_with_an_idle_client(bin_dir, stop):
    with ServerProcess(bin_dir) as server, hashery.connect(server.address) as client:
        client.create_table("kept").insert([1])
        server.process.send_signal(stop)
        assert server.process.wait(PATIENCE_SECONDS) == 0


def test_callers_of_a_stopping_server_get_an_answer_or_unavailable(bin_dir, server, socket_path):
    callers = 8
    all_busy = threading.Barrier(callers + 1)

    def insert_until_refused(table):
        table.insert([0])
        all_busy.wait(PATIENCE_SECONDS)
        try:
            while True:
                assert table.insert(np.arange(1000)).rows[-1] == 999
        except hashery.Error as error:
            return error.code

    with (
        ServerProcess(bin_dir, listen=[f"unix:{socket_path}"], device=server.device) as stopping,
        hashery.connect(stopping.address, timeout=PATIENCE_SECONDS, retry_time=0) as client,
        ThreadPoolExecutor(callers) as pool,
    ):
        codes = pool.map(insert_until_refused, [client.create_table("busy")] * callers)
        try:
            all_busy.wait(PATIENCE_SECONDS)
            assert stopping.stop() == 0
        finally:
            stopping.process.kill()
        assert set(codes) == {"UNAVAILABLE"}
