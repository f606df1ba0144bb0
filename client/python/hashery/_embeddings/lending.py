"""PyTorch tensors over the memory of staging buffers."""

import math
import sys
from contextlib import suppress
from typing import Any

import numpy as np

from hashery._calls.retry import deadline_after
from hashery._channel import Channel
from hashery._errors import AttemptError
from hashery._handle import Handle
from hashery._tensors.libraries import torch_kind
from hashery._transport.staging import Buffer, Window


def is_in_process(handle: Handle) -> bool:
    """Whether the handle's server reads any tensor in place, since it runs in this process."""
    channel = handle._servers
    return isinstance(channel, Channel) and channel.transports.in_process is not None


def shared_empty(handle: Handle, shape: tuple[int, ...], dtype: Any, device: Any) -> Any:
    """Like `torch.empty`, but where possible in memory from which the server reads in place.

    It may be used only on the stream that is current now.
    """
    torch, channel = sys.modules["torch"], handle._servers
    count = math.prod(shape)
    if (
        count
        and isinstance(channel, Channel)
        and channel.transports.in_process is None
        and (same_host := channel.transports.same_host) is not None
    ):
        kind = torch_kind(device)
        size = count * dtype.itemsize
        # The call that sends the tensor will meet the failure again, and knows what to do.
        with suppress(AttemptError):
            if lease := same_host.lend(size, kind, deadline_after(channel.timeout)):
                return tensor_over(lease, tuple(shape), dtype, device)
    return torch.empty(shape, dtype=dtype, device=device)


def tensor_over(window: Window, shape: tuple[int, ...], dtype: Any, device: Any) -> Any:
    """A tensor that keeps the window alive."""
    torch = sys.modules["torch"]
    is_float = dtype.is_floating_point and dtype != torch.bfloat16
    window.show_as(shape, f"<{'f' if is_float else 'i'}{dtype.itemsize}")
    if device.type == "cpu":
        tensor = torch.from_numpy(np.asarray(window))
    else:
        tensor = torch.as_tensor(window, device=device)
    return tensor if tensor.dtype == dtype else tensor.view(dtype).data


def whole_buffer(buffer: Buffer, dtype: Any, device: Any) -> Any:
    """A flat tensor over a buffer, for use during a call only."""
    if (tensor := buffer.tensors.get(dtype)) is None:
        shape = (buffer.size // dtype.itemsize,)
        # Later calls write to it, and may be outside inference mode.
        with sys.modules["torch"].inference_mode(False):
            tensor = buffer.tensors[dtype] = tensor_over(Window(buffer), shape, dtype, device)
    return tensor
