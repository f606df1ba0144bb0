"""Copies of sessions in plain Python, with every bit of each key's values."""

import hashery


def records_in(page):
    if isinstance(page, hashery.VoxelBatch):
        keys, arrays = page.coords, [page.counts, page.centroids, page.times]
        arrays += page.features.values()
    elif isinstance(page, hashery.CellBatch | hashery.CellChanges):
        keys, arrays = page.coords, [page.log_odds]
    else:
        keys, arrays = page.keys, page.columns.values()
    return {key.tobytes(): [x[at].tobytes() for x in arrays] for at, key in enumerate(keys)}


def scanned(session, **options):
    return {key: x for page in session.scan(**options) for key, x in records_in(page).items()}


class Copy:
    def __init__(self):
        self.records, self.version = {}, None

    def catch_up(self, session, **options):
        delta = session.changes(since=self.version, **options)
        for page in delta:
            assert page
            for key in page.erased:
                self.records.pop(key.tobytes(), None)
            self.records |= records_in(page)
        self.version = delta.version
        return self.records
