"""The progress loop: advances pending requests, and sleeps while none can advance.

Whatever is pending has a Source, a state machine that never sleeps. Progress steps the sources
from the event loop, or from a thread in `Request.wait`. Before it sleeps it arms this PE's bell
with their topics, and then steps them once more, so no change can slip in between. Plain stores
ring no bell, so it also looks on a timer.
"""

import abc
import asyncio
import functools
import operator
import threading
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from pgas_protocol.text import name_pes

from .._binding import Request, fast, lib
from .._errors import MismatchError, PgasError, label
from . import driver
from .driver import Driver, Outlook, call_in, running_loop
from .node import Node

ALL_TOPICS = 2**64 - 1
_MOST_MISMATCHES_KEPT = 64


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

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """The call that is waiting."""

    @abc.abstractmethod
    def awaited_pes(self) -> list[int]:
        """In the world, as far as this PE knows. Takes no lock, since a signal handler asks."""

    def describe(self) -> str:
        pes = self.awaited_pes()
        return f"{self.name} is still waiting" + (f" for {name_pes(pes)}" if pes else "")

    def suspend(self, request: Request[Any], spin: bool) -> asyncio.Future[None] | None:
        return self.progress.suspend(request, self, spin)

    def wait(self, request: Request[Any], timeout: float) -> None:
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
        self.drivers: dict[asyncio.AbstractEventLoop, Driver] = {}
        self.early_teams: set[Any] = set()  # across nodes, with a collective that a door began
        self._mismatches: list[tuple[Request[Any], MismatchError]] = []
        fast.set_progress_hook(self.poll_running)

    # For sources, which hold the lock

    def keep_running(self, source: Source) -> None:
        self._running[source] = None
        self._ask_for_turn(source)
        self._wake_threads()

    def stop_running(self, source: Source) -> None:
        self._running.pop(source, None)

    def finish(self, request: Request[Any], result: object) -> None:
        fast.settle(request, result, False)
        self._wake_awaiters(request)

    def fail(self, request: Request[Any], error: BaseException, name: str) -> None:
        if isinstance(error, PgasError):
            error.__traceback__ = None  # the awaiter's frames are the ones that matter
        if isinstance(error, MismatchError):  # it must be raised, by the request or on leaving
            unreported = [pair for pair in self._mismatches if not fast.has_raised(pair[0])]
            self._mismatches = [*unreported[:_MOST_MISMATCHES_KEPT], (request, error)]
        fast.settle(request, label(error, name), True)
        self._wake_awaiters(request)

    def _wake_awaiters(self, request: Request[Any]) -> None:
        self._wake_threads()
        awaited = self._awaited.pop(request, None)
        for future in awaited.futures if awaited else ():
            _resolve(future)

    def _wake_threads(self) -> None:
        if self._blocked_threads:
            lib.pgas_bell_ring_own(self.node.core, ALL_TOPICS)

    # For threads

    def poll(self, source: Source, spin: bool) -> None:
        self.node.check_not_forked()
        with self.lock:
            _advance(self._with_running(source), spin)

    def poll_running(self) -> None:
        """For a thread whose own requests need no help. Whoever has the lock is doing it anyway."""
        has_work = (self._running or self.early_teams) and not self.node.core.forked
        if has_work and self.lock.acquire(blocking=False):
            try:
                _advance(self._with_running(), spin=False)
            finally:
                self.lock.release()

    def wait(self, request: Request[Any], source: Source, timeout: float) -> None:
        self.node.check_not_forked()
        deadline = time.monotonic() + timeout
        nap = _first_nap(source)
        with self.lock:
            source.advance(spin=timeout > 0)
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
                        f"PE {self.node.world_pe}: after {timeout:g} s, {source.describe()}"
                    )
                self._blocked_threads += 1
            try:
                lib.pgas_bell_sleep(self.node.core, rings, 0 if busy else min(nap, time_left))
            finally:
                with self.lock:
                    self._blocked_threads -= 1
            nap = min(2 * nap, driver.LONGEST_NAP)
            with self.lock:
                source.advance(spin=source in self._running)

    def _with_running(self, *sources: Source) -> list[Source]:
        """Collectives come first, since the wait to leave the job depends on them."""
        for team in list(self.early_teams):
            team._hand_over()
        return list(self._running | dict.fromkeys(sources))

    # For event loops

    def suspend(
        self, request: Request[Any], source: Source, spin: bool
    ) -> asyncio.Future[None] | None:
        """A future for one task to wait on, or None if the request has been settled."""
        self.node.check_not_forked()
        with self.lock:
            source.advance(spin)
            if not fast.is_pending(request):
                return None
            future = asyncio.get_running_loop().create_future()
            future.add_done_callback(functools.partial(self._forget, request))
            self._awaited.setdefault(request, _Awaited(source, set())).futures.add(future)
            self._ask_for_turn(source)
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
        """Let this thread's loop, if it has one, drive progress from now on."""
        loop = running_loop()
        if loop is not None and loop not in self.drivers:
            with self.lock:
                for closed in [old for old in self.drivers if old.is_closed()]:
                    del self.drivers[closed]
                if loop not in self.drivers:
                    self.drivers[loop] = Driver(loop, self.node.bell_fd, self._turn)

    def _ask_for_turn(self, source: Source) -> None:
        """Of every loop, since there is no telling which will go on running."""
        self.use_running_loop()
        for each in list(self.drivers.values()):
            each.ask_for_turn(_first_nap(source))

    def _turn(self, spin: bool) -> Outlook:
        with self.lock:
            if spin:  # a collective that has moved on by a round will soon move on by the next
                _advance(list(self._running), spin=True)
            if sources := self._sources():
                lib.pgas_bell_arm_loop(self.node.core, _topics(sources))
                if _advance(sources, spin=False):
                    return Outlook.BUSY
            if self._running or self._awaited:
                return Outlook.WAITING
            lib.pgas_bell_disarm_loop(self.node.core)
            return Outlook.IDLE

    def _sources(self) -> list[Source]:
        return self._with_running(*(awaited.source for awaited in self._awaited.values()))

    # For the end of the job

    def raise_unreported_mismatch(self) -> None:
        for request, error in self._mismatches:
            if not fast.has_raised(request):
                raise error

    def wind_up(self) -> None:
        """Settle what is awaited, now that the job is over, and let go of the loops."""
        with self.lock:
            self._turn(spin=False)
            self._mismatches.clear()
            while self.drivers:
                self.drivers.popitem()[1].retire()


def _first_nap(source: Source) -> float:
    return driver.FIRST_NAP if source.watches_user_memory else driver.LONGEST_NAP


def _advance(sources: list[Source], spin: bool) -> bool:
    return sum(source.advance(spin) for source in sources) > 0


def _topics(sources: Iterable[Source]) -> int:
    return functools.reduce(operator.or_, (source.topic for source in sources))


def _resolve(future: asyncio.Future[None]) -> None:
    if future.get_loop() is not running_loop():
        call_in(future.get_loop(), functools.partial(_resolve, future))
    elif not future.done():
        future.set_result(None)
