"""A session, from joining to leaving: leaving it, and dropping out of it."""

import asyncio
import contextlib
from collections.abc import Generator
from typing import Any, TypeAlias, TypeVar

from ._binding import Request, engine, lib
from ._bootstrap import links
from ._collectives.procedure import Procedure, meet
from ._collectives.queue import CollectiveQueue
from ._errors import MismatchError, PeerError, PgasError
from ._handles import job_teams
from ._mail.post import LEAVING
from ._runtime.condition import NOT_YET, when
from ._runtime.runtime import Runtime
from ._tools import whereabouts
from ._tools.observer import observer
from ._world import World

T = TypeVar("T")
_UNUSED_TAG = "\0pgas"
# It yields while it must wait, and is told whether it may spin.
_Leaving: TypeAlias = Generator[None, bool, None]


class Session:
    def __init__(self, runtime: Runtime, world: World, farewell: CollectiveQueue) -> None:
        """PEs meet for the last time on `farewell`, which nothing else can upset."""
        self.world = world
        self.progress = runtime.progress
        self.is_over = False
        self._runtime, self._farewell, self._post = runtime, farewell, world._post
        self._is_exiting = False
        self._last_calls: Request[bool] | None = None
        observer.begin_session(runtime.progress)
        runtime.link.watch_for_deaths(runtime.heap.node.note_death)
        whereabouts.begin_session(runtime)

    async def serve_to_the_end(self) -> None:
        """If anything is exposed, serve until every PE is leaving and no call is unfinished."""
        if not self._post.objects or self._is_exiting:
            return
        try:
            await engine.shielded(self._begin_last_calls)
        except PeerError:
            with contextlib.suppress(PeerError):  # leaving raises it, if it is a failure
                await self._serve_those_who_remain()

    async def _serve_those_who_remain(self) -> None:
        """On one node, a PE that has exited in good order takes part in no waves."""
        await self._post.own_calls()
        await engine.flush_messages(LEAVING)
        engine.say_goodbye(False)
        with contextlib.suppress(MismatchError):  # which says that all have left
            await self.world.recv_any(tag=_UNUSED_TAG)
        await self._post.own_calls()

    def _begin_last_calls(self) -> Request[bool]:
        if self._last_calls is None:
            for team in list(job_teams):
                team._end_collectives(self._is_exiting)
            self._last_calls = self._farewell.submit(LEAVING, self._post.last_calls(), [])
        return self._last_calls

    def leave_blocking(self) -> None:
        engine.shielded(lambda: self._post.stop_serving(asyncio._get_running_loop()))
        self.leave().wait()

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
        topics = self.world._queue.topics | self._farewell.topics | self._post.topic
        return when(self.progress, topics, LEAVING, poll, self._awaited_pes)

    def _awaited_pes(self) -> list[int]:
        queues = [*(team._queue for team in job_teams), self._farewell]
        if busy := [queue for queue in queues if not queue.is_idle()]:
            return busy[0].awaited_pes()
        network = self._runtime.network
        return (network.busy_peers() if network else []) or self.world._queue.staying_pes()

    def _leave(self) -> _Leaving:
        yield
        yield from self._drain()
        for team in list(job_teams):
            team._depart(self._is_exiting)
        while not all(team._queue.is_idle() for team in job_teams):
            yield
        engine.check_unraised()
        if not self._post.is_serving():
            yield from self._say_goodbye()
        if self._runtime.network is None:
            yield from self._leave_node()
        else:
            yield from self._leave_network()

    def _say_goodbye(self) -> _Leaving:
        yield from _until(engine.flush_messages(LEAVING))
        engine.say_goodbye(self._is_exiting)

    def _finish_calls(self) -> _Leaving:
        """It ends with a meeting of all, after which no message is sent."""
        if (yield from _until(self._begin_last_calls())):
            yield from self._say_goodbye()
            yield from self._meet()

    def _meet(self) -> _Leaving:
        yield from _until(self._farewell.submit(LEAVING, Procedure(meet), []))

    def _leave_node(self) -> _Leaving:
        try:
            yield from self._finish_calls()
        except PeerError:  # one that has exited in good order meets nobody, but it has departed
            yield from _until(self._post.own_calls())
            yield from self._say_goodbye()
            queue, spin = self.world._queue, False
            while (status := lib.pgas_team_poll_departures(queue.core, spin)) == lib.PGAS_PENDING:
                spin = yield
            queue.allocation.check(status)
            if self._post.objects and lib.pgas_node_has_failed(self.progress.node.core):
                raise

    def _drain(self) -> _Leaving:
        yield from _until(engine.complete(LEAVING, lib.PGAS_LETTERS_TOO))

    def _leave_network(self) -> _Leaving:
        """Other tasks and threads may go on with transfers until every PE is leaving.

        Those must be complete before any PE takes its arrays away. So the PEs meet twice.
        """
        yield from self._finish_calls()
        for team in job_teams:
            team._holdings.close_all(lib.PGAS_JOB_OVER)
        yield from self._drain()
        # From here on, a PE that is gone may merely be ahead.
        lib.pgas_net_need_peers(self.progress.node.core.net, False)
        yield from self._meet()
        with contextlib.suppress(PgasError):
            yield from self._drain()  # so that nobody misses this PE's last letter

    def close(self) -> None:
        """The last step, however this PE leaves."""
        self._free_everything()
        self._runtime.link.report_leaving()

    def report_leftovers(self) -> None:
        """Once this PE has left in good order."""
        self._post.unretrieved.check()
        self._free_everything()
        self._post.warn_of_unreceived()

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
            self._post.cancel_handlers()
            with contextlib.suppress(PgasError):  # the news must not overtake a last signal
                engine.flush_messages(LEAVING).wait()
                engine.say_goodbye(True)
                engine.complete(LEAVING, lib.PGAS_LETTERS_TOO).wait()
        note = links.summarize(error).encode(errors="backslashreplace")
        if not core.net:
            lib.pgas_node_drop_out(core, self.world.my_pe, orderly, note)
            if orderly:
                for team in list(job_teams):
                    team._queue.depart(exits=True)
        else:
            self._is_exiting |= orderly
            lib.pgas_net_drop_out(core.net, orderly, note)
            if orderly:
                return
        self._free_everything()

    def _free_everything(self) -> None:
        self.is_over = True
        with self.progress.lock:
            observer.end_session()
            self._post.cancel_handlers()
            while job_teams:
                next(iter(job_teams))._close(lib.PGAS_JOB_OVER)
            self._farewell.close(lib.PGAS_JOB_OVER)
            self._post.close()
            if network := self._runtime.network:
                lib.pgas_net_need_peers(network.core, False)
                network.withdraw_all()
            engine.wind_up()
            engine.clear_unraised()


def _until(request: Request[T]) -> Generator[None, bool, T]:
    spin = False
    while not engine.has_succeeded(request, spin):
        spin = yield
    return request.wait()
