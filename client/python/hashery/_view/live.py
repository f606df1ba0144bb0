"""Keeps a Rerun recording equal to a session."""

import atexit
import importlib
import os
import threading
import uuid
import warnings
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import numpy as np

from hashery import _arguments
from hashery._cells import BLOCK_EDGE, CellChanges, cells_of
from hashery._errors import (
    DataLossError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    OutOfRangeError,
    UnavailableError,
    wrong_argument,
)
from hashery._grid import Grid
from hashery._handle import copy_of
from hashery._occupancy import Occupancy
from hashery._tensors.convert import Array
from hashery._view.tiles import Spots, Tiles

# From low to high: dark blue, teal, green and yellow.
_RAMP = np.array([[68, 60, 150], [40, 140, 160], [90, 200, 100], [250, 230, 40]])
_NO_VALUE = (128, 128, 128)
# From this many cells out, Rerun's float32 positions would start to show their steps.
_FAR_CELLS = 2**17


def view(
    session: Grid | Occupancy,
    *,
    save: str | os.PathLike[str] | None = None,
    recording: Any = None,
    color: str | None = None,
    interval: float | timedelta | None = 0.2,
) -> "View":
    """Shows a grid's voxels, or a map's occupied cells, and follows the session's changes.

    It opens Rerun's viewer, or else writes the .rrd file `save`, or logs to your own
    `rerun.RecordingStream`. `color` names a feature to colour by in place of the height.

    It returns once all is drawn. A thread then looks for changes every `interval` seconds, or for
    None, only `View.update` does.
    """
    if not isinstance(session, Grid | Occupancy):
        raise wrong_argument("session", session, "a hashery.Grid or a hashery.Occupancy")
    features = list(session.features) if isinstance(session, Grid) else []
    if color is not None and color not in features:
        raise wrong_argument("color", color, f"None for the height, or a feature: {features}")
    if save is not None and recording is not None:
        raise InvalidArgumentError("view: expected either save or recording")
    if save is not None and not isinstance(save, str | os.PathLike):
        raise wrong_argument("save", save, "a string or a Path")
    seconds = None if interval is None else _arguments.seconds("interval", interval)
    rerun = _rerun()
    is_own = recording is None
    if is_own:
        recording = rerun.RecordingStream("hashery", recording_id=uuid.uuid4())
        recording.spawn() if save is None else recording.save(os.fspath(save))
    return View(session, recording, color, seconds, is_own_recording=is_own)


