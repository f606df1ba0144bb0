"""The soak's tokens, and a caller whose token must keep it from doing harm."""

import collections
import time

import pytest

import hashery

ROOT, READER = "root-token", "reader-token"


def token_of(way):
    return f"{way}-token"


def write_tokens(path, ways, revision=0):
    """Each process gets just the rights that it needs. A new `revision` makes servers reload."""
    lines = [f"# Revision {revision}", f"{ROOT} admin *", f"{READER} read model.*"]
    for way in ways:
        rights = (f"admin {way}.*", "admin model.*", "write shared.*", "write contended.*")
        lines += [f"{token_of(way)} {right}" for right in rights]
    draft = path.with_suffix(".new")
    draft.write_text("\n".join(lines) + "\n")
    draft.replace(path)


class Reader:
    """May read the models, and nothing else. Its steps and checks are those of table_users.py."""

    def __init__(self, client, model, other):
        self.name, self.counts = "reader", collections.Counter()
        self._client, self._model, self._other = client, client.table(model), other

    def step(self, _client):
        assert self._model.find([0]).found.all()
        assert all(session.name.startswith("model.") for session in self._client.list())
        for call in (lambda: self._model.erase([0]), lambda: self._client.clear(self._other)):
            with pytest.raises(hashery.PermissionDeniedError):
                call()
            self.counts["calls denied"] += 1
        time.sleep(0.02)

    def check(self):
        """The users of those sessions would see any harm."""
