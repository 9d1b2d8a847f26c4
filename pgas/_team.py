"""Team: some PEs, their collectives, and the arrays and locks that they have allocated."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from . import _handles
from ._arguments.array_spec import ArraySpec, as_array_spec, as_copied, as_filled
from ._arguments.values import Array, Shape
from ._arguments.wording import show
from ._array import SymmetricArray
from ._binding import Request, collective, engine, lib, native
from ._collectives.allocating import Allocating, Order
from ._collectives.freeing import Freeing
from ._collectives.procedure import Done, Procedure, Step, Undo, Wait, meet
from ._collectives.queue import CollectiveQueue
from ._collectives.splitting import Splitting
from ._errors import ArgumentError, DTypeError, operation
from ._lock import Lock
from ._mail.post import Post
from ._mail.waves import ALL_EPOCHS, Waves
from ._runtime.allocation import Allocation, Origin
from ._runtime.holdings import Holdings
from ._symmetric_object import SymmetricObject, expose
from ._tools.observer import observer

T = TypeVar("T")
Op: TypeAlias = str | Callable[[Any, Any], Any]


class Team(engine.TeamBase):
    """Some PEs of the job, numbered from 0. Made by splitting the world or another team.

    Every member must call a team's collectives, in the same order; several may be under way. A
    collective starts at the call and never blocks there. Cancelling an await ends the wait, not
    the collective.
    """

    def __init__(self, queue: CollectiveQueue, post: Post) -> None:
        self._queue, self._members = queue, queue.members
        self._runtime, self._progress = queue.runtime, queue.runtime.progress
        self._post = post
        self._holdings = Holdings()
        self._is_predefined = False
        self._epoch = 0  # counts its drains
        self._object_serials = itertools.count(1)
        _handles.job_teams[self] = None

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

    def __reduce__(self) -> tuple[Any, ...]:
        _handles.member_addressed(self, "team")
        self._queue.allocation.pin()
        return _handles.own_team, (self._queue.allocation.id,)

    # Completion and order

    @native("completion")
    def quiet(self, pes: Iterable[int] | int | None = None) -> Request[None]:
        """Complete the transfers that this PE called earlier without `ctx=`: all, or to `pes`."""

    @native("completion")
    def fence(self) -> None:
        """Order this PE's earlier puts and atomics before its later ones to the same PE."""

    @native("collective")
    def barrier(self) -> Request[None]:
        """`quiet`, and then wait for all members."""

    @native("collective")
    def sync(self) -> Request[None]:
        """Wait for all members. It completes no transfers."""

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
        return self._allocate("full", lambda: as_filled(shape, fill, dtype, align))

    @collective
    def array(
        self, value: Any, dtype: DTypeLike | None = None, *, align: int = 64
    ) -> Request[SymmetricArray]:
        """An array whose part on each member is a copy of that member's `value`."""
        return self._allocate("array", lambda: as_copied(value, dtype, align))

    def _allocate(
        self, name: str, plan: Callable[[], tuple[ArraySpec, Array | None]]
    ) -> Request[SymmetricArray]:
        def begin(undo: Undo) -> Procedure:
            spec, contents = plan()

            def make_array(allocation: Allocation) -> SymmetricArray:
                allocation.dtype = spec.dtype
                local = np.ndarray(spec.shape, spec.dtype, allocation.pin(), allocation.own_start)
                return engine.make_array(SymmetricArray, self, allocation, local, False)

            order = Order(self._members, spec.nbytes, "array", spec.align, contents)
            return Procedure(self._allocating(undo, order, make_array).offer, str(spec))

        return self._start(name, begin)

    def _allocating(
        self, undo: Undo, order: Order, make: Callable[[Allocation], Any]
    ) -> Allocating:
        origin = Origin(order.subject)

        def hold(allocation: Allocation | None) -> Step:
            assert allocation is not None
            origin.mark(allocation)
            made = make(allocation)
            self._holdings.add(allocation, made)
            return Done(made)

        return Allocating(self._queue.allocation, undo, order, hold)

    @collective
    def lock(self) -> Request[Lock]:
        """A lock among this team's members."""
        order, make = Order(self._members, lib.pgas_lock_part_nbytes(), "lock"), partial(Lock, self)
        return self._start(
            "lock", lambda undo: Procedure(self._allocating(undo, order, make).offer)
        )

    # Data. A value is any array, number or list of numbers, and `out` may be the value.

    @native("collective")
    def broadcast(self, value: Any, root: int = 0, *, out: Any = None) -> Request[Any]:
        """The root's value. The others may pass None."""

    @native("collective")
    def reduce(
        self, value: Any, op: Op = "sum", *, root: int | None = None, out: Any = None
    ) -> Request[Any]:
        """All members' values, combined. With `root`, the others get None.

        `op` is "sum", "prod", "min", "max", "and", "or" or "xor", which go element by element, and
        in which integers wrap. Or it is an associative function of two arrays, which is applied in
        the members' order.
        """

    @native("collective")
    def reduce_scatter(self, value: Any, op: Op = "sum", *, out: Any = None) -> Request[Any]:
        """Block `my_pe` of `reduce`, as np.array_split cuts axis 0."""

    @native("collective")
    def scan(
        self, value: Any, op: Op = "sum", *, exclusive: bool = False, out: Any = None
    ) -> Request[Any]:
        """`reduce` over the members up to this one; if `exclusive`, over those before it."""

    @native("collective")
    def collect(self, value: Any, *, root: int | None = None, out: Any = None) -> Request[Any]:
        """All members' values, joined along axis 0. With `root`, the others get None."""

    @native("collective")
    def scatter(
        self, value: Any, root: int = 0, *, counts: Any = None, out: Any = None
    ) -> Request[Any]:
        """This member's rows of the root's value. The others pass None.

        Member `i` gets `counts[i]` rows, or else as many as np.array_split gives it.
        """

    @native("collective")
    def alltoall(self, value: Any, *, out: Any = None) -> Request[Any]:
        """Cut axis 0 into `n_pes` equal blocks, and send block `i` to member `i`."""

    @native("collective")
    def alltoallv(self, value: Any, counts: Any, *, out: Any = None) -> Request[tuple[Any, Array]]:
        """Send `counts[i]` rows to member `i`. Gives the rows received, and their counts."""

    # Objects, which travel as pickles

    @native("collective")
    def broadcast_object(self, obj: Any, root: int = 0) -> Request[Any]:
        """A pickled copy of the root's object."""

    @native("collective")
    def collect_objects(self, obj: Any, *, root: int | None = None) -> Request[list[Any] | None]:
        """A list of pickled copies of all members' objects. With `root`, the others get None."""

    @native("collective")
    def scatter_objects(self, objs: Sequence[Any] | None, root: int = 0) -> Request[Any]:
        """This member's item of the root's list. The others pass None."""

    @native("collective")
    def alltoall_objects(self, objs: Sequence[Any]) -> Request[list[Any]]:
        """Send `objs[i]` to member `i`. Gives a list with each member's item for this one."""

    @native("collective")
    def reduce_objects(
        self, obj: Any, op: Callable[[Any, Any], Any], *, root: int | None = None
    ) -> Request[Any]:
        """The objects, folded by `op(a, b)` in the members' order. With `root`, others get None."""

    # Messages

    @native("transfer")
    def send(self, obj: Any, pe: int, *, tag: int | str = 0) -> Request[None]:
        """Send a copy of any picklable object to member `pe`, which may be this one.

        It starts at the call, and is complete once the message waits there. Until then, leave the
        arrays inside it unwritten. It needs no receive, unless 4 MiB of this PE's messages with
        that tag are already waiting there. Those with one tag arrive in order.
        """

    @native("condition")
    def recv(self, pe: int, *, tag: int | str = 0) -> Request[Any]:
        """The oldest object from member `pe` with that tag.

        It takes the message only as its result is given, so a timeout or a cancellation loses
        nothing. It raises MismatchError if that PE has left the job, and nothing is queued.
        """

    @native("condition")
    def recv_any(self, *, tag: int | str = 0) -> Request[tuple[int, Any]]:
        """`recv` from any member, and gives `(pe, obj)`. Senders take turns."""

    # Remote calls

    @collective
    def expose(self, obj: T) -> Request[SymmetricObject[T]]:
        """Let the members call the methods of `obj`, as in `await s.on(pe).name(argument)`.

        Each member gives any object of its own, and no code travels. Calls run on the loop that is
        running now, whenever that awaits, and also after `main` has returned.
        """
        return expose(self, obj)

    @collective
    def drain(self) -> Request[None]:
        """A `barrier` that also waits for the members' earlier calls on this team's objects.

        It waits for the calls that those go on to make there, too. Then it raises the first of
        this PE's failed calls that nobody has awaited.
        """

        def begin(_: Undo) -> Procedure:
            def conclude() -> Step:
                self._begin_epoch(waves.epoch + 1)
                if self._runtime.network is None and not observer.holds_transfers:
                    return Done(None)
                return Wait(engine.complete("drain", lib.PGAS_FOR_BARRIER), meet)

            waves = Waves("drain", self._objects(), self._epoch, conclude)
            self._begin_epoch(self._epoch + 1)
            for exposed in self._objects():
                exposed._open()
            return Procedure(waves.begin)

        def check(_: None) -> None:
            engine.check_unraised(None)
            self._post.unretrieved.check()

        return engine.upon_taking(self._start("drain", begin), "drain", check)

    def _objects(self) -> list[SymmetricObject[Any]]:
        exposed: list[Any] = list(self._post.objects.values())
        return [each for each in exposed if each.team is self]

    def _begin_epoch(self, epoch: int) -> None:
        """A drain does not wait for the calls of later epochs."""
        self._epoch = max(self._epoch, epoch)
        for exposed in self._objects():
            exposed._epoch = self._epoch

    # New teams

    @collective
    def split(self, color: int | None, key: int = 0) -> Request["Team | None"]:
        """A team for each color, in the order of `key` and then of this team. None gives None."""
        return self._start("split", lambda undo: self._splitting(undo).by_color(color, key))

    @collective
    def split_strided(self, start: int, stride: int, size: int) -> Request["Team | None"]:
        """The team of members `start + i * stride`, for `i` below `size`. Others get None."""
        return self._start(
            "split_strided", lambda undo: self._splitting(undo).strided(start, stride, size)
        )

    @collective
    def split_2d(self, n_columns: int) -> Request[tuple["Team", "Team"]]:
        """This member's row and column, with the members laid out row by row."""
        return self._start("split_2d", lambda undo: self._splitting(undo).in_2d(n_columns))

    def _splitting(self, undo: Undo) -> Splitting:
        origin = Origin("team")

        def make_team(allocation: Allocation) -> Team:
            origin.mark(allocation)
            team = Team(CollectiveQueue(allocation), self._post)
            if self._queue.state == lib.PGAS_JOB_OVER:  # nobody awaited the split before leaving
                team._depart(exits=False)
            return team

        return Splitting(self._queue.allocation, undo, make_team)

    # Freeing

    @collective
    def free(self) -> Request[None]:
        """Free the team, and its arrays, locks and objects. Teams that were split from it live on.

        The calls on its objects finish first.
        """

        def close() -> None:
            self._queue.depart()
            self._close(lib.PGAS_FREED)

        def begin(undo: Undo) -> Procedure:
            if self._is_predefined:
                raise ArgumentError("the world and world.node last as long as the job")
            self._queue.state = lib.PGAS_FREED
            objects = self._objects()  # whose handlers may need the arrays
            pins = {} if objects else self._holdings.close_all(lib.PGAS_FREED)
            undo += [pins.clear, close]

            def free_all() -> Step:
                with self._progress.lock:  # allocations that were under way have finished by now
                    pins.update(self._holdings.close_all(lib.PGAS_FREED))
                freeing = Freeing(self._queue.allocation, pins, close).begin
                return Wait(engine.complete("free", lib.PGAS_FOR_FREE), freeing)

            for exposed in objects:
                exposed._stop_taking_calls()
            if objects:
                waves = Waves("free", objects, ALL_EPOCHS, free_all)
                return Procedure(waves.begin, "team with objects")
            return Procedure(free_all, "team")

        return self._start("free", begin)

    def _free(self, allocation: Allocation, is_view: bool = False) -> Request[None]:
        def begin(undo: Undo) -> Procedure:
            if is_view:
                raise ArgumentError("this is a view; free the array that it was made from")
            serial = self._holdings.serial_of(allocation)
            pins = self._holdings.close(allocation, lib.PGAS_FREED)
            undo.append(pins.clear)
            terms = f"{allocation.subject}, allocation {serial} of the team"
            return Procedure(Freeing(self._queue.allocation, pins).begin, terms, lib.PGAS_FOR_FREE)

        return self._start("free", begin)

    def _close(self, state: int) -> None:
        with self._progress.lock:
            self._holdings.close_all(state)
            self._queue.close(state)
            for exposed in self._objects():
                self._post.withdraw(exposed, state)
            self._post.drop_messages(self._queue.allocation.id)
            _handles.job_teams.pop(self, None)

    def _depart(self, exits: bool) -> None:
        with self._progress.lock:
            self._holdings.close_all(lib.PGAS_JOB_OVER, "lock")  # others may be waiting for one
            self._end_collectives(exits)

    def _end_collectives(self, exits: bool) -> None:
        """Take no more collectives and, after those under way, tell the other members so."""

        def depart() -> Step:
            self._queue.depart(exits)
            return Done(None)

        with self._progress.lock:
            if self._queue.state == lib.PGAS_OK:
                self._queue.state = lib.PGAS_JOB_OVER
                self._queue.submit("", Procedure(depart), [])

    # Starting a procedure

    def _check_open(self) -> None:
        self._progress.node.check_not_forked()
        self._queue.allocation.check(self._queue.state)

    def _start(self, name: str, plan: Callable[[Undo], Procedure]) -> Request[Any]:
        undo: Undo = []
        self._progress.node.check_not_forked()  # in a child, the lock may be held for good
        engine.check_not_in_handler()
        with self._progress.lock:
            self._check_open()
            try:
                procedure = plan(undo)
            except Exception as error:
                self._decline(name, error)
                raise
            return self._queue.submit(name, procedure, undo)
