"""The progress loop: advances pending requests, and sleeps while none can advance.

Whatever is pending has a Source, a state machine that never sleeps. Progress steps the sources
from the event loop, or from a thread in `Request.wait`. Before it sleeps it arms this PE's bell
with their topics, and then steps them once more, so no change can slip in between. Plain stores
ring no bell, so it also looks on a timer.
"""

import abc
import asyncio
import contextlib
import functools
import math
import numbers
import operator
import os
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ._arguments import show
from ._binding import Request, fast, lib
from ._errors import ArgumentError, PgasError, StateError, label
from ._node import Node

_FIRST_NAP = 0.001
_LONGEST_NAP = 0.02
_ALL_TOPICS = 2**64 - 1


class Source(abc.ABC):
    """Something that settles requests. A pending Request calls `suspend`, `wait` and `poll`."""

    # Whether a plain store, which rings no bell, can end the wait. Only then is haste any use.
    watches_user_memory = False

    def __init__(self, progress: "Progress", topic: int) -> None:
        self.progress = progress
        self.topic = topic

    @abc.abstractmethod
    def advance(self, spin: bool) -> bool:
        """Do what can be done now, under the lock. True if it stopped only to let others run."""

    @abc.abstractmethod
    def describe(self) -> str:
        """What is being waited for."""

    def suspend(self, request: Request[Any], spin: bool) -> asyncio.Future[None] | None:
        return self.progress.suspend(request, self, spin)

    def wait(self, request: Request[Any], timeout: object) -> None:
        self.progress.wait(request, self, timeout)

    def poll(self, _request: Request[Any], spin: bool) -> None:
        self.progress.poll(self, spin)


class _Awaited(NamedTuple):
    source: Source
    futures: set[asyncio.Future[None]]


