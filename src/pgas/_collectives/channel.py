"""A team's queue of collectives, and the rounds that they are made of."""

import collections
import math
import time
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

from .._allocation import Allocation
from .._binding import Request, fast, ffi, lib
from .._errors import MismatchError, PgasError
from .._heap import Heap
from .._progress import Progress, Source

T = TypeVar("T")

# Steps yield False to wait for other members, and True to let other tasks run. They may raise a
# PgasError only where every member stops too; after any other exception the team is unusable.
Steps: TypeAlias = Generator[bool, None, T]

_TIME_SLICE = 0.002
_CAPACITY: int = lib.PGAS_MESSAGE_CAPACITY


class _Turn(NamedTuple):
    name: str
    steps: Steps[Any]
    then: Callable[[Any], Any] | None
    request: Request[Any]


class Channel(Source):
    """Runs one collective at a time, in the order of the calls. Callers hold the progress lock."""

    def __init__(self, progress: Progress, heap: Heap, block: Allocation) -> None:
        super().__init__(progress, block.topic)
        self.heap = heap
        self.block = block
        self.members = block.members
        self.core = ffi.new("pgas_team_t *", {"block": block.core})
        self.scratch: Allocation | None = None  # these two are for staging.py
        self.sheets_used = 0
        self.doors_may_open = True
        self._queue = collections.deque[_Turn]()
        self._broken: tuple[type[PgasError], str] | None = None
        self._nbytes = ffi.new("int64_t *")
        self._advancing = self._spin = False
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

    def _break(self, kind: type[PgasError], message: str) -> None:
        """This member is out of step for good. Say so, so that the others raise and do not hang."""
        self._broken = self._broken or (kind, message)
        self.doors_may_open = False
        self.depart()

    def depart(self) -> None:
        if self.block.memory is not None:
            lib.pgas_team_depart(self.core)

    def close(self, state: int) -> None:
        """Give up the team's memory. Whatever is still queued fails."""
        self.doors_may_open = False
        self.block.close(state)
        if self.scratch is not None:
            self.scratch.close(state)
        error = self.block.node.error_for(state, "team")
        self._broken = (type(error), str(error))
        self.advance(spin=False)

    def describe(self) -> str:
        if not self._queue or not self.core.posted or self.core.missing == self.members.n_pes:
            return "a collective is still under way"
        return f"{self._queue[0].name} is still waiting for PE {self._missing_pe()}"

    def _missing_pe(self) -> int:
        return self.members.world_pes[int(self.core.missing)]

    # Rounds, for steps to use

    def breathe(self) -> Steps[None]:
        if time.monotonic() > self._slice_end:
            yield True

    def meet(self, message: bytes = b"") -> Steps[None]:
        """Post, and wait until every member has."""
        yield from self.breathe()
        lib.pgas_team_post(self.core, message, len(message))
        while (status := lib.pgas_team_poll(self.core, self._spin)) == lib.PGAS_PENDING:
            yield False
        if status != lib.PGAS_OK:
            error = self._error_for(status)
            self._break(type(error), str(error))
            raise error
        lib.pgas_team_end_round(self.core)

    def _error_for(self, status: int) -> PgasError:
        if status != lib.PGAS_MEMBER_GONE:
            return self.block.node.error_for(status, "team")
        me = self.members.world_pes[self.members.my_pe]
        return MismatchError(
            f"PE {self._missing_pe()} has left the job or given up on this team, while PE {me} "
            "waits for it in a collective. Every member must make the same calls in the same order"
        )

    def exchange(self, message: bytes) -> Steps[list[bytes]]:
        """Every member's message, of any length. A short one takes one round."""
        yield from self.meet(message)
        messages, longest = self._read_all()
        for piece in range(1, math.ceil(longest / _CAPACITY)):
            yield from self.meet(message[piece * _CAPACITY : (piece + 1) * _CAPACITY])
            messages = [old + new for old, new in zip(messages, self._read_all()[0], strict=True)]
        return messages

    def _read_all(self) -> tuple[list[bytes], int]:
        messages, longest = [], 0
        for pe in range(self.members.n_pes):
            address = lib.pgas_team_message(self.core, pe, self._nbytes)
            nbytes = self._nbytes[0]
            messages.append(ffi.unpack(address, min(nbytes, _CAPACITY)))
            longest = max(longest, nbytes)
        return messages, longest
