"""The request fuzzer starts from a sample of every call. `make fuzz` checks that they succeed."""

import re
from pathlib import Path

from every_call import kinds_of

from hashery._protocol import METHODS

SAMPLES = Path(__file__).resolve().parents[2] / "fuzz" / "request_samples.cc"
# The fuzzer's routes send these around the samples.
SENT_BY_ROUTES = {"hello", "next_page", "next_piece"}
# These succeed only with a second server, or a socket's secret. The soak makes them.
LEFT_TO_THE_SOAK = {"Follow", "set_standby", "challenge"}


def test_every_call_has_a_sample():
    text = SAMPLES.read_text().split("kOperationsText", 1)[1]
    sampled = {*re.findall(r"^  (\w+)(?: \{|:)", text, re.M), *re.findall(r"Route::k(\w+)", text)}
    calls = {*kinds_of("Operation"), *kinds_of("SameHostRequest")}
    calls |= {name for name, method in METHODS.items() if not (method.operation or method.scan)}
    assert calls - sampled == SENT_BY_ROUTES | LEFT_TO_THE_SOAK
