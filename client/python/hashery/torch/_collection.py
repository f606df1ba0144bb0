"""Many embeddings behind one call."""

import weakref
from collections import deque
from collections.abc import ItemsView, Iterator, KeysView, Mapping, Sequence, ValuesView
from typing import Any

import torch

from hashery._errors import wrong_argument
from hashery.torch._eager import call_eagerly
from hashery.torch._embedding import Embedding, EmbeddingBag
from hashery.torch._lookup import Lookup, look_up, refuse_tracing
from hashery.torch._mapped import MappedEmbedding
from hashery.torch._module import TableModule
from hashery.torch._replay import Replay, has_hooks, kind_of_call

_OWN_FORWARDS = (Embedding.forward, EmbeddingBag.forward)
_MOST_KINDS = 8

# Each collection's latest kinds of call, with their replays. They stay out of its pickles.
_REPLAYS: weakref.WeakKeyDictionary[object, deque[tuple[object, Replay | None]]]
_REPLAYS = weakref.WeakKeyDictionary()


class EmbeddingCollection(torch.nn.Module):
    """Looks up any number of `Embedding`s and `EmbeddingBag`s in one call to their server.

    It reads like a `torch.nn.ModuleDict`, and its `state_dict` has the same names. A module may
    come under several names.
    """

    def __init__(self, modules: Mapping[str, Embedding | EmbeddingBag]) -> None:
        super().__init__()
        if not isinstance(modules, Mapping):
            raise wrong_argument("modules", modules, "a dict from names to modules")
        for name, module in modules.items():
            if not isinstance(name, str) or not name or "." in name:
                raise wrong_argument("modules", name, "a name without a dot")
            if not isinstance(module, TableModule | MappedEmbedding):
                expected = "an Embedding or an EmbeddingBag of hashery.torch"
                raise wrong_argument(f'module "{name}"', module, expected)
            # `add_module` refuses the names of methods, such as "items" and "type".
            self._modules[name] = module

    def forward(self, inputs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """Takes ids, or a tuple of a module's arguments, under any of its names."""
        return call_eagerly(self._look_up, inputs)

    def __getitem__(self, name: str) -> Any:
        return self._modules[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self._modules)

    def keys(self) -> KeysView[str]:
        return KeysView(self._modules)

    def values(self) -> ValuesView[Any]:
        return ValuesView(self._modules)

    def items(self) -> ItemsView[str, Any]:
        return ItemsView(self._modules)

    def _look_up(self, inputs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        if not isinstance(inputs, Mapping):
            raise wrong_argument("inputs", type(inputs).__name__, "a dict from names to ids")
        refuse_tracing()
        try:
            modules = [self._modules[name] for name in inputs]
        except KeyError as error:
            expected = f"one of {', '.join(self._modules)}"
            raise wrong_argument("inputs", error.args[0], expected) from None
        arguments = [x if isinstance(x, (tuple, list)) else (x,) for x in inputs.values()]
        try:
            kind = kind_of_call(modules, arguments)
        except (AttributeError, KeyError):  # A wrong input, or a module on a view.
            kind = None
        known = _REPLAYS.setdefault(self, deque(maxlen=_MOST_KINDS))
        replay, is_new = _take(known, kind)
        values = None if replay is None else replay.run(arguments)
        if values is None:
            values, lookups = _look_up_each(modules, arguments)
            if (is_new or replay is not None) and lookups and len(lookups) == len(modules):
                replay = Replay.of(lookups, arguments, values)
        if kind is not None:
            known.append((kind, replay))
        return dict(zip(inputs, values, strict=True))


def _take(known: deque[tuple[object, Replay | None]], kind: object) -> tuple[Replay | None, bool]:
    """Takes out the kind's replay, so that no other thread uses it, and says if it had none yet."""
    for _ in range(len(known)):
        try:
            its_kind, replay = known.pop()
        except IndexError:
            break
        if its_kind == kind:
            return replay, False
        known.appendleft((its_kind, replay))
    return None, True


def _look_up_each(
    modules: Sequence[TableModule], arguments: Sequence[Sequence[Any]]
) -> tuple[list[Any], list[Lookup]]:
    values: list[Any] = [None] * len(modules)
    lookups = {}
    for place, (module, given) in enumerate(zip(modules, arguments, strict=True)):
        # Hooks, and another `forward`, run only if the module is called by itself.
        if has_hooks(module) or getattr(module.forward, "__func__", None) not in _OWN_FORWARDS:
            values[place] = module(*given)
        else:
            lookups[place] = module._lookup(*given)
    for place, value in zip(lookups, look_up([*lookups.values()]), strict=True):
        values[place] = value
    return values, [*lookups.values()]
