"""Keeps torch.compile from tracing into the client."""

from collections.abc import Callable
from typing import TypeVar

import torch

_Result = TypeVar("_Result")


def call_eagerly(function: Callable[[torch.Tensor], _Result], argument: torch.Tensor) -> _Result:
    # As a decorator, `disable` would make every user wait seconds for the compiler's import.
    if torch.compiler.is_compiling():
        function = torch.compiler.disable(function)
    return function(argument)
