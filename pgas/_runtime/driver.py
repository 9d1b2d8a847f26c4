"""The callbacks through which one event loop drives progress: a bell, a timer, and "soon"."""

import asyncio
import contextlib
import enum
import os
from collections.abc import Callable

FIRST_NAP = 0.001
LONGEST_NAP = 0.02


class Outlook(enum.Enum):
    IDLE = enum.auto()
    WAITING = enum.auto()
    BUSY = enum.auto()


class Driver:
    """`turn(spin)` advances everything, and says what is left to do."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, bell_fd: int, turn: Callable[[bool], Outlook]
    ) -> None:
        self._loop, self._bell_fd, self._turn = loop, bell_fd, turn
        self._turn_is_due = self._retired = False
        self._timer: asyncio.TimerHandle | None = None
        self._nap = LONGEST_NAP
        loop.add_reader(bell_fd, self._on_bell)

    def ask_for_turn(self, nap: float) -> None:
        """From any thread. The timer then backs off from at most `nap`."""
        self._nap = min(self._nap, nap)
        if not self._turn_is_due:
            self._turn_is_due = True
            call_in(self._loop, self._on_turn_due)

    def retire(self) -> None:
        """From any thread. In another thread's loop the bell stays, since a turn is harmless."""
        self._retired = True
        if self._loop is running_loop():
            self._loop.remove_reader(self._bell_fd)
            if self._timer is not None:
                self._timer.cancel()

    def _on_turn_due(self) -> None:
        self._turn_is_due = False
        self._take_turn(spin=False)

    def _on_bell(self) -> None:
        with contextlib.suppress(BlockingIOError):  # another loop was quicker
            os.eventfd_read(self._bell_fd)
        self._take_turn(spin=True)

    def _on_timer(self) -> None:
        self._timer = None
        self._nap = min(2 * self._nap, LONGEST_NAP)
        self._take_turn(spin=False)

    def _take_turn(self, spin: bool) -> None:
        outlook = self._turn(spin)
        if outlook is Outlook.BUSY:
            self.ask_for_turn(self._nap)
        elif outlook is Outlook.WAITING and self._timer is None and not self._retired:
            self._timer = self._loop.call_later(self._nap, self._on_timer)


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def call_in(loop: asyncio.AbstractEventLoop, callback: Callable[[], None]) -> None:
    if loop is running_loop():
        loop.call_soon(callback)
    else:
        with contextlib.suppress(RuntimeError):  # it is closed, and so is all that waited in it
            loop.call_soon_threadsafe(callback)
