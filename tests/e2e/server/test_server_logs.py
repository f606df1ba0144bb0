"""The server's log, for people and for programs."""

import datetime
import json
import os
import re
import signal

import grpc
import pytest
from certificates import Certificates
from every_call import GRID, TABLE, create_sessions
from server_process import ServerProcess, failed_start
from wire_grpc import Connection, refused

JSON_FLAGS = ("--log-format", "json")
AWKWARD = 'a"b\\c\n{"level":"forged"}\t\x1b[31m%s\N{SNOWMAN}'


def records_in(log):
    records = [json.loads(line) for line in log.removesuffix("\n").split("\n")]
    for record in records:
        assert record.keys() - {"session"} == {"time", "level", "event", "message"}
        assert all(isinstance(value, str) and value for value in record.values())
        assert re.fullmatch(r"[a-z_]+", record["event"])
        written = datetime.datetime.strptime(record["time"], "%Y-%m-%dT%H:%M:%S.%f%z")
        assert abs(written.timestamp() - datetime.datetime.now().timestamp()) < 600
    return records


def test_json_records_name_their_session_and_level(cpu_deployment):
    with Connection(cpu_deployment.address) as connection:
        create_sessions(connection)
    cpu_deployment.stop(signal.SIGKILL)
    cpu_deployment.files_of(GRID, "*.snapshot")[-1].write_bytes(b"\xff" * 100)
    cpu_deployment.start(*JSON_FLAGS)
    with Connection(cpu_deployment.address) as connection:
        problem = connection.run("get_session", name=GRID).problem
    assert cpu_deployment.server.stop() == 0
    records = records_in(cpu_deployment.server.log)
    assert {x["level"] for x in records if x.get("session") == TABLE} == {"info"}
    (damage,) = (x for x in records if problem in x["message"])
    assert (damage["session"], damage["level"]) == (GRID, "error")


@pytest.mark.parametrize("ending", ["", os.fsdecode(b"\xff")], ids=["unicode", "not_utf8"])
def test_a_users_text_stays_text_in_json(bin_dir, tmp_path, ending):
    path = tmp_path / (AWKWARD + ending)
    path.touch()
    records = records_in(failed_start(bin_dir, *JSON_FLAGS, "--data-dir", path).log)
    assert [record["level"] for record in records] == ["info", "error"]
    assert "forged" in records[-1]["message"]


def test_a_users_text_makes_no_line_and_no_escape_in_the_text_log(bin_dir, tmp_path):
    (tmp_path / AWKWARD).touch()
    log = failed_start(bin_dir, "--data-dir", tmp_path / AWKWARD).log
    (line,) = (line for line in log.splitlines() if "forged" in line)
    assert str(tmp_path) in line
    assert "\x1b" not in line


def test_what_grpc_has_to_say_is_json_too(bin_dir, tmp_path):
    certificates = Certificates(tmp_path)
    flags = ["--tls-cert", certificates.server.cert, "--tls-key", certificates.server.key]
    with ServerProcess(bin_dir, *JSON_FLAGS, *flags, "--tls-client-ca", certificates.ca) as server:
        for tls in (None, grpc.ssl_channel_credentials(certificates.ca.read_bytes())):
            with Connection(server.address, tls=tls) as connection, refused("UNAVAILABLE"):
                connection.info()
        second = failed_start(bin_dir, *JSON_FLAGS, listen=[server.address])
        assert server.stop() == 0
        assert records_in(server.log)
    assert server.address in records_in(second.log)[-1]["message"]


def test_an_unknown_log_format_is_refused(bin_dir):
    error = failed_start(bin_dir, "--log-format", "xml")
    assert (error.returncode, "--log-format" in error.log) == (2, True)
