"""deploy/make_secrets.sh."""

import os
import re

import pytest
from deployed_server import make_secrets, mode_of
from installed_tools import run_tool


def test_secrets_are_closed_to_other_users_and_open_to_containers(tmp_path):
    folder = tmp_path / "my secrets"
    before = os.umask(0o077)
    try:
        make_secrets(folder, "*.example.com", "192.0.2.1", "2001:db8::1")
    finally:
        os.umask(before)
    assert mode_of(folder) == 0o700
    assert {mode_of(path) for path in folder.rglob("*")} == {0o755, 0o644}
    names = run_tool("openssl", "x509", "-in", folder / "ca.crt", "-noout", "-text").stdout
    assert re.search(r"DNS:\*.example.com, IP Address:192.0.2.1, IP Address:2001:DB8:", names)


def test_secrets_are_never_made_twice(tmp_path):
    folder = tmp_path / "secrets"
    make_secrets(folder)
    token = (folder / "token").read_text()
    assert "exists" in make_secrets(folder, status=1).stderr
    assert (folder / "token").read_text() == token


@pytest.mark.parametrize(("name", "status"), [("a,DNS:b", 2), ("host:7411", 2), ("1.2.3.400", 1)])
def test_a_wrong_name_is_shown_and_leaves_no_secrets(tmp_path, name, status):
    assert name in make_secrets(tmp_path / "secrets", name, status=status).stderr
    assert list(tmp_path.iterdir()) == []
