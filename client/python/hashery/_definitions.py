"""From the options of `create_table` and its likes to their requests."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from hashery import _arguments
from hashery._calls.request import Request
from hashery._calls.session_requests import named
from hashery._defaults import Default, write_default
from hashery._errors import InvalidArgumentError, wrong_argument
from hashery._features import write_features
from hashery._info import SessionInfo, read_session
from hashery._protocol import DURABILITIES, EVICTION_ORDERS, FULL_RULES, INDEX_KINDS, Message
from hashery._tensors.tensor import (
    STRING,
    TypeLike,
    column_field,
    read_type,
    stored_type,
    write_type,
)

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class _Usual:
    value: object

    def __repr__(self) -> str:
        return repr(self.value)


def usual(value: _Value) -> _Value:
    """An option's default. Unlike the same value typed, it yields to `like` and to `exist_ok`."""
    return cast(_Value, _Usual(value))


def create_request(
    kind: str, name: str, exist_ok: bool, model: Message | None, **options: Any
) -> Request[SessionInfo]:
    """`model` is the spec of a session that gives the options which were not typed."""
    request = named("CreateSession", name, read_session)
    request.message.exist_ok = _arguments.flag("exist_ok", exist_ok)
    spec = getattr(request.message, kind)
    required = set()
    if model is not None:
        spec.CopyFrom(model)
        required = {_OPTIONS[option][0] for option in options}
    for option, given in options.items():
        field, write = _OPTIONS[option]
        if not isinstance(given, _Usual):
            write(spec, given)
            required.add(field)
        elif model is None:
            write(spec, given.value)
    if model is not None and kind == "table":
        _drop_options_of_what_is_off(spec, options)
    if request.message.exist_ok:
        request.message.required_options.extend(sorted(required - {""}))
    return request


def _drop_options_of_what_is_off(spec: Message, options: Mapping[str, Any]) -> None:
    """A table that turns its model's eviction or admission off does not inherit their options."""
    is_off = {
        "evict_by": spec.when_full != FULL_RULES["evict"],
        "max_candidates": spec.admit_after == 1,
    }
    for option, off in is_off.items():
        if off and isinstance(options.get(option), _Usual):
            spec.ClearField(option)


def without_training(spec: Message | None) -> Message | None:
    """Takes the optimizers' state and their counts of steps out of a table's spec."""
    if spec is not None:
        for index in reversed(range(len(spec.columns))):
            spec.columns[index].steps = 0
            if spec.columns[index].is_state:
                del spec.columns[index]
    return spec


def _write_columns(spec: Message, columns: Mapping[str, TypeLike] | None) -> None:
    """A column that the model has too, with the same type, keeps its default and its place."""
    known = {column.name: column for column in spec.columns}
    del spec.columns[:]
    for name, kind in _arguments.by_name("columns", columns).items():
        column = spec.columns.add(name=name)
        write_type(column.type, column_field(name), kind)
        if name in known and known[name].type.dtype == column.type.dtype:
            column.MergeFrom(type(column)(default_value=known[name].default_value))
            column.on_host = known[name].on_host


def _write_defaults(spec: Message, defaults: Mapping[str, Default] | None) -> None:
    columns = {column.name: column for column in spec.columns}
    for name, default in _arguments.by_name("defaults", defaults).items():
        if name not in columns:
            raise wrong_argument("defaults", name, f"a name in columns: {list(columns)}")
        field, dtype = f"{column_field(name)}: default", read_type(columns[name].type).dtype
        columns[name].ClearField("default_value")
        write_default(columns[name].default_value, field, default, dtype)


def _write_host_columns(spec: Message, names: str | Iterable[str] | None) -> None:
    wanted = [] if names is None else _arguments.names("host_columns", names)
    known = [column.name for column in spec.columns]
    for name in wanted:
        if name not in known:
            raise wrong_argument("host_columns", name, f"a name in columns: {known}")
    for column in spec.columns:
        column.on_host = column.name in wanted


def _write_key(spec: Message, key: TypeLike) -> None:
    spec.ClearField("key")
    spec.string_keys = key is str or (isinstance(key, str | tuple) and key in ("string", STRING))
    write_type(spec.key, "key", stored_type(STRING) if spec.string_keys else key)


def _write_voxel_size(spec: Message, voxel_size: object) -> None:
    is_grid = spec.DESCRIPTOR.name == "GridSpec"
    if voxel_size is None:
        call = "create_grid" if is_grid else "create_occupancy"
        raise InvalidArgumentError(f"{call}: expected a voxel_size, or like=")
    if is_grid:
        spec.voxel_size[:] = _arguments.per_axis("voxel_size", voxel_size, 3)
    else:
        spec.voxel_size = _arguments.real("voxel_size", voxel_size)


def _write_clamp(spec: Message, clamp: object) -> None:
    spec.clamp[:] = _arguments.per_axis("clamp", clamp, 1)


def _write_origin(spec: Message, origin: object) -> None:
    spec.origin[:] = _arguments.per_axis("origin", origin, 3)


def _write_covariance(spec: Message, covariance: object) -> None:
    spec.covariance = _arguments.flag("covariance", covariance)


def _write_capacity(spec: Message, capacity: int | None) -> None:
    spec.capacity = 0 if capacity is None else _arguments.integer("capacity", capacity)


_Write = Callable[[Message, Any], None]


def _plain(field: str, convert: Callable[[Any], object]) -> tuple[str, _Write]:
    return field, lambda spec, given: setattr(spec, field, convert(given) or 0)


# For each option: the field in which a session that exists must agree if the option was typed, and
# how to write it. The server always compares the key, the columns' types and a grid's cells.
_OPTIONS: dict[str, tuple[str, _Write]] = {
    "key": ("", _write_key),
    "columns": ("", _write_columns),
    "defaults": ("columns", _write_defaults),
    "host_columns": ("", _write_host_columns),
    "voxel_size": ("", _write_voxel_size),
    "origin": ("", _write_origin),
    "features": ("", write_features),
    "covariance": ("", _write_covariance),
    "hit": ("", lambda spec, x: setattr(spec, "hit", _arguments.real("hit", x))),
    "miss": ("", lambda spec, x: setattr(spec, "miss", _arguments.real("miss", x))),
    "clamp": ("", _write_clamp),
    "capacity": ("", _write_capacity),
    "index": _plain("index", lambda x: _arguments.choice("index", x, INDEX_KINDS)),
    "durability": _plain("durability", lambda x: _arguments.choice("durability", x, DURABILITIES)),
    "when_full": _plain("when_full", lambda x: _arguments.choice("when_full", x, FULL_RULES)),
    "max_rows": _plain("max_rows", lambda x: _arguments.limit("max_rows", x)),
    "evict_by": _plain("evict_by", lambda x: _arguments.choice("evict_by", x, EVICTION_ORDERS)),
    "admit_after": _plain("admit_after", lambda x: _arguments.integer("admit_after", x)),
    "max_candidates": _plain("max_candidates", lambda x: _arguments.limit("max_candidates", x)),
    "max_voxels": _plain("max_voxels", lambda x: _arguments.limit("max_voxels", x)),
    "memory_limit": _plain(
        "memory_limit_bytes", lambda x: _arguments.byte_limit("memory_limit", x)
    ),
    "ttl": _plain("ttl_seconds", lambda x: x is not None and _arguments.seconds("ttl", x)),
    "reuse_rows": _plain("reuse_rows", lambda x: _arguments.flag("reuse_rows", x)),
    "track_changes": _plain("track_changes", lambda x: _arguments.flag("track_changes", x)),
}
