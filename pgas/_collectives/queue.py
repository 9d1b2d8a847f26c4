"""A team's queue of collectives, and what they are made of: rounds in a node, and letters."""

import collections
import math
import time
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar

import numpy as np

from .._arguments.values import Array, DType
from .._binding import Request, engine, ffi, lib
from .._errors import MismatchError, PeerError, PgasError
from .._runtime.allocation import Allocation
from .._runtime.network import pes_in
from .._runtime.progress import Source, fail
from .._runtime.runtime import Runtime
from . import leaders

T = TypeVar("T")

# Steps yield False to wait for other members, and True to let other tasks run. They may raise a
# PgasError only where every member stops too; after any other exception the team is unusable.
Steps: TypeAlias = Generator[bool, None, T]

LONGEST_INLINE = 1792
_INLINE_NBYTES_OF_ALL = 8192
_TIME_SLICE = 0.002
_CAPACITY: int = lib.PGAS_MESSAGE_CAPACITY


class _Turn(NamedTuple):
    name: str
    steps: Steps[Any]
    then: Callable[[Any], Any] | None
    request: Request[Any]


class CollectiveQueue(Source):
    """Runs one collective at a time, in the order of the calls. Callers hold the progress lock.

    While it is idle, the binder may begin one of a single round itself; see native/python/team.c.
    """

    def __init__(self, runtime: Runtime, allocation: Allocation) -> None:
        self.topics: int = allocation.topic | (runtime.network is not None) * lib.PGAS_NET_TOPIC
        self.runtime = runtime
        self.allocation = allocation
        self.members = allocation.members
        self.hops = leaders.hops_for(self.members)
        for hop in self.hops:
            allocation.network.introduce(hop.world_pe)
        self._hops = ffi.new("pgas_hop_t[]", self.hops)
        self.here = ffi.new("pgas_team_t *", {"allocation": allocation.core})
        self.core = ffi.gc(ffi.new("pgas_round_t *"), lib.pgas_round_free)
        self.core.team, self.core.awaited = self.here, -1
        self.core.hops, self.core.n_hops = self._hops, len(self.hops)
        # A value up to this size travels with its call, and the collective takes one round.
        self.inline_nbytes = LONGEST_INLINE
        if self.members.spans_nodes:  # every leader gets all members' values
            self.inline_nbytes = min(LONGEST_INLINE, _INLINE_NBYTES_OF_ALL // self.members.n_pes)
        self.core.value_room = self.inline_nbytes if self.members.is_node_after_node else 0
        self.scratch: Allocation | None = None  # these two are for staging.py
        self.scratch_buffers_used = 0
        self.lets_binder_begin = True
        self._turns = collections.deque[_Turn]()
        self._broken: tuple[type[PgasError], str] | None = None
        self._advancing = self._spin = self._has_departed = False
        self._slice_end = 0.0

    # The queue

    def submit(
        self,
        name: str,
        steps: Steps[Any],
        then: Callable[[Any], Any] | None = None,
        begun: Request[Any] | None = None,
    ) -> Request[Any]:
        """`then` turns the steps' result into the request's, and may fail on this member alone."""
        request = engine.pending(self, name or "a collective", self.topics, True, begun)
        self._turns.append(_Turn(name, steps, then, request))
        if len(self._turns) == 1:
            self.advance(spin=False)
        return request

    def is_idle(self) -> bool:
        return not self._turns

    def update_binder(self) -> None:
        self.core.queued = bool(self._turns) or not self.lets_binder_begin

    def advance(self, spin: bool) -> bool:
        with self.runtime.progress.lock:
            if self._advancing or not self._turns:  # unpickling can re-enter
                return False
            self._advancing, self._spin = True, spin
            self._slice_end = time.monotonic() + _TIME_SLICE
            try:
                while self._turns:
                    if (wants_more_time := self._step(self._turns[0])) is not None:
                        engine.keep_running(self._turns[0].request)
                        return wants_more_time
            finally:
                self._advancing = False
            self.update_binder()
            return False

    def _step(self, turn: _Turn) -> bool | None:
        """What the steps yield, or None once the turn is over."""
        try:
            if self._broken:
                kind, message = self._broken
                raise kind(message)
            return next(turn.steps)
        except StopIteration as stop:
            result = stop.value
        except BaseException as error:
            if not isinstance(error, PgasError):
                self._break(MismatchError, f"an earlier {turn.name} failed here with {error!r}")
            self._fail(self._turns.popleft(), error)
            if not isinstance(error, Exception):
                raise
            return None
        self._turns.popleft()
        try:
            engine.settle(turn.request, turn.then(result) if turn.then else result, False)
        except Exception as error:
            self._fail(turn, error)
        return None

    def _fail(self, turn: _Turn, error: BaseException) -> None:
        turn.steps.close()
        if turn.name:
            fail(turn.request, error, turn.name)
        else:  # nobody awaits it
            engine.settle(turn.request, None, False)

    def _break(self, kind: type[PgasError], message: str, why: int = 0) -> None:
        """This member is out of step for good. Say so, so that the others raise and do not hang."""
        self._broken = self._broken or (kind, message)
        self.lets_binder_begin = False
        self._depart(why or _why(self.members.placement.my_pe, exits=False))

    def depart(self, exits: bool = False) -> None:
        self._depart(_why(self.members.placement.my_pe, exits))

    def _depart(self, why: int) -> None:
        """Whoever waits for this member departs in turn, with the same reason."""
        if self.allocation.memory is None or self._has_departed:
            return
        self._has_departed = True
        lib.pgas_round_depart(self.core, why)

    def close(self, state: int) -> None:
        """Give up the team's memory. Whatever is still queued fails."""
        self.lets_binder_begin = False
        self.allocation.release(state)
        if self.scratch is not None:
            self.scratch.release(state)
        error = self.allocation.node.error_for(state, "team")
        self._broken = (type(error), str(error))
        self.advance(spin=False)

    def awaited_pes(self) -> list[int]:
        pes = ffi.gc(ffi.new("pgas_sequences_t *"), lib.pgas_sequences_clear)
        _pinned = self.allocation.memory
        lib.pgas_round_blame(self.core, pes)
        return pes_in(pes)

    def staying_pes(self) -> list[int]:
        """The members on this node that have not departed."""
        _pinned, members = self.allocation.pin(), self.members
        parts = enumerate(members.neighbours)
        return [
            members.world_pes[pe]
            for part, pe in parts
            if not lib.pgas_team_has_departed(self.here, part)
        ]

    # For steps to use

    def breathe(self) -> Steps[None]:
        if time.monotonic() > self._slice_end:
            yield True

    def reach(self, completion: Request[None]) -> Steps[None]:
        while not engine.has_succeeded(completion, self._spin):
            yield False

    def _give_up(self, error: PgasError, why: int = 0) -> NoReturn:
        self._break(type(error), str(error), why)
        raise error

    def _give_up_on_departure(self, why: int) -> NoReturn:
        pe, exits = divmod(why - 1, 2)
        if exits:
            self._give_up(PeerError(f"PE {pe} has dropped out of the job with SystemExit"), why)
        error = MismatchError(
            f"PE {pe} has left the job or given up on this team, while PE "
            f"{self.members.placement.my_pe} waits for it in a collective. Every member must make "
            "the same calls in the same order"
        )
        self._give_up(error, why)

    def _check(self, status: int) -> None:
        if status == lib.PGAS_MEMBER_GONE:
            self._give_up_on_departure(self.here.why_gone)
        if status != lib.PGAS_OK:
            self._give_up(self.allocation.node.error_for(status, "team"))

    # Rounds

    def meet_here(self) -> Steps[None]:
        """Wait for the members on this node."""
        yield from self.breathe()
        lib.pgas_team_post(self.here, b"", 0)
        while (status := lib.pgas_team_poll(self.here, self._spin)) == lib.PGAS_PENDING:
            yield False
        self._check(status)
        lib.pgas_team_end_round(self.here)

    def meet(self, message: bytes = b"") -> Steps[None]:
        """Post, and wait until every member has."""
        yield from self.breathe()
        lib.pgas_round_post(self.core, message, len(message))
        while (status := lib.pgas_round_poll(self.core, self._spin)) == lib.PGAS_PENDING:
            yield False
        self._check(status)
        lib.pgas_round_end(self.core)

    def exchange(self, message: bytes) -> Steps[list[bytes]]:
        """Every member's message, of any length. A short one takes one round."""
        yield from self.meet(message)
        messages, longest = self._read_all()
        for piece in range(1, math.ceil(longest / _CAPACITY)):
            yield from self.meet(message[piece * _CAPACITY : (piece + 1) * _CAPACITY])
            messages = [old + new for old, new in zip(messages, self._read_all()[0], strict=True)]
        return messages

    def _read_all(self) -> tuple[list[bytes], int]:
        messages, longest, run = [], 0, ffi.new("pgas_run_t *")
        while lib.pgas_round_read(self.core, run):
            messages += [ffi.unpack(run.message, min(run.nbytes, _CAPACITY))] * run.count
            longest = max(longest, run.nbytes)
        if not self.members.is_node_after_node:
            messages = [messages[rank] for rank in self.members.ranks_by_node]
        return messages, longest

    # Letters, in a team that spans nodes

    def send(self, world_pe: int, data: Array) -> None:
        """A flat array, which is read at once.

        Only the leaders in `hops` hear if this member departs. So before any other receives, the
        team must meet, which makes sure that the letter is on its way.
        """
        letter = (self.allocation.id, lib.PGAS_TAG_DATA, data.view(np.uint8))
        try:
            self.allocation.network.send_letter(world_pe, *letter)
        except PgasError as error:
            self._give_up(error)

    def receive(self, world_pe: int, dtype: DType) -> Steps[Array]:
        yield from self.breathe()
        self.core.awaited = world_pe
        wanted = (self.allocation.id, world_pe, lib.PGAS_TAG_DATA)
        why_gone = ffi.addressof(self.here, "why_gone")
        while isinstance(
            found := self.allocation.network.take_letter(*wanted, self._spin, why_gone), int
        ):
            if found != lib.PGAS_PENDING:
                self._check(found)
            yield False
        self.core.awaited = -1
        return np.frombuffer(found, dtype)


def _why(world_pe: int, exits: bool) -> int:
    """The reason for a departure, as one number that is not 0."""
    return 1 + 2 * world_pe + exits
