"""One thread serves gRPC's small calls, and nothing depends on its keeping up."""

import time

import grpc
from deployment import Deployment
from file_lease import holding_up_readers
from server_process import PATIENCE_SECONDS, ServerProcess
from waiting import attempts
from wire_grpc import Connection

TOKEN = "a-token-for-this-test"
SERVING = b"\x08\x01"


def test_others_are_answered_while_a_call_holds_up_its_thread(bin_dir, tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_text(f"{TOKEN} admin *\n")
    flags = ("--data-dir", tmp_path / "data", "--tokens", tokens)
    with (
        ServerProcess(bin_dir, *flags, device="cpu") as server,
        Connection(server.address, token=TOKEN) as connection,
        grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        connection.info()
        tokens.write_text(f"{TOKEN} admin *\n# changed, so that a call reads it again\n")
        with holding_up_readers(tokens) as has_reader:
            for _ in attempts("a call that reads the tokens"):
                held = connection.stub("GetServerInfo").future(b"")
                time.sleep(0.2)
                if has_reader():
                    break
            check = channel.unary_unary("/grpc.health.v1.Health/Check")
            assert check(b"", timeout=PATIENCE_SECONDS) == SERVING
            assert has_reader()
        assert held.result(PATIENCE_SECONDS).device == "cpu"


def test_a_burst_of_calls_is_answered_whole(bin_dir):
    with Deployment(bin_dir, "cpu") as deployment, Connection(deployment.address) as connection:
        stub = connection.stub("ListSessions")
        calls = [stub.future(b"") for _ in range(3500)]
        assert {call.code() for call in calls} == {grpc.StatusCode.OK}
