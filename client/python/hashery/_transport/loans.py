"""Staging buffers that are lent out as the memory of a caller's tensors, to save a copy.

A tensor library wraps a Lease, and keeps it for as long as any tensor or view uses its memory.
Only once the Lease has died does its buffer serve another call.
"""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hashery._tensors.cuda import Elements, Gpu, GpuArray
from hashery._transport.staging import MOST_LENT_HOST_BYTES, Buffer, Window, size_class

# For all of one connection's loans, idle or not. Past these, tensors are copied.
_MOST_BYTES = 2**32
_MOST_LOANS = 64
# An idle buffer is freed once this many loans have not needed it.
_MOST_IDLE_TURNS = 256


@dataclass(eq=False, slots=True)
class Loan:
    buffer: Buffer
    # The only stream that may use it. None for results, which a user may read on any stream.
    stream: int | None
    turn: int = 0
    # False if the server has forgotten the buffer, or may still be using it.
    is_sound: bool = True


class Lease(Window):
    def __init__(self, loan: Loan, returned: deque[Loan]) -> None:
        super().__init__(loan.buffer)
        self.loan, self._returned = loan, returned

    def keeping(self, view: Elements) -> Elements:
        """A view of the buffer, made anew so that the loan lasts for as long as it does."""
        if isinstance(view, GpuArray):
            return replace(view, owner=self)
        assert isinstance(view, np.ndarray)
        self.show_as((self.loan.buffer.size,), "|u1")
        offset = view.ctypes.data - self._address
        return np.ndarray(view.shape, view.dtype, np.asarray(self), offset)

    def __del__(self) -> None:
        # This runs on any thread and at any moment, so it takes no lock.
        if self.loan.is_sound:
            self._returned.append(self.loan)


class Loans:
    def __init__(self, to_free: deque[int]) -> None:
        self._to_free = to_free
        self._returned: deque[Loan] = deque()
        self._lock = threading.RLock()
        # Changed under _lock. `out` is replaced and never changed, so it can be read without.
        self.out: tuple[Loan, ...] = ()
        self._idle: list[Loan] = []
        self._turn = 0

    def lend_idle(self, size: int, gpu: Gpu | None, stream: int | None) -> Lease | None:
        """Not a much larger buffer, which a small tensor would then keep from better use."""
        most = 2 * size_class(size)
        with self._lock:
            self._collect()
            for loan in reversed(self._idle):
                buffer = loan.buffer
                if size <= buffer.size <= most and buffer.gpu is gpu and loan.stream == stream:
                    self._idle.remove(loan)
                    if buffer.is_shared:
                        return self._lease(loan)
                    self._drop(loan)
        return None

    def lend_new(
        self, size: int, gpu: Gpu | None, stream: int | None, allocate: Callable[[], Buffer | None]
    ) -> Lease | None:
        """None if too much is out on loan, or if there is no buffer to be had."""
        with self._lock:
            if not self._make_room(size_class(size), gpu):
                return None
        if (buffer := allocate()) is None:
            return None
        with self._lock:
            return self._lease(Loan(buffer, stream))

    def give_up(self, loan: Loan) -> None:
        """Never uses a buffer again. Its tensors stay valid, and it is unmapped with the last."""
        with self._lock:
            if loan.is_sound:
                loan.is_sound = False
                self.out = tuple(other for other in self.out if other is not loan)
                self._to_free.append(loan.buffer.number)

    def drop_idle(self) -> bool:
        """Whether there were any."""
        with self._lock:
            self._collect()
            idle, self._idle = self._idle, []
        for loan in idle:
            self._drop(loan)
        return bool(idle)

    def give_up_all(self) -> None:
        with self._lock:
            for loan in self.out:
                self.give_up(loan)
            self.drop_idle()

    def _collect(self) -> None:
        self._turn += 1
        while self._returned:
            if (loan := self._returned.popleft()).is_sound:
                self.out = tuple(other for other in self.out if other is not loan)
                loan.turn = self._turn
                self._idle.append(loan)
        while self._idle and self._idle[0].turn < self._turn - _MOST_IDLE_TURNS:
            self._drop(self._idle.pop(0))

    def _lease(self, loan: Loan) -> Lease:
        self.out += (loan,)
        return Lease(loan, self._returned)

    def _make_room(self, size: int, gpu: Gpu | None) -> bool:
        def fits(loans: tuple[Loan, ...]) -> bool:
            held = sum(loan.buffer.size for loan in loans)
            return len(loans) < _MOST_LOANS and held + size <= _MOST_BYTES

        on_host = sum(x.buffer.size for x in (*self.out, *self._idle) if x.buffer.gpu is None)
        # To free host memory and pin other would take longer than the copy that it saves.
        if not fits(self.out) or (gpu is None and on_host + size > MOST_LENT_HOST_BYTES):
            return False
        while not fits((*self.out, *self._idle)):
            self._drop(self._idle.pop(0))
        return True

    def _drop(self, loan: Loan) -> None:
        loan.buffer.close()
        self._to_free.append(loan.buffer.number)
