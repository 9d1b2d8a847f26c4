"""One stay in the job: joining it, leaving it, and dropping out of it."""

from typing import Any

from . import _errors, _link
from ._allocation import Allocation, Members
from ._binding import Request, lib
from ._condition import NOT_YET, when
from ._heap import CACHE_LINE, Heap, Place
from ._link import Joining, Link
from ._node import join_node
from ._progress import Progress
from ._world import World


class Process:
    """What a PE sets up once, and uses in each job that it joins."""

    def __init__(self) -> None:
        self.link: Link = _link.connect()
        _errors.speak_as(self.link.my_pe)
        self._shared: tuple[Heap, Progress] | None = None

    def join(self) -> Joining["Job"]:
        if self._shared is None:
            node = yield from join_node(self.link)
            self._shared = Heap(node), Progress(node)
        heap, progress = self._shared
        heap.node.core.generation += 1

        everybody = Members(range(self.link.n_pes), self.link.my_pe)
        key, nbytes = f"teams-{heap.node.core.generation}", lib.pgas_team_part_nbytes()
        if everybody.my_pe == 0:
            self.link.put(key, [_find_place(heap, everybody.n_pes, nbytes) for _ in range(2)])
        yield from self.link.barrier()
        places = yield from self.link.get(0, key)
        blocks = [Allocation(heap, everybody, Place(*at), nbytes, nbytes, "team") for at in places]
        for block in blocks:  # all of it, since this PE may read a part before its owner is here
            block.back(0, everybody.n_pes * nbytes)
        return Job(self.link, progress, World(self.link, progress, heap, *blocks))


def _find_place(heap: Heap, n_parts: int, nbytes: int) -> Place:
    with heap.reserve(n_parts, nbytes, CACHE_LINE) as place:
        return place


class Job:
    def __init__(self, link: Link, progress: Progress, world: World) -> None:
        self.world = world
        self.progress = progress
        self.is_over = False
        self._link = link

    def leave(self) -> Request[None]:
        """Finish this PE's collectives, and wait until every PE is leaving."""
        with self.progress.lock:
            for team in list(self.world._job_teams):
                team._depart()
            return when(self.progress, self.world._channel.topic, "leaving the job", self._look)

    def _look(self, spin: bool) -> Any:
        if not all(team._channel.is_idle() for team in self.world._job_teams):
            return NOT_YET
        self.progress.raise_unreported_mismatch()
        status = lib.pgas_team_poll_departures(self.world._channel.core, spin)
        if status == lib.PGAS_PENDING:
            return NOT_YET
        self.world._channel.block.check(status)
        return None

    def close(self) -> None:
        """The last step, however this PE leaves."""
        self._free_everything()
        self._link.report_leaving()

    def drop_out(self, error: BaseException) -> None:
        """Leave by an exception, and wait for nobody."""
        if self.is_over:
            return
        orderly = isinstance(error, SystemExit) and error.code in (None, 0)
        # The launcher hears first, so that the blame does not go to a PE that merely noticed.
        if not orderly:
            self._link.report_failure(error)
        note = _link.summarize(error).encode(errors="backslashreplace")
        lib.pgas_node_drop_out(self.progress.node.core, orderly, note)
        if orderly:
            self.world._channel.depart()
        self._free_everything()

    def _free_everything(self) -> None:
        self.is_over = True
        with self.progress.lock:
            while self.world._job_teams:
                next(iter(self.world._job_teams))._close(lib.PGAS_JOB_OVER)
            self.progress.wind_up()
