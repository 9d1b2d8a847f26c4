"""Locks among the tasks of a team's PEs."""

import asyncio
import functools
from types import TracebackType
from typing import TYPE_CHECKING, Any

from ._binding import Request, lib
from ._errors import PgasError, StateError, label, operation
from ._runtime.allocation import Allocation
from ._runtime.condition import NOT_YET, when
from ._runtime.lock_queues import Bakery, HomeQueue, Queue

if TYPE_CHECKING:
    from ._team import Team


class Lock:
    """A lock that is granted in order of arrival, among PEs and among one PE's tasks.

    Made by `Team.lock`. It is not re-entrant, and any task of the holding PE may release it.
    """

    def __init__(self, team: "Team", allocation: Allocation) -> None:
        self._team = team
        self._allocation = allocation
        self._progress = team._progress
        self._queue = (HomeQueue if allocation.members.spans_nodes else Bakery)(allocation)
        self._holder: int | None = None
        self._release: _Release | None = None

    async def acquire(self) -> None:
        """If cancelled, this task gives up its place in the queue and does not hold the lock."""
        await self._take("acquire", patient=True)

    async def try_acquire(self) -> bool:
        """Take the lock if nobody holds or awaits it. If cancelled, this task holds nothing."""
        taken = await self._take("try_acquire", patient=False)
        if not taken:
            await asyncio.sleep(0)  # a polling loop must let the holder run, if it is on this PE
        return taken

    @operation
    def release(self) -> Request[None]:
        """Complete this PE's transfers, as `quiet` does, and then let the next in line have it."""
        self._allocation.pin()
        with self._progress.lock:
            if self._holder is None:
                raise StateError("this PE does not hold the lock")
            release = _Release(self._allocation, self._queue, self._holder)
            self._holder, self._release = None, release
            topic = lib.PGAS_NET_TOPIC
            return when(
                self._progress, topic, "release", release.poll, acts=True, whom=release.whom
            )

    @operation
    def free(self) -> Request[None]:
        """Collective. From the call on, waiting tasks and later calls raise FreedError."""
        return self._team._free(self._allocation)

    async def __aenter__(self) -> None:
        await self.acquire()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # Once the job is over or the lock is freed, saying so would only bury the first error.
        if error is None or self._allocation.memory is not None:
            await self.release()

    async def _take(self, name: str, patient: bool, blocks: bool = False) -> bool:
        """If it `blocks` its thread, it never suspends, and so needs no loop."""
        ticket, granted = None, False
        try:
            self._allocation.pin()  # before the lock, which a forked child may never get
            with self._progress.lock:
                self._allocation.pin()
                ticket = self._queue.join(patient)
                poll = functools.partial(self._queue.poll, ticket, patient)
                request = when(
                    self._progress, self._allocation.topic, name, poll, whom=self._queue.ahead
                )
            granted = bool(request.wait() if blocks else await request)
        except PgasError as error:
            label(error, name)
            raise
        finally:
            if granted:
                self._holder = ticket
            elif ticket is not None:
                with self._progress.lock:
                    self._queue.leave(ticket)
        return granted

    def _close(self, state: int) -> None:
        """Leave the queue, so that no other PE waits for this one in vain."""
        # What a held lock guards may be half written.
        deserts = self._holder is not None and state == lib.PGAS_JOB_OVER
        if self._release is None or self._release.has_left:  # else that does so, in good time
            self._queue.close(deserts)
        self._allocation.close(state)


class _Release:
    """First the holder's transfers complete, and then it leaves the queue."""

    def __init__(self, allocation: Allocation, queue: Queue, ticket: int) -> None:
        self._allocation, self._queue, self._ticket = allocation, queue, ticket
        self._flights = allocation.runtime.flights
        self._pinned = allocation.pin()
        self._sequences = self._flights.unfinished()
        self._is_delivered = self._flights.delivery(lib.PGAS_FOR_QUIET)
        if self._flights.backlog:
            self._flights.backlog.overtake()
        self.has_left = False

    def whom(self) -> list[int]:
        return list(self._sequences)

    def poll(self, spin: bool) -> Any:
        self._flights.releases.discard(self)  # for good, if this look ends the release
        while self._is_delivered(spin) and self._flights.are_complete(self._sequences, spin):
            if self.has_left:
                return None
            self._sequences, self.has_left = self._queue.leave(self._ticket), True
            if self._allocation.memory is None:
                self._queue.close(deserts=False)
            self._pinned = None
        self._flights.releases.add(self)
        return NOT_YET
