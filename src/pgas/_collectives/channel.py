"""A team's queue of collectives, and what they are made of: rounds in a node, and letters."""

import collections
import contextlib
import functools
import math
import time
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar

from .._allocation import Allocation
from .._binding import Request, fast, ffi, lib
from .._errors import MismatchError, PeerError, PgasError
from .._network import Mailbox, Marks
from .._process import Process
from .._progress import Source
from . import leaders

T = TypeVar("T")

# Steps yield False to wait for other members, and True to let other tasks run. They may raise a
# PgasError only where every member stops too; after any other exception the team is unusable.
Steps: TypeAlias = Generator[bool, None, T]

_TIME_SLICE = 0.002
_CAPACITY: int = lib.PGAS_MESSAGE_CAPACITY

# The tags of letters, and the first byte of one between leaders
_BETWEEN_LEADERS, _PARCEL = range(2)
_GOES_ON, _GONE = b"+", b"-"


class _Turn(NamedTuple):
    name: str
    steps: Steps[Any]
    then: Callable[[Any], Any] | None
    request: Request[Any]


class Channel(Source):
    """Runs one collective at a time, in the order of the calls. Callers hold the progress lock."""

    def __init__(self, process: Process, block: Allocation) -> None:
        super().__init__(
            process.progress, block.topic | (process.network is not None) * lib.PGAS_NET_TOPIC
        )
        self.process = process
        self.block = block
        self.members = block.members
        self.core = ffi.new("pgas_team_t *", {"block": block.core})
        # A PE that exits in good order has first done its part, of which news may be under way.
        self.core.outlasts_exits = self.members.spans_nodes
        self.plan = leaders.plan_for(self.members)
        self.scratch: Allocation | None = None  # these two are for staging.py
        self.sheets_used = 0
        self.doors_may_open = True
        self._queue = collections.deque[_Turn]()
        self._broken: tuple[type[PgasError], str] | None = None
        self._nbytes = ffi.new("int64_t *")
        self._awaited_pe: int | None = None
        self._advancing = self._spin = self._has_departed = False
        self._slice_end = 0.0

    # The queue

    def submit(
        self, name: str, steps: Steps[Any], then: Callable[[Any], Any] | None = None
    ) -> Request[Any]:
        """`then` turns the steps' result into the request's, and may fail on this member alone."""
        request = fast.pending(self)
        self._queue.append(_Turn(name, steps, then, request))
        if len(self._queue) == 1:
            self.advance(spin=False)
        if self._queue:
            self.progress.keep_running(self)
        return request

    def is_idle(self) -> bool:
        return not self._queue

    def open_doors_if_idle(self) -> None:
        self.core.queued = bool(self._queue) or not self.doors_may_open

    def advance(self, spin: bool) -> bool:
        if self._advancing or not self._queue:  # unpickling, or a signal handler, can re-enter
            return False
        self._advancing, self._spin = True, spin
        self._slice_end = time.monotonic() + _TIME_SLICE
        try:
            while self._queue:
                if (wants_more_time := self._step(self._queue[0])) is not None:
                    return wants_more_time
        finally:
            self._advancing = False
        self.progress.stop_running(self)
        self.open_doors_if_idle()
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
            self._fail(self._queue.popleft(), error)
            if not isinstance(error, Exception):
                raise
            return None
        self._queue.popleft()
        try:
            self.progress.finish(turn.request, turn.then(result) if turn.then else result)
        except Exception as error:
            self._fail(turn, error)
        return None

    def _fail(self, turn: _Turn, error: BaseException) -> None:
        turn.steps.close()
        if turn.name:  # nobody awaits one that has no name
            self.progress.fail(turn.request, error, turn.name)

    def _break(self, kind: type[PgasError], message: str, why: int = 0) -> None:
        """This member is out of step for good. Say so, so that the others raise and do not hang."""
        self._broken = self._broken or (kind, message)
        self.doors_may_open = False
        self._depart(why or _why(self.members.placement.my_pe, exits=False))

    def depart(self, exits: bool = False) -> None:
        self._depart(_why(self.members.placement.my_pe, exits))

    def _depart(self, why: int) -> None:
        """Whoever waits for this member departs in turn, with the same reason."""
        if self.block.memory is None or self._has_departed:
            return
        self._has_departed = True
        lib.pgas_team_depart(self.core, why)
        with contextlib.suppress(PgasError):
            self.block.node.check_no_failure()  # of which other nodes should hear instead
            for pe in self.plan.contacts():
                self._send(pe, _BETWEEN_LEADERS, _GONE + str(why).encode())

    def close(self, state: int) -> None:
        """Give up the team's memory. Whatever is still queued fails."""
        self.doors_may_open = False
        self.block.close(state)
        self.block.withdraw()
        if self.scratch is not None:
            self.scratch.close(state)
            self.scratch.withdraw()
        error = self.block.node.error_for(state, "team")
        self._broken = (type(error), str(error))
        self.advance(spin=False)

    def describe(self) -> str:
        pe = self._awaited_pe
        if self.core.posted and self.core.missing < self.members.n_parts:
            pe = self.members.neighbours[self.core.missing]
        if not self._queue or pe is None:
            return "a collective is still under way"
        # A leader in turn may be waiting for any of the PEs that it speaks for.
        relays = self.members.spans_nodes and pe in self.members.leaders
        whom = f"PE {self.members.world_pes[pe]}{', or for those that it relays' * relays}"
        return f"{self._queue[0].name} is still waiting for {whom}"

    # For steps to use

    def breathe(self) -> Steps[None]:
        if time.monotonic() > self._slice_end:
            yield True

    def complete(self, marks: Marks) -> Steps[None]:
        while not self.process.flights.are_complete(marks, self._spin):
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

    # Rounds among the members on this node

    def meet_here(self, message: bytes = b"") -> Steps[None]:
        """Post, and wait until all have."""
        yield from self.breathe()
        lib.pgas_team_post(self.core, message, len(message))
        while (status := lib.pgas_team_poll(self.core, self._spin)) == lib.PGAS_PENDING:
            yield False
        if status == lib.PGAS_MEMBER_GONE:
            self._give_up_on_departure(self.core.why_gone)
        if status != lib.PGAS_OK:
            self._give_up(self.block.node.error_for(status, "team"))
        lib.pgas_team_end_round(self.core)

    def exchange_here(self, message: bytes) -> Steps[list[bytes]]:
        """Each one's message, of any length. A short one takes one round."""
        yield from self.meet_here(message)
        messages, longest = self._read_all()
        for piece in range(1, math.ceil(longest / _CAPACITY)):
            yield from self.meet_here(message[piece * _CAPACITY : (piece + 1) * _CAPACITY])
            messages = [old + new for old, new in zip(messages, self._read_all()[0], strict=True)]
        return messages

    def _read_all(self) -> tuple[list[bytes], int]:
        messages, longest = [], 0
        for part in range(self.members.n_parts):
            address = lib.pgas_team_message(self.core, part, self._nbytes)
            nbytes = self._nbytes[0]
            messages.append(ffi.unpack(address, min(nbytes, _CAPACITY)))
            longest = max(longest, nbytes)
        return messages, longest

    # Letters, in a team that spans nodes

    def tell(self, leader: int, data: bytes) -> None:
        """Only for the leaders in `plan`, who are also told if this one departs."""
        self._send(leader, _BETWEEN_LEADERS, _GOES_ON + data)

    def hear(self, leader: int) -> Steps[bytes]:
        letter = yield from self._receive(leader, _BETWEEN_LEADERS)
        if letter.startswith(_GONE):
            self._give_up_on_departure(int(letter[1:]))
        return letter[1:]

    def send_parcel(self, pe: int, data: bytes) -> None:
        """To any member. The team must meet before it is received, so that it is sure to come."""
        self._send(pe, _PARCEL, data)

    def receive_parcel(self, pe: int) -> Steps[bytes]:
        return self._receive(pe, _PARCEL)

    @functools.cached_property
    def _mailbox(self) -> Mailbox:
        return Mailbox(self.block.network, self.block.id)

    def _send(self, pe: int, tag: int, data: bytes) -> None:
        try:
            self._mailbox.send(self.members.world_pes[pe], tag, data)
        except PgasError as error:
            self._give_up(error)

    def _receive(self, pe: int, tag: int) -> Steps[bytes]:
        yield from self.breathe()
        self._awaited_pe, world_pe = pe, self.members.world_pes[pe]
        try:
            while (letter := self._mailbox.take(world_pe, tag, self._spin)) is None:
                yield False
        except PgasError as error:
            self._give_up(error)
        self._awaited_pe = None
        return letter


def _why(world_pe: int, exits: bool) -> int:
    """The reason for a departure, as one number that is not 0."""
    return 1 + 2 * world_pe + exits
