"""A long transfer shows a progress bar on a terminal, and nowhere else."""

import io
import re

import numpy as np
import pytest

import hashery
from hashery import _progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def transfer(address, name, folder, **options):
    with hashery.connect(address, transport="grpc", **options) as client:
        table = client.create_table(name, durability="none")
        table.insert(np.arange(20_000))
        table.find(np.arange(10**6))
        list(table.scan(page_rows=10_000))
        table.backup(folder / "backup")
        client.restore(name, folder / "backup", replace=True)


def test_each_long_transfer_draws_a_bar_and_wipes_it(cpu_server, name, tmp_path, monkeypatch):
    monkeypatch.setattr(_progress, "_FIRST_DRAW_SECONDS", 0)
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setenv("COLUMNS", "200")
    transfer(cpu_server.address, name, tmp_path)
    shown = terminal.getvalue()
    for pattern in (
        r"find  \[#+-+\]  25% of 1\.0M elements",
        r"scan  \[#{12}-{12}\]  50% of 20\.0k rows  \S+ rows/s",
        r"backup  \[[#-]+\] +\d+% of [\d.]+ kB",
        r"restore  \[#+\] 100% of [\d.]+ kB",
    ):
        assert re.search(f"\r{name}: {pattern}", shown), shown
    assert shown.count("\r\x1b[K") == 4


@pytest.mark.parametrize(
    ("stream", "wanted", "delay"),
    [(io.StringIO, True, 0), (Terminal, False, 0), (Terminal, True, 3600)],
    ids=["no terminal", "switched off", "soon over"],
)
def test_otherwise_nothing_is_shown(cpu_server, name, tmp_path, monkeypatch, stream, wanted, delay):
    monkeypatch.setattr(_progress, "_FIRST_DRAW_SECONDS", delay)
    monkeypatch.setattr("sys.stderr", output := stream())
    transfer(cpu_server.address, name, tmp_path, progress=wanted)
    assert output.getvalue() == ""
