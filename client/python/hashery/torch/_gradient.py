"""What `backward()` has recorded for a table, and the tensor as which PyTorch's tools see it."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch

from hashery._errors import FailedPreconditionError, InvalidArgumentError
from hashery.torch._bags import Bags, Terms, joined, summed, widened
from hashery.torch._eager import call_eagerly
from hashery.torch._held import HeldGradients, PendingWrites

# Past this many parts they are summed, so that memory follows the distinct ids, not the passes.
_MOST_PARTS = 64


class Gradient:
    """A table's gradient, kept as the terms that were recorded, since the server sums them."""

    # How many of the leading parts are the mean over all ranks already.
    averaged_parts = 0
    # While it is just one table's share of one node's gradients: those, and its place.
    held: HeldGradients | None = None
    _place = 0
    _is_summed = False

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._parts: list[Terms] = []
        self._writes: list[PendingWrites] = []

    def start_with(self, held: HeldGradients, place: int) -> None:
        self.held, self._place = held, place

    def wait(self) -> None:
        if self.held is not None:
            self.held.writes.wait()
        while self._writes:
            self._writes.pop().wait()

    def add(self, terms: Terms, writes: PendingWrites | None = None) -> None:
        """Takes tensors that nothing else uses."""
        self._unpack()
        self._parts.append(terms)
        self._is_summed = False
        if writes is not None:
            self._writes.append(writes)
        if len(self._parts) > _MOST_PARTS:
            self.sums()

    def is_averaged(self) -> bool:
        return self.held is None and self.averaged_parts == len(self._parts)

    def take_unaveraged(self) -> Terms | None:
        parts = self._ready_parts()
        self._parts, own = parts[: self.averaged_parts], parts[self.averaged_parts :]
        return joined(own) if own else None

    def add_averaged(self, terms: Terms) -> None:
        self.averaged_parts += 1
        self.add(terms)

    def terms_to_apply(self) -> Terms:
        if (held := self.held) is None:
            return self.terms()
        held.writes.wait()
        held.is_applied = True
        return held.terms_to_read(self._place)

    def terms(self) -> Terms:
        self._become(joined(self._ready_parts()))
        return self._parts[0]

    def sums(self) -> torch.Tensor:
        """A row for each distinct id, in rising order. Changes to it change the gradient."""
        if not self._is_summed:
            self._become(summed(self.terms()))
            self._is_summed = True
        return self._parts[0].gradients

    def ids(self) -> torch.Tensor:
        """Those of the rows of `sums`."""
        self.sums()
        return self._parts[0].bags.keys

    def assign(self, values: torch.Tensor) -> None:
        sums = self.sums()
        _common_ids("grad", [TableGradient.of(self), values])
        if values.shape != sums.shape:
            raise InvalidArgumentError(
                f"grad: got shape {list(values.shape)}, expected None or {list(sums.shape)}, "
                "a row for each distinct id that has a gradient"
            )
        sums.copy_(values.detach())

    def scalable(self) -> list[torch.Tensor]:
        """Tensors whose multiplication by a number multiplies the gradient, without any sum."""
        self.wait()
        own = None if self.held is None else self.held.terms[self._place]
        if own is not None and own.gradients.dtype is torch.float32:
            parts = [own]
        else:
            parts = self._parts = [Terms(bags, widened(x)) for bags, x in self._ready_parts()]
        for bags, values in parts:
            # A NaN that belongs to no id must not make a GradScaler skip the step.
            if bags.row_splits is not None or bags.padding_key is not None:
                values.masked_fill_(bags.is_empty()[:, None], 0)
        return [part.gradients for part in parts]

    def zero(self) -> None:
        """No id keeps a gradient, as with a sparse tensor."""
        if (held := self.held) is not None:
            self._parts, self.held = [held.terms_to_read(self._place, only_types=True)], None
        bags, gradients = self._ready_parts()[0]
        self._parts = [Terms(Bags(bags.keys[:0].clone()), gradients[:0].clone())]
        self.averaged_parts, self._is_summed = 1, False

    def _ready_parts(self) -> list[Terms]:
        self._unpack()
        self.wait()
        return self._parts

    def _unpack(self) -> None:
        if (held := self.held) is not None:
            self._parts, self._writes, self.held = [held.terms[self._place]], [held.writes], None

    def _become(self, terms: Terms) -> None:
        self.averaged_parts, self._parts = int(self.is_averaged()), [terms]


def name_of(function: Callable[..., Any]) -> str:
    """For an attribute that is read or set, the attribute's."""
    is_accessor = function.__name__ in ("__get__", "__set__")
    return str((function.__self__ if is_accessor else function).__name__)  # type: ignore[attr-defined]