class View:
    """A live picture of one session, from `hashery.view`. It ends with `close` or with Python.

    Positions are drawn less `offset`, which is zero unless the map is too far out for float32.
    """

    def __init__(
        self,
        session: Grid | Occupancy,
        recording: Any,
        color: str | None,
        interval: float | None,
        *,
        is_own_recording: bool,
    ) -> None:
        # With receipts of its own, since a handle is told of lost writes only once.
        self._session = copy_of(session)
        self._session._seen = session._servers.new_seen()
        self._recording, self._is_own_recording = recording, is_own_recording
        self._color = color
        self.offset = np.zeros(3)
        self._scale: Array | None = None  # The values at the two ends of the colour ramp.
        self._tiles = Tiles()
        self._cell_size = 0.0
        self._state: tuple[int, int] | None = None  # The session's id and version, as drawn.
        self._since: str | None = None
        self._updates = 0
        self._lock, self._is_closed = threading.Lock(), threading.Event()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._follow, args=(interval,), daemon=True)
        recording.log([session.name], _rerun().ViewCoordinates.RIGHT_HAND_Z_UP, static=True)
        self.update()
        if interval is not None:
            self._thread.start()
        atexit.register(self.close)

    def update(self) -> int:
        """Draws what has changed, and returns how many voxels or cells it sent to Rerun."""
        with self._lock:
            if self._is_closed.is_set():
                raise FailedPreconditionError("the view is closed")
            try:
                self._read()
            except (OutOfRangeError, DataLossError):
                # The session was cleared, replaced or rolled back.
                self._state = self._since = None
                self._read()
            return self._draw()

    def wait(self) -> None:
        """Blocks until the view is closed or fails, as when its session is deleted."""
        # In slices, so that Ctrl-C gets through on every system.
        while self._failure is None and not self._is_closed.wait(0.2):
            pass
        if self._failure is not None:
            raise self._failure

    def close(self) -> None:
        """Stops following, and completes the file. A viewer's window stays open."""
        atexit.unregister(self.close)
        with self._lock:
            if self._is_own_recording and not self._is_closed.is_set():
                self._recording.disconnect()
            self._is_closed.set()

    def __enter__(self) -> "View":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        """Draws the last changes too."""
        try:
            if kind is None and self._failure is None and not self._is_closed.is_set():
                self.update()
        finally:
            self.close()

    def __repr__(self) -> str:
        return f"<hashery.View of {self._session.name!r}>"

    def _follow(self, interval: float) -> None:
        while not self._is_closed.wait(interval) and not self._session._servers.is_closed:
            try:
                self.update()
            except (UnavailableError, DeadlineExceededError):
                continue
            except Exception as error:
                if not self._is_closed.is_set() and not self._session._servers.is_closed:
                    self._failure = error
                    warnings.warn(f"{self!r} has stopped: {error}", stacklevel=1)
                return

    def _read(self) -> None:
        session, info = self._session, self._session.describe()
        if self._state == (info.id, info.version):
            return
        assert info.voxel_size is not None
        self._cell_size = min(info.voxel_size)
        pages: Iterable[Any]
        if info.track_changes:
            pages = delta = session.changes(self._since)
        else:
            pages = session.scan() if isinstance(session, Grid) else session.scan(state="occupied")
        if self._since is None or not info.track_changes:
            self._tiles.clear()
        for page in pages:
            self._tiles.replace(*self._contents(page))
        self._since = delta.version if info.track_changes else None
        self._state = info.id, info.version

    def _contents(self, page: Any) -> tuple[Array, Spots, int]:
        """The units that a page replaces, what it has in them, and a unit's edge in cells."""
        if isinstance(self._session, Grid):
            values = page.centroids[:, 2] if self._color is None else page[self._color]
            erased = getattr(page, "erased", page.coords[:0])
            spots = Spots(page.coords, page.centroids, values)
            return np.concatenate([erased, page.coords]), spots, 1
        if isinstance(page, CellChanges):
            cells = cells_of(page.blocks, page.block_log_odds >= 0)
            units, edge = np.concatenate([page.erased_blocks, page.blocks]), BLOCK_EDGE
        else:
            cells, units, edge = page.coords, page.coords, 1
        centers = (cells + 0.5) * self._cell_size
        return units, Spots(cells, centers, centers[:, 2]), edge

    def _draw(self) -> int:
        rerun, tiles = _rerun(), self._tiles.changed()
        if not tiles:
            return 0
        if self._scale is None:
            self._fit(list(tiles.values()))
        if self._is_own_recording:
            self._recording.set_time("update", sequence=self._updates)
        self._updates += 1
        for place, spots in tiles.items():
            path = [self._session.name, "_".join(map(str, place))]
            if len(spots.cells):
                positions = (spots.positions - self.offset).astype(np.float32)
                colors, radius = self._colors(spots.values), self._cell_size / 2
                self._recording.log(path, rerun.Points3D(positions, colors=colors, radii=radius))
            else:
                self._recording.log(path, rerun.Clear(recursive=False))
        if self._is_own_recording:
            self._recording.flush()
        return sum(len(spots.cells) for spots in tiles.values())

    def _fit(self, tiles: list[Spots]) -> None:
        """Settles the colours and the offset once, since a change would redraw everything."""
        values = np.concatenate([spots.values for spots in tiles])
        values = values[np.isfinite(values)]
        self._scale = np.percentile(values, [2, 98]) if len(values) else np.array([0.0, 1.0])
        middle = np.median(np.concatenate([spots.positions for spots in tiles]), axis=0)
        self.offset = np.where(np.abs(middle) > _FAR_CELLS * self._cell_size, middle.round(), 0)

    def _colors(self, values: Array) -> Array:
        assert self._scale is not None
        low, high = self._scale
        stops = np.linspace(low, high if high > low else low + 1, len(_RAMP))
        colors = np.stack([np.interp(values, stops, channel) for channel in _RAMP.T], axis=-1)
        colors[np.isnan(values)] = _NO_VALUE
        return colors.astype(np.uint8)


def _rerun() -> Any:
    try:
        return importlib.import_module("rerun")
    except ModuleNotFoundError:
        advice = "hashery.view needs Rerun: pip install rerun-sdk, which is the extra hashery[view]"
        raise ModuleNotFoundError(advice, name="rerun") from None
