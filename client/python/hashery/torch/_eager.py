"""Keeps torch.compile from tracing into the client."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch

_Result = TypeVar("_Result")


def _call(function: Callable[..., _Result], *arguments: Any) -> _Result:
    return function(*arguments)


# Unlike `torch.compiler.disable`, it imports the compiler, which takes seconds, only when called.
_call_untraced = torch._disable_dynamo(_call)


def call_eagerly(function: Callable[..., _Result], *arguments: Any) -> _Result:
    # Not `is_compiling()`: that is false in a frame which the compiler has given up, and it still
    # traces the functions that such a frame calls.
    call = _call_untraced if "torch._dynamo" in sys.modules else _call
    return call(function, *arguments)


def keep_untraced(*kinds: type) -> None:
    """Makes the compiler, if it is loaded, take these subclasses of Tensor for plain objects."""
    config = getattr(sys.modules.get("torch._dynamo"), "config", None)
    if (untraced := getattr(config, "nontraceable_tensor_subclasses", None)) is not None:
        untraced.update(kinds)
