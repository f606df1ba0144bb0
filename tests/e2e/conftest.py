"""Fixtures for tests against real server processes."""

import itertools
import os
import signal
from contextlib import closing
from pathlib import Path

import grpc_without_fork_handlers  # noqa: F401
import pytest
from certificates import Certificates
from cli_process import Cli
from deployment import Deployment
from relay import Relay
from server_process import PATIENCE_SECONDS, ServerProcess, StartError
from waiting import wait_until
from wire_grpc import Connection
from wire_socket import GPU, HOST, Socket

import hashery

pytest.register_assert_rewrite("cluster", "contents", "crash_writers", "refusals")

# A shell's background job inherits an ignored SIGINT, and some tests send one.
signal.signal(signal.SIGINT, signal.default_int_handler)

_session_numbers = itertools.count()


def pytest_collection_modifyitems(items):
    """Leaves out the pairing of GPU buffers with a server on the CPU, which cannot exist."""

    def is_possible(item):
        chosen = item.callspec.params if hasattr(item, "callspec") else {}
        return chosen.get("server") != "cpu" or "gpu_buffer" not in item.callspec.id

    items[:] = filter(is_possible, items)


def _serve(process):
    with process:
        yield process
        assert process.stop() == 0, process.log


@pytest.fixture(scope="session")
def bin_dir():
    """The folder with hasheryd and hashery."""
    default = Path(__file__).resolve().parents[2] / "build" / "bin"
    folder = Path(os.environ.get("HASHERY_BIN_DIR") or default).resolve()
    if not (folder / "hasheryd").is_file():
        pytest.fail(f"no hasheryd in {folder}: run `make build`, or set HASHERY_BIN_DIR")
    return folder


@pytest.fixture(scope="session")
def samples():
    """The folder with real scans and ids."""
    if not os.environ.get("HASHERY_SAMPLE_DIR"):
        pytest.skip("HASHERY_SAMPLE_DIR is not set")
    return Path(os.environ["HASHERY_SAMPLE_DIR"]).resolve()


@pytest.fixture(scope="session")
def cpu_server(bin_dir):
    """A server on the CPU that all tests share."""
    yield from _serve(ServerProcess(bin_dir, device="cpu"))


@pytest.fixture(scope="session")
def cuda_server(bin_dir):
    """A server on the first GPU that all tests share."""
    try:
        process = ServerProcess(bin_dir, device="cuda:0")
    except StartError as error:
        # Only a clean refusal means that there is no GPU; a crash is a failure.
        if error.returncode != 1 or os.environ.get("HASHERY_REQUIRE_GPU") == "1":
            raise
        pytest.skip(f"no GPU: {error.log.strip()}")
    yield from _serve(process)


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def server(request):
    """Each device's shared server in turn. Its `device` is "cpu" or "cuda:0"."""
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """An authority, with a server's and a client's pair."""
    return Certificates(tmp_path_factory.mktemp("trusted"))


@pytest.fixture(scope="session")
def strangers(tmp_path_factory):
    """Another authority, which the peers of `certificates` distrust."""
    return Certificates(tmp_path_factory.mktemp("foreign"))


@pytest.fixture
def name():
    """A session name that no other test uses."""
    return f"test-{next(_session_numbers)}"


@pytest.fixture
def transport():
    """What `client`, `cpu_client` and `deployment` use. `each_transport` gives a test both."""
    return "auto"


def _client_of(server, transport):
    """For "in_process", that of another server on the same device."""
    if transport == "in_process":
        return hashery.local(in_process=True, device=server.device, timeout=120)
    return hashery.connect(server.address, timeout=120, transport=transport)


@pytest.fixture
def client(server, transport):
    """A client of each device's server in turn."""
    with _client_of(server, transport) as connected:
        yield connected


@pytest.fixture
def deployment(bin_dir, server, transport):
    """A server of the test's own that it may restart, on each device in turn."""
    with Deployment(bin_dir, server.device, transport=transport) as started:
        yield started


@pytest.fixture
def cpu_deployment(bin_dir, transport):
    with Deployment(bin_dir, "cpu", transport=transport) as started:
        yield started


@pytest.fixture
def cpu_client(cpu_server, transport):
    """For behaviour that the device has no part in."""
    with _client_of(cpu_server, transport) as connected:
        yield connected


@pytest.fixture(scope="session")
def cluster(bin_dir, server):
    """Three shards that all tests share, on each device in turn."""
    from cluster import Cluster  # Late, so that the asserts of `contents` are rewritten.

    with Cluster(bin_dir, server.device) as started:
        yield started


@pytest.fixture
def cli(bin_dir, cpu_server, tmp_path):
    """The command line, on the shared CPU server and in a folder of the test's own."""
    return Cli(bin_dir, cpu_server.address, tmp_path)


@pytest.fixture
def offline(bin_dir, tmp_path):
    """The same, with no server."""
    return Cli(bin_dir, f"unix:{tmp_path}/none.sock", tmp_path)


@pytest.fixture(scope="session")
def wire_server(bin_dir, server):
    """A server on each device in turn that only raw callers use, so that its usage is theirs."""
    yield from _serve(ServerProcess(bin_dir, device=server.device))


@pytest.fixture
def connection(wire_server):
    """Raw gRPC. It checks that the server gets back all that the test held."""
    with Connection(wire_server.address) as connected:
        before = connected.held()
        yield connected
        wait_until(lambda: connected.held() == before, "the usage from before the test")


@pytest.fixture
def same_host(connection):
    """A raw socket of the same-host channel, after its hello."""
    with Socket(connection.info().same_host) as connected:
        yield connected


@pytest.fixture
def relay(cpu_server):
    with closing(Relay(cpu_server.address)) as started:
        yield started


@pytest.fixture
def relayed(relay):
    with hashery.connect(relay.address, timeout=PATIENCE_SECONDS, transport="grpc") as client:
        yield client


@pytest.fixture(params=["host_buffer", "gpu_buffer"])
def buffer_kind(request):
    return GPU if request.param == "gpu_buffer" else HOST


@pytest.fixture(params=["cpu", "cuda:0"], ids=["cpu_tensors", "cuda_tensors"])
def torch_device(request):
    """Each device that PyTorch can put tensors on, in turn."""
    torch = pytest.importorskip("torch")
    if request.param != "cpu" and not torch.cuda.is_available():
        if os.environ.get("HASHERY_REQUIRE_GPU") == "1":
            pytest.fail(f"HASHERY_REQUIRE_GPU is set, and PyTorch {torch.__version__} sees no GPU")
        pytest.skip("PyTorch sees no GPU")
    return torch.device(request.param)
