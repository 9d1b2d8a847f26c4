"""The two kinds of queue behind a Lock. Their users hold the progress lock."""

import abc
import contextlib
import itertools
import sys
import time
from collections import OrderedDict
from typing import Any

from .._binding import ffi, lib
from .._errors import MismatchError, PgasError
from .allocation import Allocation
from .condition import NOT_YET
from .flights import Sequences

_PATIENCE = 0.2  # seconds, for a lock's home to say who holds it


class Queue(abc.ABC):
    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self._tickets = OrderedDict[int, None]()  # of this PE's tasks

    @abc.abstractmethod
    def join(self, patient: bool) -> int:
        """A ticket."""

    @abc.abstractmethod
    def poll(self, ticket: int, patient: bool, spin: bool) -> Any:
        """Whether the ticket has the lock, or NOT_YET."""

    @abc.abstractmethod
    def leave(self, ticket: int) -> Sequences:
        """Give up a ticket, granted or not. All can tell once these have finished."""

    @abc.abstractmethod
    def close(self, deserts: bool) -> None:
        """Give up all tickets; or else say that this PE will never release the lock."""

    @abc.abstractmethod
    def ahead(self) -> list[int]:
        """The holder, if it can be told."""

    def _is_open(self) -> bool:
        return bool(lib.pgas_allocation_state(self._allocation.core) == lib.PGAS_OK)


class Bakery(Queue):
    """Within a node. native/lock.c has the algorithm; this PE's first ticket is on show."""

    def __init__(self, allocation: Allocation) -> None:
        super().__init__(allocation)
        self._ahead = ffi.new("int64_t *", -1)

    def ahead(self) -> list[int]:
        members = self._allocation.members
        if self._ahead[0] >= 0:
            return [members.world_pes[self._ahead[0]]]
        return [members.placement.my_pe] if len(self._tickets) > 1 else []

    def join(self, patient: bool) -> int:
        ticket: int = lib.pgas_lock_draw(self._allocation.core)
        self._tickets[ticket] = None
        return ticket

    def poll(self, ticket: int, patient: bool, spin: bool) -> Any:
        is_shown = ticket == next(iter(self._tickets), None)
        status = lib.pgas_lock_poll(self._allocation.core, spin and is_shown, self._ahead)
        if status == lib.PGAS_MEMBER_GONE:
            raise _deserted_by(self._allocation.members.world_pes[self._ahead[0]])
        if status != lib.PGAS_PENDING:
            self._allocation.check(status)
        if is_shown and status == lib.PGAS_OK:
            return True
        is_beaten = not is_shown or self._ahead[0] >= 0
        return False if is_beaten and not patient else NOT_YET

    def leave(self, ticket: int) -> Sequences:
        was_shown = ticket == next(iter(self._tickets), None)
        self._tickets.pop(ticket, None)
        if was_shown and self._is_open():
            lib.pgas_lock_show(self._allocation.core, next(iter(self._tickets), 0))
        return {}

    def close(self, deserts: bool) -> None:
        if deserts:
            lib.pgas_lock_desert(self._allocation.core)
        else:
            lib.pgas_lock_show(self._allocation.core, 0)


class HomeQueue(Queue):
    """Across nodes. Member 0's network thread keeps it; see native/net/lock_queue.c."""

    def __init__(self, allocation: Allocation) -> None:
        super().__init__(allocation)
        self._network = allocation.network
        self._home = allocation.members.world_pes[0]
        self._unused = ffi.new("int64_t *")
        self._numbers = itertools.count()
        self._questions = itertools.count(lib.PGAS_TAG_DATA - 1, -1)  # tags that mean nothing else
        self._holders: list[int] = []
        self._heard_at = 0.0
        self._queued: set[int] = set()

    def join(self, patient: bool) -> int:
        ticket = next(self._numbers)
        self._send(lib.PGAS_LOCK_JOIN if patient else lib.PGAS_LOCK_TRY, ticket)
        self._tickets[ticket] = None
        # The answers to tasks that were cancelled just too late
        oldest = next(iter(self._tickets))
        lib.pgas_net_discard_letters(self._network.core, self._allocation.id, oldest)
        return ticket

    def poll(self, ticket: int, patient: bool, spin: bool) -> Any:
        self._allocation.pin()
        while (verdict := self._answer(ticket, spin)) == lib.PGAS_LOCK_QUEUED:
            self._queued.add(ticket)
        if verdict == lib.PGAS_LOCK_GRANTED:
            return True
        # After a PE's orderly exit, a lock that is free can still be had.
        must_wait = ticket in self._queued if verdict is None else verdict >= 0
        if must_wait and not self._allocation.node.is_whole():
            self._allocation.check(lib.PGAS_PEER_FAILED)
        if verdict is None:
            return NOT_YET
        del self._tickets[ticket]
        if verdict != lib.PGAS_LOCK_TAKEN:
            raise _deserted_by(verdict)
        return False

    def leave(self, ticket: int) -> Sequences:
        self._queued.discard(ticket)
        if ticket not in self._tickets:
            return {}
        del self._tickets[ticket]
        return self._send_if_needed(lib.PGAS_LOCK_LEAVE, ticket)

    def close(self, deserts: bool) -> None:
        if deserts:
            self._send_if_needed(lib.PGAS_LOCK_DESERT, 0)
        for ticket in reversed(list(self._tickets)):
            self.leave(ticket)

    def ahead(self) -> list[int]:
        """Each waiting task may ask, so an answer serves for a moment."""
        if time.monotonic() > self._heard_at + _PATIENCE:
            question = next(self._questions)
            self._send(lib.PGAS_LOCK_ASK, question)
            deadline = time.monotonic() + _PATIENCE
            while (holder := self._answer(question, True)) is None and time.monotonic() < deadline:
                time.sleep(0.001)
            self._holders = [self._home] if holder is None else [holder] if holder >= 0 else []
            self._heard_at = time.monotonic()
        return self._holders

    def _answer(self, ticket: int, spin: bool) -> int | None:
        exposure = self._allocation.id
        letter = self._network.take_letter(exposure, self._home, ticket, spin, self._unused)
        if not isinstance(letter, int):
            return int.from_bytes(letter[:], sys.byteorder, signed=True)
        if letter != lib.PGAS_PENDING:
            self._allocation.check(letter)
        return None

    def _send(self, control: int, ticket: int) -> Sequences:
        return self._network.send_control(self._home, self._allocation.id, control, ticket)

    def _send_if_needed(self, control: int, ticket: int) -> Sequences:
        """After a failure, those who wait should hear of that, and of nothing else."""
        with contextlib.suppress(PgasError):
            self._allocation.node.check_no_failure()
            return self._send(control, ticket)
        return {}


def _deserted_by(world_pe: int) -> MismatchError:
    return MismatchError(f"PE {world_pe} left the job without releasing the lock")
