"""An embedding whose vectors are a column of a table."""

from __future__ import annotations

import functools
import math
import warnings
import zlib
from typing import Any

import torch

from hashery import _arguments
from hashery._client import Client
from hashery._defaults import Default, Normal
from hashery._definitions import usual
from hashery._errors import InvalidArgumentError, wrong_argument
from hashery._table import Table
from hashery._tensors.tensor import stored_type
from hashery.torch._eager import call_eagerly

_FLOATS = ("float16", "bfloat16", "float32", "float64")
# PyTorch has few operations on wide unsigned integers, and equality needs only the bits.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class Embedding(torch.nn.Module):
    """Maps any ids to vectors in a table's `column`, which many processes may train at once.

    In training mode a call inserts the ids that are absent, and `backward()` adds `-lr` times
    their gradient to the table. The module has no parameters, so no optimizer has a part in it.
    In evaluation mode it changes nothing, and an absent id gets the vector that it would start
    with. `Embedding.create` makes a table that suits training.
    """

    def __init__(self, table: Table, *, lr: float = 0.01, column: str = "embedding") -> None:
        super().__init__()
        if not isinstance(table, Table):
            expected = "a hashery.Table; Embedding.create(client, name, embedding_dim) makes one"
            raise wrong_argument("table", table, expected)
        kind = table._columns_with([_arguments.text("column", column)]).get(column)
        if kind is None or kind.dtype not in _FLOATS or len(kind.shape) != 1:
            columns = ", ".join(f"{name} {kind}" for name, kind in table.columns.items())
            expected = f"a column of float vectors; the table has {columns or 'no columns'}"
            raise wrong_argument("column", column, expected)
        self.table = table
        self.column = column
        self.embedding_dim = kind.shape[0]
        self.lr = lr
        self._watches_rounding = kind.dtype in ("float16", "bfloat16")

    @classmethod
    def create(
        cls,
        client: Client,
        name: str,
        embedding_dim: int,
        *,
        lr: float = 0.01,
        init: Default | None = None,
        dtype: torch.dtype | str = "float32",
        durability: str = usual("snapshot"),
        exist_ok: bool = True,
        **table_options: Any,
    ) -> Embedding:
        """Makes the table, or opens it if it is there, so every trainer can make the same call.

        New vectors start from `init`: a number, a `hashery.Uniform` or a `hashery.Normal`. Left
        out, it is the standard normal, with a seed taken from `name`. Other options, such as `key`,
        `max_rows` and `ttl`, go to `Client.create_table`. A table that is there must agree with
        those that are given.
        """
        if not isinstance(client, Client):
            raise wrong_argument("client", client, "a hashery.Client")
        if _arguments.integer("embedding_dim", embedding_dim) < 1:
            raise wrong_argument("embedding_dim", embedding_dim, "at least 1")
        dtype_name = str(dtype).removeprefix("torch.")
        if dtype_name not in _FLOATS:
            raise wrong_argument("dtype", dtype, f"one of {', '.join(_FLOATS)}")
        lr = _learning_rate(lr)
        # With one seed for all tables, user 7 and item 7 would start as the same vector.
        normal = Normal(seed=zlib.crc32(_arguments.text("name", name).encode()))
        table = client.create_table(
            name,
            columns={"embedding": (dtype_name, embedding_dim)},
            defaults=usual({"embedding": normal}) if init is None else {"embedding": init},
            durability=durability,
            exist_ok=exist_ok,
            **table_options,
        )
        return cls(table, lr=lr)

    @property
    def lr(self) -> float:
        """The learning rate of the next `backward()`. At 0 the vectors are frozen."""
        return self._lr

    @lr.setter
    def lr(self, lr: float) -> None:
        self._lr = _learning_rate(lr)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """The vector of each id, on the ids' device. A vector key takes the last axis."""
        return call_eagerly(self._look_up, input)

    def extra_repr(self) -> str:
        return f"{self.table.name!r}, {self.embedding_dim}, lr={self.lr}"

    def _look_up(self, ids: torch.Tensor) -> torch.Tensor:
        keys, places = self._distinct(ids)
        vectors: Any
        if self.training:
            vectors = self.table.insert(keys, return_columns=self.column)[self.column]
        else:
            vectors = self.table.find(keys, columns=self.column)[self.column]
        dtype = vectors.dtype
        if self.training and torch.is_grad_enabled():
            # Autograd sums a repeated id's gradients in this leaf, in no less than float32. Its
            # hook runs in backward(), and not in torch.autograd.grad(), which must change nothing.
            vectors = vectors.to(torch.promote_types(dtype, torch.float32)).requires_grad_()
            vectors.register_post_accumulate_grad_hook(functools.partial(self._step, keys, dtype))
        return torch.nn.functional.embedding(places, vectors).to(dtype)

    def _distinct(self, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each id once, and every id's place among those."""
        if not isinstance(ids, torch.Tensor):
            raise wrong_argument("ids", type(ids).__name__, "a torch.Tensor")
        key_shape = stored_type(self.table.key).shape
        batch_shape = ids.shape[: ids.ndim - len(key_shape)]
        is_integer = not (ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool)
        if not is_integer or ids.shape != (*batch_shape, *key_shape):
            axes = ", ".join(["...", *map(str, key_shape)])
            raise InvalidArgumentError(
                f"ids: got {ids.dtype}{list(ids.shape)}, expected integers [{axes}]"
            )
        flat = ids.view(_SIGNED.get(ids.dtype, ids.dtype)).reshape(-1, *key_shape)
        keys, places = torch.unique(flat, return_inverse=True, dim=0 if key_shape else None)
        return keys.view(ids.dtype), places.reshape(batch_shape)

    def _step(self, keys: torch.Tensor, dtype: torch.dtype, vectors: torch.Tensor) -> None:
        gradient, vectors.grad = vectors.grad, None
        if self.lr == 0 or gradient is None:
            return
        change = (gradient.detach() * -self.lr).to(dtype)
        # A NaN would stay in the table for good, and spread to every process that shares it.
        if not change.isfinite().all():
            message = f"left out an update of table {self.table.name!r} that is not finite"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return
        if self._watches_rounding:
            self._warn_of_rounding(vectors.detach().to(dtype), change, gradient)
        # A key that was evicted or erased meanwhile must not get its gradient as its vector.
        self.table.insert(keys, {self.column: change}, on_conflict="add", on_missing="skip")

    def _warn_of_rounding(
        self, stored: torch.Tensor, change: torch.Tensor, gradient: torch.Tensor
    ) -> None:
        wanted = gradient != 0
        if 2 * (wanted & (stored + change == stored)).sum() > wanted.sum():
            self._watches_rounding = False
            message = (
                f"most of an update of table {self.table.name!r} was too small for {stored.dtype} "
                "and was rounded away, so it may stop learning; use float32, or a larger lr"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)


def _learning_rate(given: object) -> float:
    lr = _arguments.real("lr", given)
    if not 0 <= lr < math.inf:
        raise wrong_argument("lr", given, "a finite number, 0 or more")
    return lr
