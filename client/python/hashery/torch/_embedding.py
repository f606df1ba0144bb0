"""`Embedding` and `EmbeddingBag`, whose vectors are a column of a table."""

from __future__ import annotations

import functools
from typing import Any

import torch

from hashery._client import Client
from hashery._defaults import Default
from hashery._definitions import usual
from hashery._errors import wrong_argument
from hashery._mapped.view import TableView
from hashery._table import Table
from hashery.torch._bags import Bags
from hashery.torch._eager import call_eagerly
from hashery.torch._lookup import Lookup, look_up
from hashery.torch._mapped import MappedEmbedding, MappedEmbeddingBag, for_a_view
from hashery.torch._module import (
    TableModule,
    bag_options,
    create_table,
    float_name,
    sample_weights,
    wrong_bag_axes,
)


@for_a_view(MappedEmbedding)
class Embedding(TableModule):
    """`torch.nn.Embedding` for any ids, with its vectors in a table's `column`.

    A call inserts the absent ids if gradients are enabled and the module is not frozen. Either way
    an absent id gets the vector that it starts with. `backward()` records the gradients, and an
    optimizer of `hashery.torch.optim` applies them. With `lr`, `backward()` itself applies SGD,
    in training mode only. The id `padding_idx` gives zeros, and is never stored.

    A `TableView` in place of the table gives a module for inference, which calls no server.
    """

    def __init__(
        self,
        table: Table | TableView,
        *,
        padding_idx: int | None = None,
        lr: float | None = None,
        column: str = "embedding",
    ) -> None:
        super().__init__(table, column, lr, padding_idx)

    @classmethod
    def create(
        cls,
        client: Client,
        name: str,
        embedding_dim: int,
        *,
        padding_idx: int | None = None,
        lr: float | None = None,
        init: Default | None = None,
        dtype: torch.dtype | str = "float32",
        durability: str = usual("snapshot"),
        exist_ok: bool = True,
        **table_options: Any,
    ) -> Embedding:
        """Makes the table, or opens it if it is there, so every trainer can make the same call.

        New vectors start from `init`: a number, a `hashery.Uniform` or a `hashery.Normal`, by
        default the standard normal. A seed that is left out is taken from `name`. Other options,
        such as `key`, `ttl` and `host_columns=["embedding"]`, go to `Client.create_table`. A table
        that is there must agree with those that are given.
        """
        cls._checked(float_name(dtype), lr, padding_idx)
        table_options.update(durability=durability, exist_ok=exist_ok)
        table = create_table(client, name, embedding_dim, float_name(dtype), init, table_options)
        return cls(table, padding_idx=padding_idx, lr=lr)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """The vector of each id, on the ids' device. A vector key takes the last axis."""
        return call_eagerly(_look_up_one, self, input)

    def _lookup(self, input: torch.Tensor) -> Lookup:
        keys, shape = self._flat_keys(input)
        bags = Bags(keys, None, None, "sum", self.padding_idx)
        return Lookup(self, bags, None if len(shape) == 1 else (*shape, self.embedding_dim))


@for_a_view(MappedEmbeddingBag)
class EmbeddingBag(TableModule):
    """`torch.nn.EmbeddingBag` for any ids: the "sum" or the "mean" of each bag's vectors.

    The server pools them, so only the ids and the results travel. In all else it is `Embedding`.
    """

    _POOLS = True

    def __init__(
        self,
        table: Table | TableView,
        *,
        mode: str = "mean",
        padding_idx: int | None = None,
        include_last_offset: bool = False,
        lr: float | None = None,
        column: str = "embedding",
    ) -> None:
        super().__init__(table, column, lr, padding_idx)
        self.mode, self.include_last_offset = bag_options(mode, include_last_offset)

    @classmethod
    def create(
        cls,
        client: Client,
        name: str,
        embedding_dim: int,
        *,
        mode: str = "mean",
        padding_idx: int | None = None,
        include_last_offset: bool = False,
        lr: float | None = None,
        init: Default | None = None,
        dtype: torch.dtype | str = "float32",
        durability: str = usual("snapshot"),
        exist_ok: bool = True,
        **table_options: Any,
    ) -> EmbeddingBag:
        """Makes the table or opens it, as `Embedding.create` does."""
        cls._checked(float_name(dtype), lr, padding_idx)
        bag_options(mode, include_last_offset)
        table_options.update(durability=durability, exist_ok=exist_ok)
        table = create_table(client, name, embedding_dim, float_name(dtype), init, table_options)
        return cls(
            table,
            mode=mode,
            padding_idx=padding_idx,
            include_last_offset=include_last_offset,
            lr=lr,
        )

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """A vector for each row of a matrix of ids, or for each bag that `offsets` start in a list.

        `per_sample_weights` has a factor for each id, and needs the mode "sum".
        """
        return call_eagerly(_look_up_one, self, input, offsets, per_sample_weights)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _lookup(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> Lookup:
        keys, shape = self._flat_keys(input)
        weights = None
        if per_sample_weights is not None:
            weights = sample_weights(self.mode, per_sample_weights, shape).reshape(-1)
        if len(shape) == 2 and offsets is None:
            row_splits = even_splits(shape[0], shape[1], keys.device)
            return Lookup(self, Bags(keys, row_splits, weights, self.mode, self.padding_idx))
        if len(shape) != 1 or offsets is None:
            raise wrong_bag_axes(len(shape), offsets)
        is_list = isinstance(offsets, torch.Tensor) and offsets.ndim == 1
        if not is_list or offsets.dtype not in (torch.int64, torch.int32):
            raise wrong_argument("offsets", offsets, "a tensor of int64 or int32 with one axis")
        if self.include_last_offset:
            offsets = offsets.to(keys.device)
        bags = Bags(keys, offsets, weights, self.mode, self.padding_idx)
        return Lookup(self, bags, lacks_end=not self.include_last_offset)


def _look_up_one(module: TableModule, *inputs: Any) -> torch.Tensor:
    return look_up([module._lookup(*inputs)])[0]


@functools.lru_cache(maxsize=64)
def even_splits(bags: int, length: int, device: torch.device) -> torch.Tensor:
    return torch.arange(bags + 1, device=device) * length
