"""A session, from joining to leaving: leaving it, and dropping out of it."""

import contextlib
from collections.abc import Generator
from typing import Any, TypeAlias

from ._binding import Request, engine, lib
from ._bootstrap import links
from ._collectives.procedure import Procedure, meet
from ._collectives.queue import CollectiveQueue
from ._errors import PgasError
from ._runtime.condition import NOT_YET, when
from ._runtime.runtime import Runtime
from ._tools.observer import observer
from ._world import World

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
        observer.begin_session(runtime.progress)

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
        topics = self.world._queue.topics | (self._farewell.topics if self._farewell else 0)
        return when(self.progress, topics, _LEAVING, poll, self._awaited_pes)

    def _awaited_pes(self) -> list[int]:
        queues = [team._queue for team in self.world._job_teams]
        queues += [self._farewell] if self._farewell else []
        if busy := [queue for queue in queues if not queue.is_idle()]:
            return busy[0].awaited_pes()
        network = self._runtime.network
        return (network.busy_peers() if network else []) or self.world._queue.staying_pes()

    def _leave(self) -> _Leaving:
        spin = yield
        yield from self._drain()
        for team in list(self.world._job_teams):
            team._depart(self._is_exiting)
        while not all(team._queue.is_idle() for team in self.world._job_teams):
            spin = yield
        engine.check_unraised()
        if self._farewell is not None:
            yield from self._say_farewell(self._farewell)
            return
        queue = self.world._queue
        while (status := lib.pgas_team_poll_departures(queue.core, spin)) == lib.PGAS_PENDING:
            spin = yield
        queue.allocation.check(status)

    def _drain(self) -> _Leaving:
        yield from _until(engine.complete(_LEAVING, lib.PGAS_LETTERS_TOO))

    def _say_farewell(self, farewell: CollectiveQueue) -> _Leaving:
        """Other tasks and threads may go on with transfers until every PE is leaving.

        Those must be complete before any PE takes its arrays away. So the PEs meet twice.
        """
        yield from _until(farewell.submit(_LEAVING, Procedure(meet), []))
        for team in self.world._job_teams:
            team._holdings.close_all(lib.PGAS_JOB_OVER)
        yield from self._drain()
        # From here on, a PE that is gone may merely be ahead.
        lib.pgas_net_need_peers(self.progress.node.core.net, False)
        yield from _until(farewell.submit(_LEAVING, Procedure(meet), []))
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
        else:
            with contextlib.suppress(PgasError):  # the news must not overtake a last signal
                engine.complete(_LEAVING, lib.PGAS_LETTERS_TOO).wait()
        note = links.summarize(error).encode(errors="backslashreplace")
        if not core.net:
            lib.pgas_node_drop_out(core, self.world.my_pe, orderly, note)
            if orderly:
                for team in list(self.world._job_teams):
                    team._queue.depart(exits=True)
        elif orderly:
            self._is_exiting = True
            lib.pgas_net_drop_out(core.net, orderly, note)
            return
        else:
            lib.pgas_net_drop_out(core.net, orderly, note)
        self._free_everything()

    def _free_everything(self) -> None:
        self.is_over = True
        with self.progress.lock:
            observer.end_session()
            while self.world._job_teams:
                next(iter(self.world._job_teams))._close(lib.PGAS_JOB_OVER)
            if self._farewell is not None:
                self._farewell.close(lib.PGAS_JOB_OVER)
            if network := self._runtime.network:
                lib.pgas_net_need_peers(network.core, False)
                network.withdraw_all()
            engine.wind_up()
            engine.clear_unraised()


def _until(request: Request[None]) -> _Leaving:
    spin = False
    while not engine.has_succeeded(request, spin):
        spin = yield
