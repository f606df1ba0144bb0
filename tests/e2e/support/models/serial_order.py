"""Searches for one order of many callers' calls that explains all of their results."""

import zlib
from typing import NamedTuple

import numpy as np

KEYS = 48
# A value is a number times these, which makes a batch large enough for a staging buffer.
LANES = np.arange(1, 257)


class Call(NamedTuple):
    table: int
    action: str
    keys: tuple[int, ...]
    amount: int
    # On the host's monotonic clock.
    start: float = 0
    end: float = 0
    result: tuple = ()


class TableModel(NamedTuple):
    rows: tuple[int, ...] = (-1,) * KEYS
    totals: tuple[int, ...] = (0,) * KEYS
    free_rows: tuple[int, ...] = ()
    end_row: int = 0

    def apply(self, call):
        """The table after the call, and the call's result."""
        rows, totals, free_rows, end_row = *map(list, self[:3]), self.end_row
        flags = []
        for key in call.keys:
            is_present = rows[key] >= 0
            flags.append(not is_present if call.action == "insert" else is_present)
            if call.action == "insert":
                if not is_present:
                    rows[key] = free_rows.pop() if free_rows else end_row
                    end_row = max(end_row, rows[key] + 1)
                totals[key] += call.amount
            elif call.action == "erase" and is_present:
                free_rows.append(rows[key])
                rows[key], totals[key] = -1, 0
        after = TableModel(tuple(rows), tuple(totals), tuple(free_rows), end_row)
        if call.action == "erase":
            return after, summary(flags)
        values = np.outer([totals[key] for key in call.keys], LANES)
        return after, summary(flags, [rows[key] for key in call.keys], values)


def summary(flags, rows=(), values=None):
    return tuple(flags), tuple(rows), 0 if values is None else zlib.crc32(values.tobytes())


def find_serial_order(histories, tables):
    """The caller of each call in turn, or None if there is no such order.

    The order keeps each caller's own, and puts a call after any that ended before it started.
    """
    stack = [((0,) * len(histories), (TableModel(),) * tables, ())]
    tried = set()
    while stack:
        positions, models, order = stack.pop()
        heads = {
            caller: history[position]
            for caller, (history, position) in enumerate(zip(histories, positions, strict=True))
            if position < len(history)
        }
        if not heads:
            return order
        first_end = min(call.end for call in heads.values())
        steps = []
        for caller, call in sorted(heads.items(), key=lambda head: -head[1].end):
            if call.start > first_end:
                continue
            after, result = models[call.table].apply(call)
            if result != call.result:
                continue
            moved = _replaced(positions, caller, positions[caller] + 1)
            step = (moved, _replaced(models, call.table, after), (*order, caller))
            # A find that fits now changes nothing, so no order is lost by taking it at once.
            if call.action == "find":
                steps = [step]
                break
            steps.append(step)
        for step in steps:
            if step[:2] not in tried:
                tried.add(step[:2])
                stack.append(step)
    return None


def _replaced(items, index, item):
    return (*items[:index], item, *items[index + 1 :])
