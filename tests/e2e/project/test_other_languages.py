"""The protocol's files generate code for Go and Java with no further flags."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
PROTOS = sorted((ROOT / "proto").rglob("*.proto"))


@pytest.mark.parametrize("path", PROTOS, ids=lambda path: path.name)
def test_every_proto_file_has_the_options_for_go_and_java(path):
    outer_class = path.stem.title().replace("_", "") + "Proto"
    assert [line for line in path.read_text().splitlines() if line.startswith("option ")] == [
        'option go_package = "hashery/v1;hasheryv1";',
        "option java_multiple_files = true;",
        f'option java_outer_classname = "{outer_class}";',
        'option java_package = "hashery.v1";',
    ]
