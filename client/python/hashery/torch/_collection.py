"""Many embeddings behind one call."""

from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

import torch

from hashery._errors import wrong_argument
from hashery.torch._eager import call_eagerly
from hashery.torch._embedding import Embedding, EmbeddingBag
from hashery.torch._lookup import look_up
from hashery.torch._module import TableModule

_OWN_FORWARDS = (Embedding.forward, EmbeddingBag.forward)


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
            if not isinstance(module, TableModule):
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
        results, lookups = dict.fromkeys(inputs), {}
        for name, given in inputs.items():
            if (module := self._modules.get(name)) is None:
                raise wrong_argument("inputs", name, f"one of {', '.join(self._modules)}")
            arguments = given if isinstance(given, tuple | list) else (given,)
            if _is_customized(module):
                results[name] = module(*arguments)
            else:
                lookups[name] = module._lookup(*arguments)
        results.update(zip(lookups, look_up(list(lookups.values())), strict=True))
        return results


def _is_customized(module: TableModule) -> bool:
    """Hooks, and a subclass's `forward`, run only if the module is called by itself."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or type(module).forward not in _OWN_FORWARDS
    )
