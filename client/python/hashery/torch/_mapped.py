"""What `Embedding(view)` and `EmbeddingBag(view)` give: modules for inference on a mapped table."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from hashery._errors import FailedPreconditionError, InvalidArgumentError, wrong_argument
from hashery._mapped.view import EACH_KEY, EQUAL_BAGS, OFFSETS, ROW_SPLITS, TableView, pool_on
from hashery.torch._eager import call_eagerly
from hashery.torch._lookup import refuse_tracing
from hashery.torch._module import INTEGERS, bag_options, sample_weights, wrong_bag_axes

_RESULT_DTYPES = {torch.float16: "float16", torch.bfloat16: "bfloat16", torch.float32: "float32"}

_Kind = TypeVar("_Kind", bound=type)


def for_a_view(mapped: type[MappedEmbedding]) -> Callable[[_Kind], _Kind]:
    """Makes a class give a `mapped`, which cannot train, if its table is a view."""

    def decorate(kind: Any) -> Any:
        @functools.wraps(kind.__init__)
        def new(cls: type, *arguments: Any, **options: Any) -> object:
            table = arguments[0] if arguments else options.get("table")
            if cls is kind and isinstance(table, TableView):
                return mapped(*arguments, **options)
            return object.__new__(cls)

        kind.__new__ = staticmethod(new)
        return kind

    return decorate


class MappedEmbedding(torch.nn.Module):
    """It has no parameter and no state, and follows its view through `refresh`."""

    mode = "sum"
    _buffers: dict[str, Any]

    def __init__(
        self,
        table: TableView,
        *,
        padding_idx: int | None = None,
        lr: float | None = None,
        column: str = "embedding",
    ) -> None:
        super().__init__()
        if lr is not None:
            raise wrong_argument("lr", lr, "None, since a view is for inference")
        vector = table._current().pool_settings(column, "sum", padding_idx, None).result
        if len(vector.shape) != 1:
            raise wrong_argument("column", column, f"a column of float vectors, not of {vector}")
        self.view, self.column, self.padding_idx = table, column, padding_idx
        # `to`, `half` and the like convert it, and so choose the dtype of the results.
        like = torch.empty(0, dtype=getattr(torch, vector.dtype))
        self.register_buffer("_like_results", like, persistent=False)

    @property
    def embedding_dim(self) -> int:
        return self.view.columns[self.column].shape[0]

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """The vector of each id, on the ids' device. A vector key takes the last axis."""
        return call_eagerly(self._look_up, input)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.view!r}{padding}"

    def _look_up(self, ids: torch.Tensor) -> torch.Tensor:
        if self._axes_of(ids) == 0:
            return self._pool(ids[None], EACH_KEY)[0]
        return self._pool(ids, EACH_KEY)

    def _axes_of(self, ids: torch.Tensor) -> int:
        """Without that of a vector key."""
        if not isinstance(ids, torch.Tensor):
            raise wrong_argument("ids", type(ids).__name__, "a torch.Tensor")
        if ids.dtype not in INTEGERS:
            raise InvalidArgumentError(f"ids: got {ids.dtype}, expected integers")
        return int(ids.ndim) - len(self.view._current().key_shape)

    def _pool(
        self, ids: torch.Tensor, grouping: int, splits: Any = None, weights: Any = None
    ) -> torch.Tensor:
        refuse_tracing()
        dtype = self._buffers["_like_results"].dtype
        name = _RESULT_DTYPES.get(dtype)
        settings = self.column, self.mode, self.padding_idx, name or "float32"
        values: torch.Tensor = self.view._on_current(
            pool_on, ids, grouping, splits, weights, settings
        )
        return values if name else values.to(dtype)


class MappedEmbeddingBag(MappedEmbedding):
    def __init__(
        self,
        table: TableView,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(table, **options)
        self.mode, self.include_last_offset = bag_options(mode, include_last_offset)

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """A vector for each row of a matrix of ids, or for each bag that `offsets` start."""
        return call_eagerly(self._look_up_bags, input, offsets, per_sample_weights)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _look_up_bags(self, ids: torch.Tensor, offsets: Any, weights: Any) -> torch.Tensor:
        axes = self._axes_of(ids)
        if weights is not None:
            weights = sample_weights(self.mode, weights, ids.shape[:axes])
            if weights.requires_grad and torch.is_grad_enabled():
                raise FailedPreconditionError(
                    "a view gives per_sample_weights no gradient; call it under torch.no_grad(), "
                    "or train on the table"
                )
        if axes == 2 and offsets is None:
            return self._pool(ids, EQUAL_BAGS, None, weights)
        if axes != 1 or offsets is None:
            raise wrong_bag_axes(axes, offsets)
        return self._pool(
            ids, ROW_SPLITS if self.include_last_offset else OFFSETS, offsets, weights
        )
