"""What callers were told across failovers, and what the servers may hold after that."""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

# Every write adds 1 to a key of its own and to this one.
TOTAL_KEY = 0


class Acknowledgement(NamedTuple):
    key: int
    server: int
    term: int
    first_sent_at: float


class Promotion(NamedTuple):
    term: int
    finished_at: float


@dataclass
class Lifetime:
    """A session that is created, renamed and deleted. None stands for no such session."""

    names: tuple
    # How many of those three steps were acknowledged, and how many were sent.
    acknowledged: int = 0
    sent: int = 0

    def possible_names(self):
        return {(None, *self.names, None)[x] for x in range(self.acknowledged, self.sent + 1)}


@dataclass
class Model:
    """Threads only append to it, or change an entry of their own."""

    sent_keys: list = field(default_factory=list)
    acknowledgements: list = field(default_factory=list)
    promotions: list = field(default_factory=list)
    lifetimes: list = field(default_factory=list)

    def check_counts(self, read_counts):
        """`read_counts` gives each key's count in the primary's table, as of one moment."""
        acknowledged = {each.key for each in list(self.acknowledgements)}
        counts = read_counts()
        total = counts.pop(TOTAL_KEY, 0)
        assert not (lost := acknowledged - counts.keys()), f"lost writes: {sorted(lost)}"
        assert not (twice := {x for x in counts if counts[x] != 1}), f"applied twice: {twice}"
        assert not (strange := counts.keys() - set(self.sent_keys)), f"never sent: {strange}"
        assert total == len(counts), f"half a write: a total of {total} for {len(counts)} keys"

    def check_names(self, names):
        """While nobody changes any."""
        for lifetime in self.lifetimes:
            found = [name for name in lifetime.names if name in names] or [None]
            assert found in ([x] for x in lifetime.possible_names()), (lifetime, found)

    def check_one_primary(self):
        acknowledgements = list(self.acknowledgements)
        servers = {}
        for each in acknowledgements:
            assert servers.setdefault(each.term, each.server) == each.server, (
                f"two primaries in term {each.term}"
            )
        for promotion, each in itertools.product(self.promotions, acknowledgements):
            assert each.term >= promotion.term or each.first_sent_at < promotion.finished_at, (
                f"a replaced primary acknowledged {each} after {promotion}"
            )
