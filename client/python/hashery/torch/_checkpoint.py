"""A table in a `state_dict`, whose entries are all tensors on the CPU.

    definition      uint8: the TableSpec, with the defaults, the state columns and the steps
    layout          int64[2]: the number of shards, and `end_row`
    rows, keys      a row for each key
    columns.NAME    likewise, for each column and each column of optimizer state

Under `tables_in` there is only `backup`, int64[2]: the number in the files' names, and the shards.
A load fills a table of another name, and renames it over the module's.
"""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from google.protobuf.message import DecodeError
from torch.utils.weak import WeakIdKeyDictionary

from hashery._client import Client
from hashery._definitions import create_request
from hashery._errors import AbortedError, Error, InvalidArgumentError, wrong_argument
from hashery._protocol import Message, message_class
from hashery._table import Table
from hashery._tensors.tensor import ROW, TensorType, read_type, stored_type
from hashery.torch._weight import place_of

_PAGE_BYTES = 2**26
_LONGEST_NAME = 128

_FOLDER: ContextVar[Path | None] = ContextVar("folder", default=None)
# The table that each saved tensor came from, so that modules which share one save it once.
_ORIGINS = WeakIdKeyDictionary()


@contextmanager
def tables_in(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Within it, `state_dict` and `load_state_dict` keep tables in files of this folder.

    The files are backups, which stream from and to the server, so tables may be of any size.
    """
    if not isinstance(folder, str | os.PathLike):
        raise wrong_argument("folder", folder, "a string or a Path")
    earlier = _FOLDER.set(Path(folder))
    try:
        yield
    finally:
        _FOLDER.reset(earlier)


def save(table: Table, destination: dict[str, Any], prefix: str) -> None:
    place = place_of(table)
    origins = ((_ORIGINS.get(x), x) for x in destination.values() if isinstance(x, torch.Tensor))
    entries = {origin[1]: x for origin, x in origins if origin and origin[0] == place}
    if not entries:
        folder = _FOLDER.get()
        with torch.device("cpu"):
            entries = _read(table) if folder is None else _back_up(table, folder)
    for name, tensor in entries.items():
        destination[prefix + name] = tensor
        _ORIGINS[tensor] = place, name


def load(table: Table, saved: Mapping[str, torch.Tensor]) -> None:
    if "backup" in saved:
        _restore(table, *_entry(saved, "backup").tolist())
        return
    try:
        data = _entry(saved, "definition").cpu().numpy().tobytes()
        source = message_class("TableSpec").FromString(data)
    except DecodeError:
        raise InvalidArgumentError("the checkpoint's definition is damaged") from None
    spec = table._definition()
    _require_same_shapes(source, spec)
    _take_columns(source, spec)
    columns = {column.name: _entry(saved, f"columns.{column.name}") for column in spec.columns}
    shards, end_row = _entry(saved, "layout").tolist()
    # A row's number says which shard has it, so other shards must number the rows anew.
    rows = _entry(saved, "rows") if shards == len(Client(table._servers).shards) else None
    _replace(table, spec, _entry(saved, "keys"), columns, rows, end_row)


def load_vectors(table: Table, column: str, vectors: torch.Tensor, zero_row: int | None) -> None:
    """From a `torch.nn.Embedding`: row i becomes the vector of id i."""
    (width,) = table.columns[column].shape
    if not isinstance(vectors, torch.Tensor) or vectors.shape[1:] != (width,):
        shown = list(vectors.shape) if isinstance(vectors, torch.Tensor) else vectors
        raise wrong_argument("weight", shown, f"a tensor of shape [n, {width}]")
    if stored_type(table.key).shape or len(table.columns) > 1:
        raise InvalidArgumentError(
            "weight: a load replaces the whole table, which must have integer keys and one column; "
            'for others call table.insert(ids, {column: vectors}, on_conflict="replace")'
        )
    if zero_row is not None and 0 <= zero_row < len(vectors) and vectors[zero_row].any():
        raise InvalidArgumentError(
            f"weight: row {zero_row} is not zero, but padding_idx gives zeros; zero that row, or "
            "leave padding_idx out"
        )
    spec = table._definition()
    (kept,) = (each for each in spec.columns if not each.is_state)
    kept.ClearField("steps")
    del spec.columns[:]
    spec.columns.append(kept)
    _replace(table, spec, torch.arange(len(vectors), device="cpu"), {column: vectors.detach()})


def _read(table: Table) -> dict[str, torch.Tensor]:
    spec, before = table._definition(), table.describe()
    types = {"rows": ROW, "keys": stored_type(table.key)}
    types |= {f"columns.{column.name}": read_type(column.type) for column in spec.columns}
    entries = {name: _empty(before.size, kind) for name, kind in types.items()}
    count = 0
    for page in table.scan(columns=[column.name for column in spec.columns]):
        end = count + len(page)
        arrays = [page.rows, page.keys, *(page[column.name] for column in spec.columns)]
        for name, array in zip(types, arrays, strict=True):
            # Other processes may insert meanwhile.
            if end > len(entries[name]):
                entries[name].resize_(end + end // 8, *types[name].shape)
            entries[name][count:end] = torch.from_numpy(array)
        count = end
    after = table.describe()
    if after.id != before.id:
        raise AbortedError(f"table {table.name!r} was replaced while it was read; save it again")
    for name, tensor in entries.items():
        # Otherwise the spare memory would be saved too.
        entries[name] = tensor if len(tensor) == count else tensor[:count].clone()
    return {
        "definition": torch.tensor(list(spec.SerializeToString()), dtype=torch.uint8),
        "layout": torch.tensor([len(after.shards) or 1, after.end_row]),
        **entries,
    }


def _empty(count: int, kind: TensorType) -> torch.Tensor:
    return torch.empty(count, *kind.shape, dtype=getattr(torch, kind.dtype))


def _entry(saved: Mapping[str, torch.Tensor], name: str) -> torch.Tensor:
    if not isinstance(saved.get(name), torch.Tensor):
        raise InvalidArgumentError(f'the checkpoint lacks the table\'s tensor "{name}"')
    return saved[name]


def _require_same_shapes(source: Message, target: Message) -> None:
    def text(spec: Message) -> str:
        key = "string" if spec.string_keys else read_type(spec.key)
        shapes = [
            f"{x.name}{list(read_type(x.type).shape)}" for x in spec.columns if not x.is_state
        ]
        return f"key {key} and columns {', '.join(sorted(shapes))}"

    if text(source) != text(target):
        raise InvalidArgumentError(f"the checkpoint has {text(source)}, not {text(target)}")


def _take_columns(source: Message, target: Message) -> None:
    """Ids that come later must start as they would have, so the defaults are the source's too.

    Where the columns live is the target's choice. State that it lacks follows its vectors.
    """
    own = {column.name: column for column in target.columns if not column.is_state}
    places = {column.name: column.on_host for column in target.columns}
    del target.columns[:]
    target.columns.extend(source.columns)
    for column in target.columns:
        column.on_host = places.get(column.name, places.get(column.name.rpartition(".")[0], False))
        if column.name in own and column.type != own[column.name].type:
            column.type.CopyFrom(own[column.name].type)
            if column.default_value.HasField("constant"):
                column.default_value.CopyFrom(own[column.name].default_value)


def _replace(
    table: Table,
    spec: Message,
    keys: torch.Tensor,
    columns: Mapping[str, torch.Tensor],
    rows: torch.Tensor | None = None,
    end_row: int = 0,
) -> None:
    lists = [keys, *columns.values(), *([] if rows is None else [rows])]
    if any(len(each) != len(keys) for each in lists):
        raise InvalidArgumentError("the checkpoint's keys, rows and columns differ in length")
    dtypes = {column.name: getattr(torch, read_type(column.type).dtype) for column in spec.columns}
    page_rows = max(1, _PAGE_BYTES * len(keys) // max(1, sum(each.nbytes for each in lists)))
    at_once = "admit" if spec.admit_after > 1 else "insert"
    with _replacing(table) as (client, name):
        request = create_request("table", name, False, spec)
        with Table(client._servers, *client._create("table", request))._as_one_write() as new:
            for start in range(0, len(keys), page_rows):
                page = slice(start, start + page_rows)
                values = {column: x[page].to(dtypes[column]) for column, x in columns.items()}
                if rows is None:
                    new.insert(keys[page], values, on_missing=at_once, allow_split=True)
                else:
                    new.import_rows(rows[page], keys[page], values, allow_split=True)
            if rows is not None:
                new.import_rows(rows[:0], keys[:0], end_row=end_row)
            if (size := len(new)) != len(keys):
                raise InvalidArgumentError(
                    f"the table kept {size} of the checkpoint's {len(keys)} keys; raise max_rows"
                )


@contextmanager
def _replacing(table: Table) -> Iterator[tuple[Client, str]]:
    """A free name. The table that is made under it then takes the place of `table`, in one step."""
    client, ending = Client(table._servers), f".loading-{secrets.token_hex(4)}"
    # It starts with the table's name, since a token's rights go by that.
    name = table.name[: _LONGEST_NAME - len(ending)] + ending
    try:
        yield client, name
        client.rename(name, table.name, replace=True)
    except BaseException:
        with suppress(Error):
            client.delete(name)
        raise
    table._learn_columns()


def _backup_path(folder: Path, number: int, shard: int) -> Path:
    return folder / f"table-{number:016x}-{shard}.backup"


def _back_up(table: Table, folder: Path) -> dict[str, torch.Tensor]:
    """Each save has files of its own, so a crash during one leaves the last checkpoint whole."""
    folder.mkdir(parents=True, exist_ok=True)
    number, shards = secrets.randbits(63), Client(table._servers).shards
    # The handle raises if writes that it saw were lost, which the shards' own clients cannot know.
    table.describe()
    for shard, client in enumerate(shards):
        client.backup(table.name, _backup_path(folder, number, shard))
    return {"backup": torch.tensor([number, len(shards)])}


def _restore(table: Table, number: int, shards: int) -> None:
    if (folder := _FOLDER.get()) is None:
        raise InvalidArgumentError(
            "the checkpoint keeps this table in files; load it under "
            "`with hashery.torch.tables_in(folder):`"
        )
    with _replacing(table) as (client, name):
        if shards != len(client.shards):
            raise InvalidArgumentError(
                f"the checkpoint's files are of {shards} servers, not {len(client.shards)}; load "
                "it on as many, and move the table by export and import"
            )
        for shard, each in enumerate(client.shards):
            each.restore(name, _backup_path(folder, number, shard))
        new = client.table(name)
        if (new.key, new.columns) != (table.key, table._learn_columns()):
            raise InvalidArgumentError(f"the checkpoint has {new!r}, which is unlike {table!r}")
