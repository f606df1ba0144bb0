"""A progress bar for long transfers, which only a terminal gets."""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Callable

_FIRST_DRAW_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
_BAR_WIDTH = 24
_ERASE_TO_END = "\x1b[K"


class Progress:
    """Appears once the work has lasted a second, and wipes its line at the end of a `with` block.

    `total` is asked for when the bar is first drawn. `unit` is "B" for bytes, or a plural noun.
    """

    def __init__(
        self, is_wanted: bool, label: str, unit: str, total: Callable[[], int] | None = None
    ) -> None:
        self._is_shown = is_wanted and sys.stderr is not None and sys.stderr.isatty()
        self._label = "".join(c if c.isprintable() else "?" for c in label)
        self._unit = unit
        self._find_total = total
        self._total: int | None = None
        self._done = 0
        self._start = time.monotonic()
        self._next_draw = self._start + _FIRST_DRAW_SECONDS

    def advance(self, amount: int) -> None:
        self._done += amount
        if self._is_shown and (now := time.monotonic()) >= self._next_draw:
            self._next_draw = now + _REDRAW_SECONDS
            if self._total is None:
                self._total = self._find_total() if self._find_total else 0
            self._draw(self._line(self._total, now - self._start))

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._total is not None:
            self._draw("")

    def _line(self, total: int, seconds: float) -> str:
        rate = f"{self._amount(self._done / max(seconds, 1e-9))}/s"
        if not total:
            return f"{self._label}  {self._amount(self._done)}  {rate}"
        share = min(self._done / total, 1)
        bar = ("#" * int(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
        return f"{self._label}  [{bar}] {share:4.0%} of {self._amount(total)}  {rate}"

    def _amount(self, count: float) -> str:
        power = sum(count >= 1000**k for k in range(1, 5))
        number, prefix = f"{count / 1000**power:.{int(power > 0)}f}", " kMGT"[power].strip()
        return f"{number} {prefix}B" if self._unit == "B" else f"{number}{prefix} {self._unit}"

    def _draw(self, line: str) -> None:
        # A line that wrapped could not be drawn over.
        sys.stderr.write(f"\r{line[: shutil.get_terminal_size().columns - 1]}{_ERASE_TO_END}")
        sys.stderr.flush()
