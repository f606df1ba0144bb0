"""The parameter that stands for a table. Stored pickles name this module."""

from __future__ import annotations

import re
import warnings
import weakref
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from hashery._errors import FailedPreconditionError, wrong_argument
from hashery._table import Table
from hashery.torch._eager import call_eagerly, keep_untraced
from hashery.torch._gradient import Gradient, TableGradient, name_of
from hashery.torch._held import HeldGradients

if TYPE_CHECKING:
    from hashery.torch._ranks import Ranks

# What tells about a tensor, or marks it, without reading or writing its elements.
_ALLOWED = re.compile(
    r"is_\w+|_is_view|_base|_version|__dir__|__format__|(full|zeros)_like|backward|detach|grad_fn"
    r"|requires_grad_?|retains_grad|output_nr|dtype|device|get_device|layout|names|shape|size"
    r"|n?dim|ndimension|numel|nelement|element_size|itemsize|nbytes|data|data_ptr|storage_offset"
    r"|stride|untyped_storage"
)


class TableWeight(torch.nn.Parameter):
    """Lets optimizers, `requires_grad_`, `zero_grad`, clipping and DDP find a table's column.

    It has no rows, since the vectors are on the server, and it refuses what would need them.
    """

    table: Table
    column: str
    gradient: Gradient | None = None
    has_optimizer = False
    # Set where an optimizer holds several weights of one column: the first gets all gradients.
    owner: TableWeight | None = None
    # Set by DistributedDataParallel.
    ranks: weakref.ref[Ranks] | None = None

    def __new__(
        cls, table: Table, column: str, empty: torch.Tensor, requires_grad: bool = True
    ) -> TableWeight:
        weight: TableWeight = torch.Tensor._make_subclass(cls, empty, requires_grad)
        weight.table, weight.column = table, column
        return weight

    @property
    def grad(self) -> torch.Tensor | None:
        return None if self.gradient is None else call_eagerly(TableGradient.of, self.gradient)

    @grad.setter
    def grad(self, given: torch.Tensor | None) -> None:
        if given is None:
            self.gradient = None
        elif self.gradient is None:
            raise wrong_argument("grad", given, "None: only backward() gives a table a gradient")
        else:
            call_eagerly(self.gradient.assign, given)

    @grad.deleter
    def grad(self) -> None:
        self.gradient = None

    def record(self, held: HeldGradients, place: int) -> None:
        weight = self if self.owner is None else self.owner
        if weight.gradient is None:
            weight.gradient = Gradient(held.devices[place])
            weight.gradient.start_with(held, place)
            return
        if not weight.has_optimizer:
            warnings.warn(
                f"table {self.table.name!r} gathers gradients that nothing applies; give its "
                "parameters to an optimizer of hashery.torch.optim, make it with lr=, or freeze "
                "it with requires_grad_(False)",
                stacklevel=1,
            )
        weight.gradient.add(held.terms[place], held.writes)

    def expect_more_gradients(self) -> None:
        """The caller may fill the tensor that it gave `backward()` with the next gradient."""
        gradient = (self if self.owner is None else self.owner).gradient
        if gradient is not None and (held := gradient.held) is not None and not held.is_applied:
            held.stop_borrowing()

    def adopt(self, first: TableWeight) -> None:
        """An optimizer holds it, and `first` is the first weight of its column there."""
        self.has_optimizer, self.owner = True, None if first is self else first
        # Making an optimizer loads the compiler, which cannot trace a gradient of another shape.
        keep_untraced(TableWeight, TableGradient)

    def current_ranks(self) -> Ranks | None:
        return None if self.ranks is None else self.ranks()

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        return call_eagerly(cls._run, function, arguments, options or {})

    @staticmethod
    def _run(function: Any, arguments: Any, options: dict[str, Any]) -> Any:
        name = name_of(function)
        sets_data = name == "data" and len(arguments) > 1
        if sets_data or not _ALLOWED.fullmatch(name):
            raise FailedPreconditionError(
                f"{name} was given the parameter of a table, whose vectors are on the server. To "
                "train it, use hashery.torch.optim in place of torch.optim, and weight_decay= for "
                "a penalty; to read vectors, call the module; to set them, use init= or "
                "load_state_dict(); to pass over it, skip parameters whose numel() is 0"
            )
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*arguments, **options)
        if name in ("data", "detach") and result is not None:
            # A plain tensor would take `weight.data.normal_()` in silence.
            return TableWeight(arguments[0].table, arguments[0].column, result, False)
        return result

    def __repr__(self) -> str:
        return f"<the parameter of column {self.column!r} of table {self.table.name!r}>"

    def __deepcopy__(self, memo: object) -> NoReturn:
        raise FailedPreconditionError(
            f"a copy of the module would share table {self.table.name!r}, and change with it; keep "
            "model.state_dict(), which holds the vectors, and load it here or into a module that "
            "was made with another name"
        )

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _load, (*self._reduce_for_worker()[1], _state_of(self.table))

    def _reduce_for_worker(self) -> tuple[Any, ...]:
        """A worker shares the table, as it would share a tensor, and others may train meanwhile."""
        empty = torch.empty(self.shape, dtype=self.dtype, device=self.device)
        return _load, (self.table, self.column, empty, self.requires_grad)


ForkingPickler.register(TableWeight, TableWeight._reduce_for_worker)


def place_of(table: Table) -> tuple[str, str]:
    """The same for all handles on one table."""
    return table._servers.address, table.name


def _state_of(table: Table) -> tuple[int, int]:
    info = table.describe()
    return info.id, info.version


def _load(
    table: Table,
    column: str,
    empty: torch.Tensor,
    requires_grad: bool,
    saved_state: tuple[int, int] | None = None,
) -> TableWeight:
    if saved_state is not None and _state_of(table) != saved_state:
        raise FailedPreconditionError(
            f"table {table.name!r} has changed since this model was pickled, and a pickle does not "
            "hold the vectors. For a checkpoint, save model.state_dict(); to share a live table, "
            "make the module in each process"
        )
    return TableWeight(table, column, empty, requires_grad)
