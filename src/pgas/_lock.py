"""Locks among the tasks of a team's PEs. native/lock.c has the algorithm."""

import asyncio
import functools
from collections import OrderedDict
from types import TracebackType
from typing import TYPE_CHECKING, Any

from ._allocation import Allocation
from ._binding import Request, ffi, lib
from ._condition import NOT_YET, when
from ._errors import MismatchError, PgasError, StateError, label, operation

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
        self._tickets = OrderedDict[int, None]()  # of this PE's tasks; the first is on show
        self._holder: int | None = None
        self._ahead = ffi.new("int64_t *")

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
            request = self._team.quiet()
            self._withdraw(self._holder)
        return request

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

    async def _take(self, name: str, patient: bool) -> bool:
        ticket, granted = None, False
        try:
            self._allocation.pin()  # before the lock, which a forked child may never get
            with self._progress.lock:
                self._allocation.pin()
                ticket = lib.pgas_lock_draw(self._allocation.core)
                self._tickets[ticket] = None
                look = functools.partial(self._look, ticket, patient)
                request = when(self._progress, self._allocation.topic, name, look)
            granted = bool(await request)
        except PgasError as error:
            label(error, name)
            raise
        finally:
            if granted:
                self._holder = ticket
            elif ticket is not None:
                self._withdraw(ticket)
        return granted

    def _look(self, ticket: int, patient: bool, spin: bool) -> Any:
        """Runs under the progress lock, which keeps the allocation from being closed."""
        is_shown = ticket == next(iter(self._tickets), None)
        status = lib.pgas_lock_poll(self._allocation.core, spin and is_shown, self._ahead)
        if status == lib.PGAS_MEMBER_GONE:
            holder = self._allocation.members.world_pes[self._ahead[0]]
            raise MismatchError(f"PE {holder} left the job without releasing the lock")
        if status != lib.PGAS_PENDING:
            self._allocation.check(status)
        if is_shown and status == lib.PGAS_OK:
            return True
        is_beaten = not is_shown or self._ahead[0] >= 0
        return False if is_beaten and not patient else NOT_YET

    def _withdraw(self, ticket: int) -> None:
        with self._progress.lock:
            was_shown = ticket == next(iter(self._tickets), None)
            self._tickets.pop(ticket, None)
            if ticket == self._holder:
                self._holder = None
            if was_shown and lib.pgas_block_state(self._allocation.core) == lib.PGAS_OK:
                lib.pgas_lock_show(self._allocation.core, next(iter(self._tickets), 0))

    def _close(self, state: int) -> None:
        """Leave the queue, so that no other PE waits for this one in vain."""
        if self._holder is not None and state == lib.PGAS_JOB_OVER:
            lib.pgas_lock_desert(self._allocation.core)  # what it guards may be half written
        else:
            lib.pgas_lock_show(self._allocation.core, 0)
        self._allocation.close(state)
