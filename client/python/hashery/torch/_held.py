"""The gradients that one node of autograd has got for its tables, from `backward()` to `step()`.

A gradient may be the caller's own tensor, or share memory with a dense parameter's, so it is
copied. That takes one launch, but for large gradients a third of the step. A server in this process
reads any tensor in place, so for that they are borrowed, as autograd borrows a saved tensor. They
are still copied before anything reads or changes them, and before the next lookup adds to them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from hashery._embeddings.lending import is_in_process
from hashery._embeddings.rules import UpdateRule
from hashery._errors import FailedPreconditionError
from hashery._table import Table
from hashery._tensors.libraries import torch_kind
from hashery.torch._bags import Bags, Terms, packed

_LEAST_BORROWED_BYTES = 2**26


class PendingWrites:
    """Tensors, and the CUDA stream that has used them last. At first that is `backward()`'s."""

    def __init__(self, device: torch.device, tensors: Sequence[torch.Tensor | None] = ()) -> None:
        self.device, self.tensors = device, [*tensors]
        self._kind: Any = torch_kind(device) if device.type == "cuda" else None

    def wait(self) -> None:
        """Makes the current stream the one. Autograd does so only for ordinary gradients."""
        if self._kind is None or (kind := torch_kind(self.device)) is self._kind:
            return
        last, self._kind = self._kind, kind
        current = torch.cuda.current_stream(self.device)
        if current != last.torch_stream:
            current.wait_stream(last.torch_stream)
            for tensor in self.tensors:
                # Or the allocator could hand out its memory while this stream still reads it.
                if tensor is not None and tensor.is_cuda:
                    tensor.record_stream(current)


class HeldGradients:
    """A [bags, width] gradient for each table. A subclass says which bags they are of."""

    # Whether a step has used them. Unless they are used again, they then need no copy.
    is_applied = False

    def __init__(
        self, table: Table, gradients: Sequence[torch.Tensor], lists: Sequence[torch.Tensor | None]
    ) -> None:
        """`lists` has the tensors in which the bags' lists lie."""
        self.table, self.tables = table, len(gradients)
        self.devices = [x.device for x in gradients]
        self.writes = PendingWrites(
            next((x for x in gradients if x.is_cuda), gradients[0]).device, lists
        )
        self._lists = len(lists)
        self._borrowed: list[torch.Tensor] | None = None
        self._terms: list[Terms] | None = None
        if is_in_process(table) and _are_worth_borrowing(gradients):
            self._borrowed, self._versions = [*gradients], [x._version for x in gradients]
            self.writes.tensors += gradients
        else:
            self._keep_copies(gradients)

    @property
    def terms(self) -> list[Terms]:
        """With gradients that nothing else uses. Changes to them change what a step applies."""
        if self._terms is None:
            self.stop_borrowing()
            self._terms = [Terms(self._bags(at), x) for at, x in enumerate(self._copies())]
        return self._terms

    def terms_to_read(self, place: int, *, only_types: bool = False) -> Terms:
        """Without a copy. For `only_types`, it does not matter if the gradient has changed."""
        if self._borrowed is None:
            return self.terms[place]
        gradient = self._borrowed[place]
        if gradient._version != self._versions[place] and not only_types:
            raise self._changed()
        return Terms(self._bags(place), gradient)

    def stop_borrowing(self) -> None:
        if (borrowed := self._unchanged()) is not None:
            self.writes.wait()
            self._keep_copies(borrowed)
            self._borrowed = None

    def apply(self, rule: UpdateRule, gradient_scale: float) -> bool:
        """Updates all its tables by a short way. False, with nothing done, if it has none."""
        return False

    def _bags(self, place: int) -> Bags:
        raise NotImplementedError

    def _copy(self, gradients: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        """Gives the tensors in which the copies lie."""
        raise NotImplementedError

    def _copies(self) -> Sequence[torch.Tensor]:
        raise NotImplementedError

    def _keep_copies(self, gradients: Sequence[torch.Tensor]) -> None:
        # A later step may change them, outside inference mode.
        if torch.is_grad_enabled() or torch.is_inference_mode_enabled():
            with torch.inference_mode(False), torch.no_grad():
                self._keep_copies(gradients)
        else:
            self.writes.tensors[self._lists :] = self._copy(gradients)

    def _unchanged(self) -> list[torch.Tensor] | None:
        borrowed = self._borrowed
        if borrowed is not None and [x._version for x in borrowed] != self._versions:
            raise self._changed()
        return borrowed

    def _changed(self) -> FailedPreconditionError:
        return FailedPreconditionError(
            "a table's gradient was changed in place after backward(); change it after step(), or "
            "give backward() a clone"
        )


class LookupGradients(HeldGradients):
    def __init__(self, table: Table, given: Sequence[Terms]) -> None:
        self._each = [bags for bags, _ in given]
        lists = [tensor for bags in self._each for tensor in bags[:3]]
        super().__init__(table, [gradients for _, gradients in given], lists)

    def _bags(self, place: int) -> Bags:
        return self._each[place]

    def _copy(self, gradients: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        self._own = packed(self.table, gradients)
        return self._own

    def _copies(self) -> Sequence[torch.Tensor]:
        return self._own


def _are_worth_borrowing(gradients: Sequence[torch.Tensor]) -> bool:
    size = 0
    for x in gradients:
        # A tensor that stands for zeros has no memory.
        is_plain = type(x) is torch.Tensor and x.is_contiguous() and x.data_ptr()
        if not is_plain or x.requires_grad or x.is_neg():
            return False
        size += x.nbytes
    return size >= _LEAST_BORROWED_BYTES
