"""A session, from joining to leaving: leaving it, and dropping out of it."""

import contextlib
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, TypeAlias

from pgas_protocol import settings

from ._arguments.plain import setting
from ._binding import UNDER_CHAOS, Request, fast, lib
from ._bootstrap import links
from ._collectives import calls
from ._collectives.queue import CollectiveQueue
from ._errors import PgasError, StateError
from ._runtime.condition import NOT_YET, when
from ._runtime.runtime import Runtime
from ._world import World

if TYPE_CHECKING:
    from ._tools.chaos import Backlog

# It yields while it must wait, and is told whether it may spin.
_Leaving: TypeAlias = Generator[None, bool, None]
_LEAVING = "leaving the job"


class Session:
    def __init__(self, runtime: Runtime, world: World, farewell: CollectiveQueue | None) -> None:
        """Across nodes, PEs meet for the last time on `farewell`, which nothing else can upset."""
        self.world = world
        self.progress = runtime.progress
        self.is_over = False
        self._runtime, self._farewell = runtime, farewell
        self._is_exiting = False
        self._backlog = runtime.flights.backlog = _backlog_for(runtime)

    def leave(self) -> Request[None]:
        """Finish this PE's transfers and collectives, and wait until every PE is leaving."""
        steps = self._leave()
        next(steps)

        def poll(spin: bool) -> Any:
            try:
                steps.send(spin)
            except StopIteration:
                return None
            return NOT_YET

        # Not the arrays' topics: others may go on writing to them, and each put would wake this PE.
        topics = self.world._queue.topic | (self._farewell.topic if self._farewell else 0)
        with self.progress.lock:
            return when(self.progress, topics, _LEAVING, poll, whom=self._awaited_pes)

    def _awaited_pes(self) -> list[int]:
        queues = [team._queue for team in self.world._job_teams]
        queues += [self._farewell] if self._farewell else []
        if busy := [queue for queue in queues if not queue.is_idle()]:
            return busy[0].awaited_pes()
        transfers = self._runtime.flights.unfinished(lib.PGAS_LETTERS_TOO)
        return list(transfers) or self.world._queue.stragglers(lib.pgas_team_has_departed)

    def _leave(self) -> _Leaving:
        spin = yield
        yield from self._drain()
        for team in list(self.world._job_teams):
            team._depart(self._is_exiting)
        while not all(team._queue.is_idle() for team in self.world._job_teams):
            spin = yield
        self.progress.raise_unreported_mismatch()
        if self._backlog:
            self._backlog.raise_failure()
        if self._farewell is not None:
            yield from self._say_farewell(self._farewell)
            return
        queue = self.world._queue
        while (status := lib.pgas_team_poll_departures(queue.here, spin)) == lib.PGAS_PENDING:
            spin = yield
        queue.allocation.check(status)

    def _drain(self) -> _Leaving:
        is_complete, spin = self._runtime.flights.completion(lib.PGAS_LETTERS_TOO), False
        while not is_complete(spin):
            spin = yield

    def _say_farewell(self, farewell: CollectiveQueue) -> _Leaving:
        yield from self._drain()
        # From here on, a PE that is gone may merely be ahead.
        lib.pgas_net_need_peers(self.progress.node.core.net, False)
        met = farewell.submit(_LEAVING, calls.agree(farewell, _LEAVING))
        while fast.is_pending(met):
            yield
        met.wait()
        with contextlib.suppress(PgasError):
            yield from self._drain()  # so that nobody misses this PE's last letter

    def close(self) -> None:
        """The last step, however this PE leaves."""
        self._free_everything()
        self._runtime.link.report_leaving()

    def drop_out(self, error: BaseException) -> None:
        """Leave by an exception, and wait for nobody.

        But after `sys.exit(0)` the others may go on using this PE's arrays. Other nodes need its
        process for that, so there the job is not over, and must still be left.
        """
        orderly = isinstance(error, SystemExit) and error.code in (None, 0)
        if self.is_over or (orderly and self._is_exiting):
            return
        core = self.progress.node.core
        # The launcher hears first, so that the blame does not go to a PE that merely noticed.
        if not orderly:
            self._runtime.link.report_failure(error)
        elif self._backlog:
            self._backlog.drain(_LEAVING).wait()
        note = links.summarize(error).encode(errors="backslashreplace")
        if not core.net:
            lib.pgas_node_drop_out(core, self.world.my_pe, orderly, note)
            if orderly:
                self.world._queue.depart(exits=True)
        elif orderly:
            self._is_exiting = True
            with contextlib.suppress(PgasError):  # the news must not overtake a last signal
                flights = self._runtime.flights
                flights.complete(_LEAVING, flights.unfinished(lib.PGAS_LETTERS_TOO)).wait()
            lib.pgas_net_drop_out(core.net, orderly, note)
            return
        else:
            lib.pgas_net_drop_out(core.net, orderly, note)
        self._free_everything()

    def _free_everything(self) -> None:
        self.is_over = True
        with self.progress.lock:
            if self._backlog:
                self._backlog.close()
            while self.world._job_teams:
                next(iter(self.world._job_teams))._close(lib.PGAS_JOB_OVER)
            if self._farewell is not None:
                self._farewell.close(lib.PGAS_JOB_OVER)
            if network := self._runtime.network:
                lib.pgas_net_need_peers(network.core, False)
                network.withdraw_all()
            self.progress.wind_up()


def _backlog_for(runtime: Runtime) -> "Backlog | None":
    seed = setting(settings.CHAOS, settings.parse_seed, None)
    if (seed is None) == UNDER_CHAOS:
        raise StateError(f"{settings.CHAOS} cannot be set or unset once pgas has been imported")
    if seed is None:
        return None
    from ._tools.chaos import Backlog  # noqa: PLC0415 - other jobs need not load it

    return Backlog(runtime.progress, runtime.flights, seed)
