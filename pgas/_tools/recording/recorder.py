"""Calls and waits, as events.

A call is an event, and so is each `await` or `wait()` of a request that has not finished. But a
wait that follows its call at once, on the same line, makes one event with it.
"""

import asyncio
import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from time import monotonic_ns
from typing import Any, NamedTuple

from pgas_protocol.journal import FAILED, FINISHED, GIVEN_UP, NEVER_ENDED, Event

from ..._binding import Request, engine
from ..lines import UNKNOWN, current_line
from . import volumes
from .volumes import Volume
from .writer import Place, Writer

_OUTCOMES = {"finished": FINISHED, "failed": FAILED, "pending": GIVEN_UP}
_ONLY_FETCH = ("get", "atomic_fetch")


class _Call(NamedTuple):
    place: Place
    event: Event


class _Wait(NamedTuple):
    place: Place
    event: Event
    row: int | None


class Recorder:
    def __init__(self, writer: Writer) -> None:
        self.is_on = True
        self._writer = writer
        self._lock = threading.RLock()
        self._calls = weakref.WeakKeyDictionary[Request[Any], _Call]()
        self._main_thread = threading.main_thread().ident
        os.register_at_fork(after_in_child=self._turn_off)

    def _turn_off(self) -> None:
        """The child shares the journal's memory."""
        self.is_on = False

    def _thread(self) -> int:
        return 0 if threading.get_ident() == self._main_thread else threading.get_native_id()

    def begin_call(
        self, category: str, name: str, given: Mapping[str, Any]
    ) -> Callable[[object, bool, engine.Transfer | None], None] | None:
        if not self.is_on:
            return None
        volume = volumes.NOTHING
        if category == "collective":  # now, since the call may overwrite its counts
            with contextlib.suppress(Exception):
                volume = volumes.of_collective(name, given)
        start = monotonic_ns()

        def end_call(result: object, has_failed: bool, transfer: engine.Transfer | None) -> None:
            if has_failed:
                self._note_call(category, name, start, volumes.NOTHING, FAILED, None)
            else:
                moved = volumes.of_transfer(transfer) if transfer else volume
                self._note_call(category, name, start, moved, FINISHED, result)

        return end_call

    def _note_call(
        self, category: str, name: str, start: int, volume: Volume, outcome: int, result: object
    ) -> None:
        end, line, writer = monotonic_ns(), current_line(), self._writer
        nbytes, peer, n_peers, shares = volume
        with self._lock:
            place = writer.place(category, name, line)
            for pe, share in shares:
                writer.add_traffic(pe, *((0, share) if name in _ONLY_FETCH else (share, 0)))
            event = Event(
                start, 0, end, nbytes, place.number, self._thread(), peer, n_peers, outcome
            )
            writer.add_call(place, event)
            if isinstance(result, Request) and engine.state_of(result) == "pending":
                self._calls[result] = _Call(place, event)

    def begin_wait(
        self, request: Request[Any]
    ) -> Callable[[asyncio.Future[None] | None], None] | None:
        """The engine calls the result once it has done what it can, with the task's future."""
        if not self.is_on:
            return None
        line, writer = current_line(), self._writer
        with self._lock:
            call = self._calls.get(request)
            if call is None:  # pgas waits for a purpose of its own
                wait = self._open(writer.place("job", engine.name_of(request) or "request", line))
            elif line is UNKNOWN:  # the request runs as a task
                wait = self._open(call.place, call.event)
            else:
                place = writer.place(call.place.category, call.place.name, line)
                is_same = place is call.place and call.event.thread == self._thread()
                wait = self._open(place, call.event, is_same and writer.take_back(call.event))
        return functools.partial(self._end_wait, wait, request)

    def _end_wait(
        self, wait: _Wait, request: Request[Any], future: asyncio.Future[None] | None
    ) -> None:
        if future is not None and not future.done():
            future.add_done_callback(functools.partial(self._end_wait, wait, request))
        elif future is not None and future.cancelled():
            self._close(wait, GIVEN_UP)
        else:
            self._close(wait, _OUTCOMES[engine.state_of(request)])

    @contextlib.contextmanager
    def waiting(self, category: str, name: str) -> Iterator[None]:
        """For a call that has no request, and waits from start to end."""
        line, outcome = current_line(), GIVEN_UP
        with self._lock:
            place = self._writer.place(category, name, line)
            place.calls += 1
            wait = self._open(place)
        try:
            yield
            outcome = FINISHED
        except Exception:
            outcome = FAILED
            raise
        finally:
            self._close(wait, outcome)

    def _open(self, place: Place, call: Event | None = None, continues: bool = False) -> _Wait:
        now = monotonic_ns()
        start, nbytes = (call.start, call.nbytes) if call and continues else (now, -1)
        peers = (call.peer, call.n_peers) if call else (-1, 0)
        event = Event(start, now, 0, nbytes, place.number, self._thread(), *peers, NEVER_ENDED)
        return _Wait(place, event, self._writer.open_wait(place, event))

    def _close(self, wait: _Wait, outcome: int) -> None:
        if self.is_on:
            with self._lock:
                event = wait.event._replace(end=monotonic_ns(), outcome=outcome)
                self._writer.close_wait(wait.place, event, wait.row)
