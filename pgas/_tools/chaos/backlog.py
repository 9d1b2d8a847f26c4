"""The transfers that this PE holds back, and the courier thread that sees them off in the end.

A parcel is held until it is *wanted*: by an await, by a call that completes it, or because its time
is up. It then starts as soon as fences and pauses allow. All of this is under the progress lock.
"""

import itertools
import math
import sys
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterable
from typing import Any

from ..._binding import Request, lib
from ..._errors import PgasError, label
from ..._runtime.condition import NOT_YET, when
from ..._runtime.driver import LONGEST_NAP
from ..._runtime.flights import Flights
from ..._runtime.progress import ALL_TOPICS, Progress
from ..lines import Site, calling_site
from .dice import Dice
from .order import Fences, worst_order
from .parcel import Cargo, Leg, Parcel
from .witness import Witness

_MOST_PARCELS = 512
_MOST_FAILURES_KEPT = 64
_MOST_NBYTES: int = lib.PGAS_NET_ROOM


class Backlog:
    """It lasts for one session."""

    def __init__(self, progress: Progress, flights: Flights, seed: int) -> None:
        self._progress, self._flights = progress, flights
        self._dice = Dice(seed, progress.node.world_pe)
        self._fences = Fences()
        self._serials = itertools.count()
        self._parcels: dict[Parcel, None] = {}  # all that are not complete, oldest first
        self._wanted: dict[Parcel, None] = {}  # some of them, in the order of their starts
        self._nbytes = 0
        self._failed: list[Parcel] = []  # oldest first
        self._reported: set[Site] = set()
        self._is_advancing = self._is_closed = False
        self._alarm = math.inf
        self._torn_until = 0.0  # nothing starts within a tear, which would undo the chosen order
        self._lock = threading.Condition(progress.lock)
        threading.Thread(target=self._run_courier, name="pgas-chaos", daemon=True).start()

    # Transfers

    def hold(
        self,
        cargo: Cargo,
        legs: Callable[[bool], list[Leg]],
        witness: Witness | None,
        deliver: Callable[[], Any],
    ) -> Request[Any]:
        """`legs` is told whether to tear the transfer in two. It has the lock, and may refuse."""
        site = calling_site()
        self._make_room()
        with self._lock:
            gap = self._dice.tear(site) if cargo.may_tear else 0
            parcel = Parcel(cargo, site, legs(gap > 0), witness, deliver)
            parcel.serial, parcel.lot, parcel.gap = next(self._serials), self._dice.lot(), gap
            parcel.due = time.monotonic() + self._dice.hold(site)
            self._set_alarm(parcel.due)
            self._parcels[parcel] = None
            self._nbytes += cargo.nbytes
            self._fences.enter(parcel)

            def outcome() -> Any:
                if parcel.error is None:
                    return parcel.result
                parcel.failed_request = parcel.request()
                raise parcel.error

            request = self._request(cargo.name, [parcel], outcome, lambda: self._rivals(parcel))
            parcel.request = weakref.ref(request)
            return request

    def _make_room(self) -> None:
        while len(self._parcels) >= _MOST_PARCELS or self._nbytes > _MOST_NBYTES:
            with self._lock:
                if self._is_advancing or not self._parcels:  # a signal handler cannot wait here
                    return
                older = list(self._parcels)[: (len(self._parcels) + 1) // 2]
            self._request("waiting for room", older, lambda: None).wait()

    def _rivals(self, parcel: Parcel) -> list[Parcel]:
        """The later ones that had best overtake it. Else `gather` would keep the calls' order."""
        later = itertools.takewhile(lambda p: p is not parcel, reversed(self._unfinished()))
        return [p for p in later if p.request() is not None or p.cargo.array == parcel.cargo.array]

    # Completion and order

    def fence(self, ctx: object) -> None:
        with self._lock:
            self._fences.fence(ctx)

    def quiet(self, name: str, ctx: object, pes: Collection[int] | None = None) -> Request[None]:
        parcels = [p for p in self._unfinished() if p.cargo.ctx is ctx]
        if pes is not None:
            parcels = [p for p in parcels if not p.cargo.pes.isdisjoint(pes)]
        return self._request(name, parcels, self.raise_failure)

    def completion(self, scope: int) -> Callable[[bool], bool]:
        """For what acts whether awaited or not: a barrier, a release, a free, and leaving."""
        with self._lock:
            takes_all = scope >= lib.PGAS_FOR_FREE
            parcels = [p for p in self._unfinished() if takes_all or p.cargo.ctx is None]
            self._want(parcels)
        return lambda spin: self._are_complete(parcels, spin)

    def drain(self, name: str) -> Request[None]:
        return self._request(name, self._unfinished(), lambda: None)

    def overtake(self) -> None:
        """This PE is about to tell others something, and has not completed what it holds."""
        with self._lock:
            if held := self._held():
                self._leave_behind(held, calling_site())

    def raise_failure(self, _result: object = None) -> None:
        """The first that no request has raised, once. It stands for the later ones."""
        with self._lock:
            failed, self._failed = self._failed, []
        for parcel in failed:
            if parcel.error is not None and not parcel.has_raised():
                raise parcel.error

    def close(self) -> None:
        """What is still held, because a PE has failed, never starts."""
        with self._lock:
            self._is_closed = True
            node = self._progress.node
            status = lib.PGAS_JOB_OVER if node.is_whole() else lib.PGAS_PEER_FAILED
            for parcel in self._unfinished():
                parcel.error = node.error_for(status, "transfer")
                self._complete(parcel)
            self._lock.notify()

    def _request(
        self,
        name: str,
        parcels: list[Parcel],
        outcome: Callable[[], Any],
        rivals: Callable[[], list[Parcel]] = list,
    ) -> Request[Any]:
        """It wants the parcels only once it is awaited or polled, so a lost `await` shows."""
        looks = itertools.count()

        def poll(spin: bool) -> Any:
            number = next(looks)
            if number == 0 and parcels:  # the one at the call
                return NOT_YET
            if number == 1 and not all(parcel.is_complete for parcel in parcels):
                self._want(parcels + rivals())
            return outcome() if self._are_complete(parcels, spin) else NOT_YET

        def whom() -> list[int]:
            return sorted({pe for p in parcels if not p.is_complete for pe in p.cargo.pes})

        topic = lib.PGAS_NET_TOPIC
        return when(self._progress, topic, name, poll, watches_user_memory=False, whom=whom)

    def _are_complete(self, parcels: list[Parcel], spin: bool) -> bool:
        if parcels:
            with self._lock:
                self._advance(spin)
        return all(parcel.is_complete for parcel in parcels)

    def _unfinished(self) -> list[Parcel]:
        """A copy, since a signal handler may call at any line."""
        with self._lock:
            return list(self._parcels)

    def _held(self) -> list[Parcel]:
        return [parcel for parcel in self._unfinished() if parcel not in self._wanted]

    # Moving parcels on

    def _want(self, parcels: Iterable[Parcel]) -> None:
        for parcel in worst_order([p for p in parcels if not p.is_complete], self._wanted):
            self._wanted[parcel] = None
        if self._wanted:
            self._set_alarm(time.monotonic() + LONGEST_NAP)  # in case nobody looks again

    def _advance(self, spin: bool) -> None:
        if self._is_advancing:  # a signal handler can re-enter
            return
        self._is_advancing, n_parcels = True, len(self._parcels)
        try:
            if (now := time.monotonic()) >= self._alarm:
                self._expire(now)
            for parcel in list(self._wanted):
                self._move(parcel, now, spin and len(self._wanted) == 1)
        finally:
            self._is_advancing = False
            if len(self._parcels) < n_parcels:
                lib.pgas_bell_ring_own(self._progress.node.core, ALL_TOPICS)

    def _expire(self, now: float) -> None:
        """When a parcel's time is up, all later ones overtake it."""
        self._alarm = math.inf
        held = self._held()
        expired = list(itertools.dropwhile(lambda parcel: parcel.due > now, held))
        for site in {parcel.site for parcel in expired}:
            self._dice.expiries.count(site)
        self._want(expired)
        self._set_alarm(min((p.due for p in held if p not in self._wanted), default=math.inf))

    def _move(self, parcel: Parcel, now: float, spin: bool) -> None:
        try:
            while parcel.legs:
                if any(parcel.behind):
                    return
                if now < (moment := max(parcel.not_before, self._torn_until)):
                    self._set_alarm(moment)
                    return
                self._start_leg(parcel)
            if parcel.sequences and not self._flights.are_complete(parcel.sequences, spin):
                return
        except (PgasError, MemoryError) as error:
            self._fail(parcel, label(error.with_traceback(None), parcel.cargo.name))
        self._complete(parcel)

    def _start_leg(self, parcel: Parcel) -> None:
        if complaint := parcel.complaint():
            # At once, since the wrong data may well end the job before this PE can raise.
            if parcel.site not in self._reported:
                self._reported.add(parcel.site)
                print(f"pgas --chaos: {complaint}", file=sys.stderr, flush=True)
            self._fail(parcel, complaint)
        try:
            parcel.sequences |= parcel.legs.pop(0)()
        except (PgasError, MemoryError):
            raise
        except BaseException as error:  # a signal handler's, which is not this transfer's to keep
            lost = PgasError(f"{error!r} cut the transfer short as it started")
            self._fail(parcel, label(lost, parcel.cargo.name))
            raise
        if parcel.legs:
            self._torn_until = time.monotonic() + parcel.gap
            return
        self._fences.leave(parcel)
        if parcel.cargo.may_be_flag and next(iter(self._parcels)) is not parcel:
            self._leave_behind(self._overtaken_by(parcel), parcel.site)

    def _overtaken_by(self, flag: Parcel) -> Iterable[Parcel]:
        """One site's flags for several PEs do not hold each other up."""
        for parcel in self._unfinished():
            if parcel is flag:
                return
            if parcel.legs and (parcel.site != flag.site or parcel.cargo.pes & flag.cargo.pes):
                yield parcel

    def _leave_behind(self, parcels: Iterable[Parcel], site: Site) -> None:
        """Give other PEs the time to see that these are missing."""
        if self._dice.overtakings.is_harsh(site):
            parcels = [parcel for parcel in parcels if site not in parcel.overtaken_at]
            if not parcels:
                return
            until = time.monotonic() + self._dice.pause()
            for parcel in parcels:
                parcel.not_before = max(parcel.not_before, until)
                parcel.overtaken_at.add(site)
        self._dice.overtakings.count(site)

    def _fail(self, parcel: Parcel, error: Exception) -> None:
        parcel.error = error
        unraised = [other for other in self._failed if not other.has_raised()]
        self._failed = [*unraised[:_MOST_FAILURES_KEPT], parcel]

    def _complete(self, parcel: Parcel) -> None:
        parcel.complete()
        self._fences.leave(parcel)
        self._wanted.pop(parcel, None)
        if parcel in self._parcels:
            del self._parcels[parcel]
            self._nbytes -= parcel.cargo.nbytes

    # The courier

    def _set_alarm(self, moment: float) -> None:
        if moment < self._alarm:
            self._alarm = moment
            self._lock.notify()

    def _run_courier(self) -> None:
        with self._lock:
            while not self._is_closed:
                self._advance(spin=False)
                nap = max(0, self._alarm - time.monotonic())
                self._lock.wait(min(nap, threading.TIMEOUT_MAX))