class Progress:
    def __init__(self, node: Node) -> None:
        self.node = node
        # One lock for all sources. Transfers need none.
        self.lock = threading.RLock()
        self._running: dict[Source, None] = {}  # these advance whether awaited or not
        self._awaited: dict[Request[Any], _Awaited] = {}
        self._blocked_threads = 0
        self._loop: asyncio.AbstractEventLoop | None = None
        self._turn_is_due = False
        self._timer: asyncio.TimerHandle | None = None
        self._nap = _LONGEST_NAP

    # For sources, which hold the lock

    def keep_running(self, source: Source) -> None:
        self._running[source] = None
        self.use_running_loop()
        self._ask_for_turn()
        self._wake_threads()

    def stop_running(self, source: Source) -> None:
        self._running.pop(source, None)

    def finish(self, request: Request[Any], result: object) -> None:
        fast.settle(request, result, False)
        self._wake_awaiters(request)

    def fail(self, request: Request[Any], error: BaseException, name: str) -> None:
        if isinstance(error, PgasError):
            error.__traceback__ = None  # the awaiter's frames are the ones that matter
        fast.settle(request, label(error, name), True)
        self._wake_awaiters(request)

    def _wake_awaiters(self, request: Request[Any]) -> None:
        self._wake_threads()
        awaited = self._awaited.pop(request, None)
        for future in awaited.futures if awaited else ():
            _call_in(future.get_loop(), _resolve, future, at_once=True)

    def _wake_threads(self) -> None:
        if self._blocked_threads:
            lib.pgas_bell_ring_own(self.node.core, _ALL_TOPICS)

    # For threads

    def poll(self, source: Source, spin: bool) -> None:
        self.node.check_not_forked()
        with self.lock:
            _advance(self._with_running(source), spin)

    def wait(self, request: Request[Any], source: Source, timeout: object) -> None:
        self.node.check_not_forked()
        deadline = time.monotonic() + _as_seconds(timeout)
        nap = _first_nap(source)
        with self.lock:
            source.advance(spin=timeout != 0)
        while fast.is_pending(request):
            with self.lock:
                sources = self._with_running(source)
                rings = lib.pgas_bell_arm_thread(self.node.core, _topics(sources))
                busy = _advance(sources, spin=False)
                if not fast.is_pending(request):
                    return
                time_left = deadline - time.monotonic()
                if time_left <= 0:
                    raise TimeoutError(
                        f"PE {self.node.core.my_pe}: after {timeout} s, {source.describe()}"
                    )
                self._blocked_threads += 1
            try:
                lib.pgas_bell_sleep(self.node.core, rings, 0 if busy else min(nap, time_left))
            finally:
                with self.lock:
                    self._blocked_threads -= 1
            nap = min(2 * nap, _LONGEST_NAP)
            with self.lock:
                source.advance(spin=source in self._running)

    def _with_running(self, *sources: Source) -> list[Source]:
        """Collectives come first, since the wait to leave the job depends on them."""
        return list(self._running | dict.fromkeys(sources))

    # For the event loop

    def suspend(
        self, request: Request[Any], source: Source, spin: bool
    ) -> asyncio.Future[None] | None:
        """A future for one task to wait on, or None if the request has been settled."""
        self.node.check_not_forked()
        with self.lock:
            source.advance(spin)
            if not fast.is_pending(request):
                return None
            loop = asyncio.get_running_loop()
            if loop is not self._loop:
                if self._awaited and self._has_running_loop():
                    error = StateError(
                        "another thread's event loop is awaiting requests; "
                        "use request.wait() in this thread"
                    )
                    raise label(error, "await")
                self._attach(loop)
            future = loop.create_future()
            future.add_done_callback(functools.partial(self._forget, request))
            self._awaited.setdefault(request, _Awaited(source, set())).futures.add(future)
            self._nap = min(self._nap, _first_nap(source))
            self._ask_for_turn()
            next(future.__await__())  # marks it as one that a task may be suspended on
            return future

    def _forget(self, request: Request[Any], future: asyncio.Future[None]) -> None:
        if not future.cancelled():
            return
        with self.lock:
            if awaited := self._awaited.get(request):
                awaited.futures.discard(future)
                if not awaited.futures:
                    del self._awaited[request]

    def use_running_loop(self) -> None:
        """Let this thread's loop, if it has one, drive progress, unless another does."""
        loop = _running_loop()
        with self.lock:
            if loop is not None and loop is not self._loop and not self._has_running_loop():
                self._attach(loop)

    def _has_running_loop(self) -> bool:
        return self._loop is not None and self._loop.is_running()

    def _attach(self, loop: asyncio.AbstractEventLoop) -> None:
        """An earlier loop may belong to another thread, so its callbacks retire by themselves."""
        self._loop, self._turn_is_due, self._timer = loop, False, None
        self._nap = _LONGEST_NAP
        loop.add_reader(self.node.bell_fd, self._on_bell, loop)

    def wind_up(self) -> None:
        """Settle what is awaited, now that the job is over, and let go of the loop."""
        with self.lock:
            _advance(self._sources(), spin=False)
            lib.pgas_bell_disarm_loop(self.node.core)
            if self._loop is not None and self._loop is _running_loop():
                self._loop.remove_reader(self.node.bell_fd)
                if self._timer is not None:
                    self._timer.cancel()
            self._loop = self._timer = None

    def _sources(self) -> list[Source]:
        return self._with_running(*(awaited.source for awaited in self._awaited.values()))

    def _ask_for_turn(self) -> None:
        if self._loop is not None and not self._turn_is_due:
            self._turn_is_due = True
            _call_in(self._loop, self._on_turn_due, self._loop)

    def _on_turn_due(self, loop: asyncio.AbstractEventLoop) -> None:
        with self.lock:
            if loop is self._loop:
                self._turn_is_due = False
                self._turn(loop, spin=False)

    def _on_bell(self, loop: asyncio.AbstractEventLoop) -> None:
        with self.lock:
            if loop is not self._loop:
                loop.remove_reader(self.node.bell_fd)
                return
            with contextlib.suppress(BlockingIOError):
                os.eventfd_read(self.node.bell_fd)
            self._turn(loop, spin=True)

    def _on_timer(self, loop: asyncio.AbstractEventLoop) -> None:
        with self.lock:
            if loop is self._loop:
                self._timer = None
                self._nap = min(2 * self._nap, _LONGEST_NAP)
                self._turn(loop, spin=False)

    def _turn(self, loop: asyncio.AbstractEventLoop, spin: bool) -> None:
        if spin:  # a collective that has moved on by a round will soon move on by the next
            _advance(list(self._running), spin=True)
        if sources := self._sources():
            lib.pgas_bell_arm_loop(self.node.core, _topics(sources))
            if _advance(sources, spin=False):
                self._ask_for_turn()
        if not self._running and not self._awaited:
            lib.pgas_bell_disarm_loop(self.node.core)
        elif self._timer is None:
            self._timer = loop.call_later(self._nap, self._on_timer, loop)


def _first_nap(source: Source) -> float:
    return _FIRST_NAP if source.watches_user_memory else _LONGEST_NAP


def _advance(sources: list[Source], spin: bool) -> bool:
    return sum(source.advance(spin) for source in sources) > 0


def _topics(sources: Iterable[Source]) -> int:
    return functools.reduce(operator.or_, (source.topic for source in sources))


def _as_seconds(timeout: object) -> float:
    if timeout is None:
        return math.inf
    if isinstance(timeout, numbers.Real) and not math.isnan(timeout):
        return float(timeout)
    raise label(ArgumentError(f"timeout must be seconds or None, not {show(timeout)}"), "wait")


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _call_in(
    loop: asyncio.AbstractEventLoop,
    callback: Callable[[Any], None],
    argument: object,
    at_once: bool = False,
) -> None:
    if loop is not _running_loop():
        with contextlib.suppress(RuntimeError):  # it is closed, and so is all that waited in it
            loop.call_soon_threadsafe(callback, argument)
    elif at_once:
        callback(argument)
    else:
        loop.call_soon(callback, argument)


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
