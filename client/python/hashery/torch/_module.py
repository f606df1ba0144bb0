"""What `Embedding` and `EmbeddingBag` have in common."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
import warnings
import zlib
from collections.abc import Callable
from typing import Any

import torch

from hashery import _arguments
from hashery._client import Client
from hashery._defaults import Default, Normal, Uniform
from hashery._definitions import usual
from hashery._errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    wrong_argument,
)
from hashery._table import Table
from hashery._tensors.tensor import stored_type
from hashery.torch import _checkpoint, _ranks
from hashery.torch._eager import call_eagerly
from hashery.torch._lookup import Lookup
from hashery.torch._weight import TableWeight

_FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = frozenset(
    getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
)
# The options of PyTorch's embeddings that a table lacks, and what to write instead.
_TORCH_OPTIONS = {
    "sparse": "leave it out, since a table's gradient is always sparse",
    "device": "leave it out, since results come on the ids' device",
    "max_norm": "apply torch.renorm to the results",
    "norm_type": "apply torch.renorm to the results",
    "scale_grad_by_freq": "weight the loss, or use Adagrad",
}


class TableModule(torch.nn.Module):
    """A module whose vectors are a column of a table, with one parameter that stands for them."""

    # Whether it sums bags of vectors.
    _POOLS = False
    # For `_fused.RateCheck`: how often `lr` was assigned, by now and by earlier moments.
    _assignments = _assignments_at_update = _assignments_at_lookup = 0
    padding_idx: int | None = None
    mode, include_last_offset = "sum", False
    _parameters: dict[str, Any]

    def __init__(
        self, table: object, column: str, lr: float | None, padding_idx: int | None
    ) -> None:
        super().__init__()
        if not isinstance(table, Table):
            maker = f"{type(self).__name__}.create(client, name, embedding_dim)"
            raise wrong_argument("table", table, f"a hashery.Table; {maker} makes one")
        kind = table._columns_with([_arguments.text("column", column)]).get(column)
        if kind is None or kind.dtype not in _FLOATS or len(kind.shape) != 1:
            columns = ", ".join(f"{name} {kind}" for name, kind in table.columns.items())
            expected = f"a column of float vectors; the table has {columns or 'no columns'}"
            raise wrong_argument("column", column, expected)
        self._lr, self.padding_idx = self._checked(kind.dtype, lr, padding_idx)
        if padding_idx is not None:
            if (key := stored_type(table.key)).shape:
                raise wrong_argument("padding_idx", padding_idx, f"None for keys of {table.key}")
            _arguments.integer("padding_idx", padding_idx, key.dtype)
        self.table = table
        self.column = column
        self.embedding_dim = kind.shape[0]
        self._finish()

    @property
    def lr(self) -> float | None:
        """The rate at which `backward()` updates, or None if an optimizer does."""
        return self._lr

    @lr.setter
    def lr(self, lr: float) -> None:
        if self._lr is None:
            expected = "no assignment: without lr=, the rate is in the optimizer's param_groups"
            raise wrong_argument("lr", lr, expected)
        self._lr = _learning_rate(lr)
        self._assignments += 1

    if torch.__version__ < "2.7":
        # In 2.5 the compiler's own `parameters()` leaves out a table's, so a compiled `zero_grad`
        # or clip would pass over the table. It reads this on its way, and so must break the graph.
        @property
        def _modules(self) -> Any:
            return call_eagerly(vars(self).__getitem__, "_modules")

        @_modules.setter
        def _modules(self, children: Any) -> None:
            self.__dict__.update(_modules=children)

    def extra_repr(self) -> str:
        options = {"padding_idx": self.padding_idx, "lr": self._lr}
        given = [f"{name}={value}" for name, value in options.items() if value is not None]
        return ", ".join([repr(self.table.name), str(self.embedding_dim), *given])

    def __setattr__(self, name: str, value: Any) -> None:
        """`a.weight = b.weight` ties two modules, as in PyTorch."""
        weight = vars(self).get("_parameters", {}).get("weight")
        if isinstance(weight, TableWeight) and name == "table":
            weight.table = value
        elif isinstance(weight, TableWeight) and name == "weight":
            if not isinstance(value, TableWeight) or value.shape != weight.shape:
                raise InvalidArgumentError(
                    "weight: expected that of another module of this width; to set the vectors "
                    'of ids 0, 1, 2 and so on, call load_state_dict({"weight": vectors})'
                )
            self.__dict__.update(table=value.table, column=value.column)
        elif name == "weight" and weight is not None and value is not weight:
            raise InvalidArgumentError(
                "weight: with lr= it holds no vectors, and cannot be assigned; to tie two modules, "
                'make both on one table; to set vectors, call load_state_dict({"weight": vectors})'
            )
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Pickles of 0.1.0 have no parameter.
        if "weight" not in self._parameters:
            self._finish()

    def __deepcopy__(self, memo: dict[int, Any]) -> TableModule:
        """Without `lr=`, the weight refuses it."""
        other = memo[id(self)] = object.__new__(type(self))
        other.__setstate__(copy.deepcopy(self.__dict__, memo))
        message = (
            f"the copy shares table {self.table.name!r}, and changes with it; "
            "model.state_dict() keeps the vectors of this moment"
        )
        warnings.warn(message, stacklevel=1)
        return other

    @classmethod
    def _checked(
        cls, dtype: str, lr: float | None, padding_idx: int | None
    ) -> tuple[float | None, int | None]:
        if dtype == "float64" and (lr is None or padding_idx is not None or cls._POOLS):
            raise InvalidArgumentError(
                "a column of float64 suits only an Embedding with lr= and no padding_idx; use "
                "float32, and model.double() for results in float64"
            )
        if padding_idx is not None:
            is_high = isinstance(padding_idx, int) and padding_idx >= 2**63
            padding_idx = _arguments.integer(
                "padding_idx", padding_idx, "uint64" if is_high else "int64"
            )
        return None if lr is None else _learning_rate(lr), padding_idx

    def _finish(self) -> None:
        key = stored_type(self.table.key)
        self._key_shape, self._has_int64_keys = key.shape, key.dtype == "int64"
        self._column_dtype = getattr(torch, self.table.columns[self.column].dtype)
        if self._lr is None:
            empty = torch.empty(0, self.embedding_dim, dtype=self._column_dtype)
            self.weight = TableWeight(self.table, self.column, empty)
        else:
            # An ordinary zero, which any optimizer may hold, is there only to be frozen.
            self.weight = torch.nn.Parameter(torch.zeros(1))

    def _lookup(self, *inputs: Any) -> Lookup:
        raise NotImplementedError

    def _flat_keys(self, ids: torch.Tensor) -> tuple[torch.Tensor, tuple[int, ...]]:
        """The keys in a list, and the shape in which they came."""
        if not isinstance(ids, torch.Tensor):
            raise wrong_argument("ids", type(ids).__name__, "a torch.Tensor")
        if ids.is_nested:
            raise wrong_argument("ids", "a nested tensor", "its values(), with offsets for bags")
        key_shape, dtype = self._key_shape, ids.dtype
        shape = ids.shape[: ids.ndim - len(key_shape)] if key_shape else ids.shape
        if dtype not in INTEGERS or (key_shape and ids.shape != (*shape, *key_shape)):
            axes = ", ".join(["...", *map(str, key_shape)])
            raise InvalidArgumentError(
                f"ids: got {dtype}{list(ids.shape)}, expected integers [{axes}]"
            )
        if dtype is torch.int32 and self._has_int64_keys:
            ids = ids.long()
        return (ids if len(shape) == 1 else ids.reshape(-1, *key_shape)), shape

    def _apply(self, convert: Callable[[Any], Any], recurse: bool = True) -> Any:
        """`to`, `half` and the like choose the dtype of the results. The table stays as it is."""
        weight = self.weight
        if not isinstance(weight, TableWeight):
            return super()._apply(convert, recurse)
        for child in self.children() if recurse else ():
            child._apply(convert)
        with torch._C.DisableTorchFunctionSubclass():
            weight.data = convert(weight.data)
        return self

    def _replicate_for_data_parallel(self) -> Any:
        if self._lr is None:
            raise FailedPreconditionError(
                "DataParallel cannot share out a table; use DistributedDataParallel"
            )
        replica = super()._replicate_for_data_parallel()
        replica._lookup = self._lookup
        return replica

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        del destination[f"{prefix}weight"]
        _checkpoint.save(self.table, destination, f"{prefix}table.")

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: Any,
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        own = {key: x for key, x in state.items() if key.startswith(f"{prefix}table.")}
        others = {key: x for key, x in state.items() if key not in own}
        vectors = None if own else others.pop(f"{prefix}weight", None)
        # PyTorch runs the hooks and loads what a subclass has added, but must not see the weight.
        parameters = self._parameters
        self._parameters = {name: x for name, x in parameters.items() if name != "weight"}
        try:
            lists = missing, unexpected, errors
            super()._load_from_state_dict(others, prefix, metadata, strict, *lists)
        finally:
            self._parameters = parameters
        try:
            if own:
                saved = {key.removeprefix(f"{prefix}table."): x for key, x in own.items()}
                _checkpoint.load(self.table, saved)
            elif vectors is not None:
                zero_row = None if self._POOLS else self.padding_idx
                _checkpoint.load_vectors(self.table, self.column, vectors, zero_row)
            else:
                missing.append(f"{prefix}table")
                return
        except InvalidArgumentError as error:
            errors.append(f"{prefix}table: {error}")
        else:
            _ranks.note_load(self.weight)


def create_table(
    client: Client,
    name: str,
    embedding_dim: int,
    dtype_name: str,
    init: Default | None,
    options: dict[str, Any],
) -> Table:
    if not isinstance(client, Client):
        raise wrong_argument("client", client, "a hashery.Client")
    if _arguments.integer("embedding_dim", embedding_dim) < 1:
        raise wrong_argument("embedding_dim", embedding_dim, "at least 1")
    for option, instead in _TORCH_OPTIONS.items():
        if option in options:
            raise InvalidArgumentError(f"{option}: a table has no such option; {instead}")
    columns = {"embedding": (dtype_name, embedding_dim)}
    create = functools.partial(client.create_table, name, columns=columns)
    start = Normal() if init is None else init
    if not isinstance(start, Normal | Uniform) or start.seed != 0:
        return create(defaults={"embedding": start}, **options)
    # With one seed for all tables, user 7 and item 7 would start as the same vector.
    seeded = dataclasses.replace(start, seed=zlib.crc32(_arguments.text("name", name).encode()))
    if init is not None and options.get("like") is not None:
        return create(defaults={"embedding": seeded}, **options)
    table = create(defaults=usual({"embedding": seeded}), **options)
    # A table that was loaded or renamed has the seed of another name, which is no disagreement.
    found = table._info.defaults["embedding"]
    if init is not None and found != dataclasses.replace(start, seed=getattr(found, "seed", 0)):
        raise AlreadyExistsError(
            f'a table named "{name}" already exists with the default {found}, not {init}'
        )
    return table


def bag_options(mode: str, include_last_offset: bool) -> tuple[str, bool]:
    if mode not in ("sum", "mean"):
        expected = '"sum" or "mean"; for another reduction, apply it to the output of an Embedding'
        raise wrong_argument("mode", mode, expected)
    return mode, _arguments.flag("include_last_offset", include_last_offset)


def sample_weights(mode: str, given: object, shape: tuple[int, ...]) -> torch.Tensor:
    """A bag module's `per_sample_weights` in float32, for ids of this shape."""
    if mode != "sum":
        raise InvalidArgumentError(f'per_sample_weights need mode="sum", not "{mode}"')
    if not (isinstance(given, torch.Tensor) and given.is_floating_point()):
        raise wrong_argument("per_sample_weights", given, "a tensor of floats")
    if given.shape != shape:
        raise InvalidArgumentError(
            f"per_sample_weights: got shape {list(given.shape)}, expected {list(shape)}"
        )
    return given.float()


def wrong_bag_axes(axes: int, offsets: object) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"ids: got {axes} axes {'without' if offsets is None else 'with'} offsets, "
        "expected a list with offsets, or a matrix without"
    )


def float_name(dtype: torch.dtype | str) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in _FLOATS:
        raise wrong_argument("dtype", dtype, f"one of {', '.join(_FLOATS)}")
    return name


def _learning_rate(given: object) -> float:
    lr = _arguments.real("lr", given)
    if not 0 <= lr < math.inf:
        raise wrong_argument("lr", given, "a finite number, 0 or more")
    return lr


def _on_module_added(parent: torch.nn.Module, name: str, child: torch.nn.Module | None) -> None:
    """DistributedDataParallel tells the modules that it wraps nothing, so this watches for it."""
    if isinstance(parent, torch.nn.parallel.DistributedDataParallel) and child is not None:
        found = {path: x for path, x in child.named_modules() if isinstance(x, TableModule)}
        _ranks.attach(parent, found)


torch.nn.modules.module.register_module_module_registration_hook(_on_module_added)
