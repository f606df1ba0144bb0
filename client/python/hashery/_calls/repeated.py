"""The short way for a call whose one list is a PyTorch tensor, to a server on this host.

A small call takes the server less time than Python needs to build the usual request. So each kind
of call keeps its request, and later ones write only what has changed.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from typing import Any

from hashery._calls.reply import Reply, Result
from hashery._calls.request import Request
from hashery._channel import Channel
from hashery._protocol import DTYPES, Message
from hashery._tensors.libraries import torch_kind
from hashery._transport.in_process import Line
from hashery._transport.same_host import Stager
from hashery._transport.staging import PADDING_BYTES
from hashery._transports import NEAR_TRANSPORTS

_MOST_KINDS = 256
# A message never frees the values that were overwritten in it, so it is made anew after a while.
_MOST_USES = 1000

# A request is taken out while it is in use, so threads need no lock.
_idle: dict[Hashable, RepeatedRequest[Any]] = {}


def has_short_way(servers: object, given: Any) -> bool:
    torch = sys.modules.get("torch")
    return (
        torch is not None
        and type(given) is torch.Tensor
        and given.layout is torch.strided
        and not (given.is_nested or given.is_neg())
        and isinstance(servers, Channel)
        and servers.transports.in_use in NEAR_TRANSPORTS
    )


def run_repeated(
    channel: Any,
    tensor: Any,
    settings: Hashable,
    make: Callable[[], RepeatedRequest[Result] | None],
    seen: Any = None,
) -> Result | None:
    """None, with nothing sent, if the call must go the usual way.

    `settings` stands for all that `make` depends on, beside the tensor's dtype and device.
    """
    signature = settings, tensor.dtype, tensor.device
    request = _idle.pop(signature, None)
    if request is None and (tensor.is_cpu or torch_kind(tensor.device).gpu is not None):
        request = make()
    if request is None:
        return None
    try:
        request.through(seen)
        return request.run(channel, tensor)
    finally:
        if request.uses_left > 0:
            if len(_idle) >= _MOST_KINDS:
                _idle.clear()
            _idle[signature] = request


class RepeatedRequest(Request[Result]):
    stages_itself = True
    # Beside a trainer the GPU answers late, and a sleeping thread would wake later still.
    polling_seconds = 1e-3

    def __init__(self, method: str, field: str, dtype: str, device: Any) -> None:
        """`field` is the message's list, which has that dtype."""
        super().__init__(method, self._read)
        self.uses_left = _MOST_USES
        self.is_on_gpu = device.type != "cpu"
        self._torch, self._device, self._field = sys.modules["torch"], device, field
        self._list = getattr(self.message, field)
        self._list.dtype = DTYPES[dtype]
        self._shape: Any = None
        # For one call: the list, and the results that were allocated before the reply came.
        self._input: Any = None
        self._made: list[Any] = []

    def run(self, channel: Channel, tensor: Any) -> Result | None:
        if (shape := tensor.shape) != self._shape:
            if (reply_bytes := self._reply_bytes_for(shape)) is None:
                return None
            self._list.shape[:] = self._shape = shape
            self.input_bytes, self.reply_bytes = tensor.nbytes, reply_bytes
        if max(self.input_bytes, self.reply_bytes) > channel.transports.max_message_bytes // 2:
            return None
        self._input, self.kind = tensor.contiguous(), torch_kind(self._device)
        try:
            return channel.call(self)
        finally:
            self._input, self._made, self.tensors = None, [], []
            self.uses_left -= 1

    def stage_with(self, stager: Stager) -> bool:
        size = self.input_bytes
        can_stage = not self.tensors and stager.can_reach(self.kind)
        buffer = stager.take_own(size + self.reply_bytes + PADDING_BYTES) if can_stage else None
        if buffer is None:
            self.attach_inputs()
            return False
        offset = buffer.reserve(size)
        buffer.copy_bytes(buffer.address + offset, self._input.data_ptr(), size, self.kind.stream)
        staged = self._list.staged
        staged.buffer, staged.offset = buffer.number, offset
        stager.offer_for_reply(buffer)
        return True

    def place_on(self, line: Line) -> None:
        staged = self._list.staged
        staged.buffer, staged.offset = line.add(self._input.data_ptr(), self.input_bytes), 0

    def attach_inputs(self) -> None:
        self.uses_left = 0
        if not self.tensors:
            self.tensors = [(self._list, torch_kind(self._device).view(self._field, self._input))]

    def _reply_bytes_for(self, shape: Any) -> int | None:
        """None for a shape that needs the usual request, as a wrong or an empty one does."""
        raise NotImplementedError

    def _read(self, reply: Reply) -> Result:
        raise NotImplementedError

    def _filled(self, result: Any, reply: Reply, tensor: Message) -> Any:
        """`result` has the tensor's dtype and shape."""
        # A usual request's reply may be staged on another device than `result`.
        is_filled = not self.tensors and reply.fill(tensor, result.data_ptr(), result.nbytes)
        return result if is_filled else reply.array(tensor)
