"""The Python client's public names, parameters and defaults only grow."""

import pytest
from frozen import baseline
from frozen_python import broken_promises, python_promises

import hashery

# Each stands in for `Table.erase(keys, *, allow_split=False)`, with a promise that it breaks.
EDITS = {
    "default changed": (lambda self, keys, *, allow_split=True: 0, "(allow_split=False)"),
    "option removed": (lambda self, keys: 0, "(allow_split) goes by name"),
    "argument renamed": (lambda self, ids, *, allow_split=False: 0, "(keys) goes by name"),
    "argument moved": (lambda self, allow_split=False, *, keys: 0, "(keys) is argument 1"),
    "needed option added": (lambda self, keys, *, new, allow_split=False: 0, "() needs keys"),
    "default added": (lambda self, keys=(), *, allow_split=False: 0, None),
    "option added": (lambda self, keys, *, new=1, allow_split=False: 0, None),
}


@pytest.mark.parametrize("module", ["hashery", "hashery.torch"])
def test_the_module_keeps_every_name_parameter_and_default(module):
    promises = python_promises(pytest.importorskip(module, exc_type=ModuleNotFoundError))
    assert sorted(broken_promises(baseline(f"python-{module}"), promises)) == []


@pytest.mark.parametrize(("method", "broken"), EDITS.values(), ids=EDITS)
def test_any_edit_of_a_method_but_an_addition_breaks_a_promise(monkeypatch, method, broken):
    monkeypatch.setattr(hashery.Table, "erase", method)
    lost = broken_promises(baseline("python-hashery"), python_promises(hashery))
    assert f"hashery.Table.erase{broken}" in lost if broken else not lost


def test_removing_a_method_or_a_class_breaks_a_promise(monkeypatch):
    monkeypatch.delattr(hashery.Table, "scan")
    monkeypatch.setattr(hashery, "__all__", [name for name in hashery.__all__ if name != "Box"])
    lost = baseline("python-hashery") - python_promises(hashery)
    assert {"hashery.Table.scan", "hashery.Box"} <= lost