class TableGradient(torch.Tensor):
    """Behaves as `Gradient.sums()`, which it computes only for an operation that needs them.

    So `zero_grad` and a `GradScaler` cost no sort, while clipping sees each id's whole gradient.
    """

    _ANSWERED_WITHOUT_SUMS = frozenset(
        ("device", "dtype", "grad_fn", "is_cuda", "is_sparse", "layout", "requires_grad_")
    )
    gradient: Gradient

    @staticmethod
    def of(gradient: Gradient) -> TableGradient:
        empty = torch.empty(0, dtype=torch.float32, device=gradient.device)
        tensor: TableGradient = empty.as_subclass(TableGradient)
        tensor.gradient = gradient
        return tensor

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        return call_eagerly(cls._run, function, arguments, options or {})

    @classmethod
    def _run(cls, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
        name = name_of(function)
        with torch._C.DisableTorchFunctionSubclass():
            if name in cls._ANSWERED_WITHOUT_SUMS:
                return function(*arguments, **options)
        if name in ("data", "detach") and len(arguments) == 1:
            return arguments[0]
        if name == "zero_":
            arguments[0].gradient.zero()
            return arguments[0]
        if name == "_foreach_zero_":
            return [each.zero_() for each in arguments[0]]
        if name == "_amp_foreach_non_finite_check_and_unscale_":
            lists = (x.gradient.scalable() if isinstance(x, cls) else [x] for x in arguments[0])
            return function([x for each in lists for x in each], *arguments[1:], **options)
        if collective := _collective_behind(function, name):
            raise FailedPreconditionError(
                f"{collective}() was given a table's gradient, whose ids differ between ranks; "
                "wrap the model in DistributedDataParallel, which averages it"
            )
        is_norm = name in ("_foreach_norm", "linalg_vector_norm")
        if is_norm and len(arguments) in (1, 2) and options.get("dim") is None:
            arguments = _zero_if_empty(_with_sums(arguments[0])), *arguments[1:]
        _refuse_stock_state(name, arguments)
        return _run_on_rows(function, arguments, options)


class _Rows(torch.Tensor):
    """What was computed from a table's gradient. It knows its ids, since another step's differ."""

    ids: torch.Tensor

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        return call_eagerly(_run_on_rows, function, arguments, options or {})


def _run_on_rows(function: Any, arguments: Any, options: dict[str, Any]) -> Any:
    name = name_of(function)
    if name.startswith("_foreach"):
        for paired in zip(*(x for x in arguments if type(x) in (list, tuple)), strict=False):
            _common_ids(name, paired)
    ids = _common_ids(name, [*arguments, *options.values()])
    arguments, options = _with_sums(arguments), {k: _with_sums(x) for k, x in options.items()}
    with torch._C.DisableTorchFunctionSubclass():
        result = function(*arguments, **options)
        if ids is not None and type(result) is torch.Tensor and result.shape[:-1] == ids.shape[:1]:
            result = result.as_subclass(_Rows)
            result.ids = ids
    return result


def _common_ids(name: str, operands: Sequence[Any]) -> torch.Tensor | None:
    """The ids that the operands' rows stand for, if any do."""
    each = [x.gradient.ids() for x in operands if isinstance(x, TableGradient)]
    each += [x.ids for x in operands if isinstance(x, _Rows)]
    if any(x is not each[0] and not torch.equal(x.cpu(), each[0].cpu()) for x in each[1:]):
        raise FailedPreconditionError(
            f"{name} was given gradients whose rows are those of different ids; to add the "
            "gradients of several batches, call backward() on each before step()"
        )
    return each[0] if each else None


def _collective_behind(function: Any, name: str) -> str | None:
    """The name of the function of `torch.distributed` that this call is, or comes from."""
    if str(getattr(function, "__module__", "")).startswith("torch.distributed"):
        return name
    # In older releases a collective passes over a subclass, but first asks this of its tensor.
    if name == "is_complex":
        for frame, _ in traceback.walk_stack(None):
            if frame.f_globals.get("__name__") == "torch.distributed.distributed_c10d":
                return frame.f_code.co_name
    return None


def _refuse_stock_state(name: str, arguments: Any) -> None:
    """A stock optimizer adds the gradient to its state, which like the parameter has no rows."""
    targets = arguments[0] if arguments and isinstance(arguments[0], list) else arguments[:1]
    if name.endswith("_") and any(type(x) is torch.Tensor and x.shape[:1] == (0,) for x in targets):
        raise FailedPreconditionError(
            f"{name} was given a table's gradient, which has a row for each id of this step; to "
            "train a table, use hashery.torch.optim in place of torch.optim"
        )


def _with_sums(given: Any) -> Any:
    if isinstance(given, TableGradient):
        return given.gradient.sums()
    return type(given)(map(_with_sums, given)) if type(given) in (list, tuple) else given


def _zero_if_empty(given: Any) -> Any:
    """A gradient without ids is all zeros, but an empty tensor has no infinity norm."""
    if not isinstance(given, torch.Tensor):
        return [*map(_zero_if_empty, given)]
    return given if given.numel() else given.new_zeros([1] * given.ndim)
