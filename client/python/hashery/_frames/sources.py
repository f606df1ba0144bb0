"""Tells the kinds of frame apart, and gives their columns by name."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from hashery._errors import InvalidArgumentError, wrong_argument
from hashery._frames.columns import is_arrow, is_column, pyarrow

_MOST_NAMES_SHOWN = 20


class Frame(NamedTuple):
    """Each column is as its library holds it."""

    columns: dict[Any, Any]
    # The named levels of a pandas index, which count only where they are wanted by name.
    levels: dict[Any, Any]
    unnamed_index: Any = None
    # As Arrow's data is. The source of any other frame may use its memory again for the next.
    is_immutable: bool = False

    @property
    def fields(self) -> dict[Any, Any]:
        return self.levels | self.columns

    @property
    def possible_keys(self) -> dict[Any, Any]:
        return ({} if self.unnamed_index is None else {"index": self.unnamed_index}) | self.fields


def is_frame(given: object) -> bool:
    if isinstance(given, np.ndarray):
        return given.dtype.names is not None
    return isinstance(given, Mapping) or _is_of_pandas(given) or _is_of_arrow(given)


def holds_frames(given: object) -> bool:
    """Whether it is a frame, a list of frames, or an iterator, which only frames may come from."""
    if isinstance(given, list | tuple):
        return bool(given) and is_frame(given[0])
    return is_frame(given) or isinstance(given, Iterator)


def is_in_memory(given: object) -> bool:
    """Whether it is a whole frame, and not a stream, a query or a sequence of frames."""
    if _is_of_arrow(given):
        return hasattr(type(given), "slice") and hasattr(type(given), "__len__")
    return is_frame(given)


def whole_frame(field: str, given: Any) -> Frame:
    """`given` passes `is_frame`. A stream is read to its end."""
    if _is_of_pandas(given):
        if isinstance(given, sys.modules["pandas"].MultiIndex):
            given = given.to_frame(index=False, allow_duplicates=True)
        names = list(given.index.names)
        levels = {
            x: given.index.get_level_values(at) for at, x in enumerate(names) if x is not None
        }
        unnamed_index = given.index if names == [None] else None
        return Frame(_by_name(field, list(given.items())), levels, unnamed_index)
    if isinstance(given, Mapping):
        return Frame(dict(given), {})
    if isinstance(given, np.ndarray):
        return Frame({name: given[name] for name in given.dtype.names or ()}, {})
    return _of_batch(field, _reader(field, given).read_all())


def frames_in(field: str, given: object) -> Iterator[Frame]:
    """The batches of a frame, or of each in a sequence of frames. Even an empty frame has one."""
    is_sequence = isinstance(given, Iterable) and not is_frame(given)
    for source in given if is_sequence else [given]:  # type: ignore[attr-defined]
        if not is_frame(source):
            expected = "a DataFrame, an Arrow table or stream, a dict of arrays, or several of them"
            raise wrong_argument(field, type(given).__name__, expected)
        if not _is_of_arrow(source):
            yield whole_frame(field, source)
            continue
        reader, batch = _reader(field, source), None
        for batch in reader:
            yield _of_batch(field, batch)
        if batch is None:
            yield _of_batch(field, reader.schema.empty_table())


def listed(names: Iterable[object]) -> str:
    """For an error's message."""
    shown = [repr(name) for name in names]
    more = ["..."] if len(shown) > _MOST_NAMES_SHOWN else []
    return ", ".join(shown[:_MOST_NAMES_SHOWN] + more) or "none"


def _is_of_pandas(given: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(given, (pandas.DataFrame, pandas.MultiIndex))


def _is_of_arrow(given: object) -> bool:
    return is_arrow(given) and not is_column(given) and not _is_of_pandas(given)


def _reader(field: str, given: Any) -> Any:
    arrow = pyarrow()
    # Through a capsule, an error in a reader's Python source would lose its class.
    if isinstance(given, arrow.RecordBatchReader):
        return given
    try:
        if not hasattr(given, "__arrow_c_stream__"):
            given = arrow.record_batch(given)
        return arrow.RecordBatchReader.from_stream(given)
    except arrow.ArrowException as error:
        raise InvalidArgumentError(f"{field}: cannot be read as an Arrow table: {error}") from None


def _of_batch(field: str, batch: Any) -> Frame:
    columns = _by_name(field, list(zip(batch.schema.names, batch.columns, strict=True)))
    # A frame that pandas saved has its index among the columns.
    levels = (batch.schema.pandas_metadata or {}).get("index_columns", [])
    index = {name: columns.pop(name) for name in list(columns) if name in levels}
    unnamed_index = index.pop("__index_level_0__", None) if len(index) == 1 else None
    return Frame(columns, index, unnamed_index, is_immutable=True)


def _by_name(field: str, columns: list[tuple[Any, Any]]) -> dict[Any, Any]:
    if repeated := [
        name for name, count in Counter(name for name, _ in columns).items() if count > 1
    ]:
        raise InvalidArgumentError(f"{field}: got several columns named {listed(repeated)}")
    return dict(columns)
