"""Team: some PEs, their collectives, and the arrays and locks that they have allocated."""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from ._arguments.array_spec import ArraySpec, as_array_spec
from ._arguments.values import Array, Shape
from ._arguments.wording import show
from ._array import SymmetricArray
from ._binding import Request, collective, engine, ffi, lib, native
from ._collectives import allocating, calls, moving, reducing, splitting
from ._collectives.queue import CollectiveQueue, Steps
from ._errors import ArgumentError, DTypeError, PgasError, label, operation
from ._lock import Lock
from ._runtime.allocation import Allocation
from ._runtime.heap import Pin
from ._runtime.holdings import Holdings
from ._runtime.progress import fail
from ._runtime.runtime import Runtime
from ._tools.observer import observer


class Team(engine.TeamBase):
    """Some PEs of the job, numbered from 0. Made by splitting the world or another team.

    Every member must call a team's collectives, in the same order; several may be under way. A
    collective starts at the call and never blocks there. Cancelling an await ends the wait, not
    the collective.
    """

    def __init__(
        self, runtime: Runtime, allocation: Allocation, job_teams: dict["Team", None]
    ) -> None:
        self._runtime, self._progress = runtime, runtime.progress
        self._queue = CollectiveQueue(runtime, allocation)
        self._members = allocation.members
        self._job_teams = job_teams
        self._holdings = Holdings()
        self._state: int = lib.PGAS_OK  # whether it takes new collectives
        self._is_predefined = False
        job_teams[self] = None
        self._use_round(int(ffi.cast("uintptr_t", self._queue.core)))

    @property
    def my_pe(self) -> int:
        """This PE's number in the team."""
        return self._members.my_pe

    @property
    def n_pes(self) -> int:
        """The number of members."""
        return self._members.n_pes

    @operation
    def translate(self, pe: int, other: "Team") -> int | None:
        """The number in `other` of this team's member `pe`, or None if it is no member there."""
        if not isinstance(other, Team):
            raise DTypeError(f"other must be a Team, not {show(other)}")
        self._check_open()
        other._check_open()
        pe = self._queue.allocation.as_pe(pe)
        return pe if other is self else other._members.find(self._members.world_pes[pe])

    def __repr__(self) -> str:
        return f"<pgas.{type(self).__name__}, PE {self.my_pe} of {self.n_pes}>"

    def __reduce__(self) -> NoReturn:
        raise label(DTypeError("a team belongs to one PE; make another with split"), "pickling")

    # Completion and order

    @native("completion")
    def quiet(self, pes: Iterable[int] | int | None = None) -> Request[None]:
        """Complete the transfers that this PE called earlier without `ctx=`: all, or to `pes`."""

    @native("completion")
    def fence(self) -> None:
        """Order this PE's earlier puts and atomics before its later ones to the same PE."""

    # The binder begins the plainest calls of barrier, sync and reduce, and their bodies the rest.

    @native("collective")
    def barrier(self) -> Request[None]:
        """`quiet`, and then wait for all members."""
        return self._start("barrier", calls.barrier, then=lambda _: engine.check_unraised(None))

    @native("collective")
    def sync(self) -> Request[None]:
        """Wait for all members. It completes no transfers."""
        return self._start("sync", calls.agree, "sync")

    # Allocation. Shape and dtype agree on all members, and the array is then ready on all.

    @collective
    def empty(
        self, shape: int | Shape, dtype: DTypeLike = float, *, align: int = 64
    ) -> Request[SymmetricArray]:
        """An array whose contents are not defined."""
        return self._allocate("empty", lambda: (as_array_spec(shape, dtype, align), None))

    @collective
    def zeros(
        self, shape: int | Shape, dtype: DTypeLike = float, *, align: int = 64
    ) -> Request[SymmetricArray]:
        """An array of zeros."""
        return self._allocate("zeros", lambda: (as_array_spec(shape, dtype, align), None))

    @collective
    def full(
        self, shape: int | Shape, fill: Any, dtype: DTypeLike | None = None, *, align: int = 64
    ) -> Request[SymmetricArray]:
        """An array filled with `fill`, which may differ between members."""
        return self._allocate("full", lambda: allocating.plan_full(shape, fill, dtype, align))

    @collective
    def array(
        self, value: Any, dtype: DTypeLike | None = None, *, align: int = 64
    ) -> Request[SymmetricArray]:
        """An array whose part on each member is a copy of that member's `value`."""
        return self._allocate("array", lambda: allocating.plan_array(value, dtype, align))

    def _allocate(
        self, name: str, plan: Callable[[], tuple[ArraySpec, Array | None]]
    ) -> Request[SymmetricArray]:
        def steps(spec: ArraySpec, contents: Array | None) -> Steps[SymmetricArray]:
            allocation = yield from allocating.allocate_array(self._queue, name, spec, contents)
            local = np.ndarray(spec.shape, spec.dtype, allocation.pin(), allocation.own_start)
            array = engine.make_array(SymmetricArray, self, allocation, local, False)
            self._holdings.add(allocation)
            return array

        return self._start(name, lambda _: steps(*plan()))

    @collective
    def lock(self) -> Request[Lock]:
        """A lock among this team's members."""

        def steps(queue: CollectiveQueue) -> Steps[Lock]:
            call, nbytes = calls.Call("lock"), lib.pgas_lock_part_nbytes()
            allocation = yield from allocating.allocate(queue, call, self._members, nbytes, "lock")
            lock = Lock(self, allocation)
            self._holdings.add(allocation)
            return lock

        return self._start("lock", steps)

    # Data. A value is any numeric or structured array or scalar, and `out` may be the value.

    @collective
    def broadcast(self, value: Any, root: int = 0, *, out: Any = None) -> Request[Any]:
        """The root's value. The others may pass None."""
        return self._start("broadcast", moving.broadcast, value, root, out)

    @native("collective")
    def reduce(
        self, value: Any, op: str = "sum", *, root: int | None = None, out: Any = None
    ) -> Request[Any]:
        """All members' values, combined element by element. With `root`, the others get None.

        `op` is "sum", "prod", "min", "max", "and", "or" or "xor". Integers wrap.
        """
        return self._start("reduce", reducing.reduce, value, op, root, out)

    @collective
    def scan(
        self, value: Any, op: str = "sum", *, exclusive: bool = False, out: Any = None
    ) -> Request[Any]:
        """`reduce` over the members up to this one; if `exclusive`, over those before it."""
        return self._start("scan", reducing.scan, value, op, exclusive, out)

    @collective
    def collect(self, value: Any, *, root: int | None = None, out: Any = None) -> Request[Any]:
        """All members' values, joined along axis 0. With `root`, the others get None."""
        return self._start("collect", moving.collect, value, root, out)

    @collective
    def alltoall(self, value: Any, *, out: Any = None) -> Request[Any]:
        """Cut axis 0 into `n_pes` equal blocks, and send block `i` to member `i`."""
        return self._start("alltoall", moving.alltoall, value, out)

    @collective
    def alltoallv(self, value: Any, counts: Any, *, out: Any = None) -> Request[tuple[Any, Array]]:
        """Send `counts[i]` rows to member `i`. Gives the rows received, and their counts."""
        return self._start("alltoallv", moving.alltoallv, value, counts, out)

    @collective
    def broadcast_object(self, obj: Any, root: int = 0) -> Request[Any]:
        """A pickled copy of the root's object."""
        name = "broadcast_object"
        return self._start(name, moving.broadcast_pickle, obj, root, then=moving.unpickle)

    @collective
    def collect_objects(self, obj: Any, *, root: int | None = None) -> Request[list[Any] | None]:
        """A list of pickled copies of all members' objects. With `root`, the others get None."""
        name = "collect_objects"
        return self._start(name, moving.collect_pickles, obj, root, then=moving.unpickle_all)

    # New teams

    @collective
    def split(self, color: int | None, key: int = 0) -> Request["Team | None"]:
        """A team for each color, in the order of `key` and then of this team. None gives None."""
        return self._start("split", splitting.split, color, key, then=self._team_on)

    @collective
    def split_strided(self, start: int, stride: int, size: int) -> Request["Team | None"]:
        """The team of members `start + i * stride`, for `i` below `size`. Others get None."""
        name = "split_strided"
        return self._start(name, splitting.split_strided, start, stride, size, then=self._team_on)

    @collective
    def split_2d(self, n_columns: int) -> Request[tuple["Team", "Team"]]:
        """This member's row and column, with the members laid out row by row."""
        return self._start(
            "split_2d",
            splitting.split_2d,
            n_columns,
            then=lambda allocations: tuple(map(self._team_on, allocations)),
        )

    def _team_on(self, allocation: Allocation | None) -> "Team | None":
        if allocation is None:
            return None
        team = Team(self._runtime, allocation, self._job_teams)
        if self._state == lib.PGAS_JOB_OVER:  # nobody awaited the split before leaving
            team._depart(exits=False)
        return team

    # Freeing

    @collective
    def free(self) -> Request[None]:
        """Free the team, and its arrays and locks. Teams that were split from it live on."""

        def steps(pins: dict[Allocation, Pin]) -> Steps[None]:
            try:
                # Allocations that were still under way at the call have finished by now.
                pins |= self._holdings.close_all(lib.PGAS_FREED)
                yield from allocating.release(self._queue, pins, calls.Call("free", "team"))
            finally:
                self._queue.depart()
                self._close(lib.PGAS_FREED)

        def begin(_: CollectiveQueue) -> Steps[None]:
            if self._is_predefined:
                raise ArgumentError("the world and world.node last as long as the job")
            with self._progress.lock:
                return steps(self._holdings.close_all(lib.PGAS_FREED))

        return self._start("free", begin, last=not self._is_predefined)

    def _free(self, allocation: Allocation, is_view: bool = False) -> Request[None]:
        def begin(queue: CollectiveQueue) -> Steps[None]:
            if is_view:
                raise ArgumentError("this is a view; free the array that it was made from")
            with self._progress.lock:
                serial = self._holdings.serial_of(allocation)
                pins = self._holdings.close(allocation, lib.PGAS_FREED)
            call = calls.Call("free", f"{allocation.subject}, allocation {serial} of the team")
            return allocating.release(queue, pins, call)

        return self._start("free", begin)

    def _close(self, state: int) -> None:
        with self._progress.lock:
            self._adopt_begun()
            self._state = state
            self._holdings.close_all(state)
            self._queue.close(state)
            self._job_teams.pop(self, None)

    def _depart(self, exits: bool) -> None:
        """Take no more collectives and, after those under way, tell the other members so."""

        def steps() -> Steps[None]:
            yield from ()
            self._queue.depart(exits)

        with self._progress.lock:
            self._holdings.close_all(lib.PGAS_JOB_OVER, "lock")  # others may be waiting for one
            if self._state == lib.PGAS_OK:
                self._submit("", steps(), new_state=lib.PGAS_JOB_OVER)

    # Starting a collective

    def _check_open(self) -> None:
        self._progress.node.check_not_forked()
        self._queue.allocation.check(self._state)

    def _start(
        self,
        name: str,
        plan: Callable[..., Steps[Any]],
        *args: Any,
        then: Callable[[Any], Any] | None = None,
        last: bool = False,
    ) -> Request[Any]:
        self._check_open()
        try:
            steps = plan(self._queue, *args)
        except Exception as error:
            # The turn has no name, since nobody awaits it.
            self._submit("", calls.decline(self._queue, name, error))
            raise
        observer.overtake()
        return self._submit(name, steps, then, lib.PGAS_FREED if last else lib.PGAS_OK)

    def _submit(
        self,
        name: str,
        steps: Steps[Any],
        then: Callable[[Any], Any] | None = None,
        new_state: int = lib.PGAS_OK,
    ) -> Request[Any]:
        with self._progress.lock:
            self._adopt_begun()
            self._check_open()
            self._state = new_state
            self._queue.lets_binder_begin &= new_state == lib.PGAS_OK
            return self._queue.submit(name, steps, then)

    def _adopt_begun(self) -> None:
        """Queue the collective that the binder has begun, if any, and keep it from another."""
        queue = self._queue
        # That may finish at once, and so let another thread begin the next; hence the loop.
        while (begun := self._hand_over()) is not None:
            request, name, value, op, out = begun
            try:
                if name == "reduce":
                    steps = reducing.reduce(queue, value, op, None, out)
                else:
                    steps = calls.agree(queue, name)
            except PgasError as error:  # its `out` has been changed
                queue.submit("", calls.decline(queue, name, error))
                fail(request, error, name)
            else:
                queue.submit(name, steps, begun=request)

    def _take_over(self) -> None:
        """For the binder, if it cannot finish what it began."""
        with self._progress.lock:
            self._adopt_begun()
            self._queue.update_binder()
