"""Locks among all PEs: as handles with functions, and as a class."""

from types import TracebackType

import pgas

from .. import DTypeError
from .._internal import lib, show, state_of_lock, take, try_to_take
from ._errors import RuleError, UnknownError, operation
from ._session import world
from ._waits import give_way_unless


def _checked(lock: object) -> pgas.Lock:
    if not isinstance(lock, pgas.Lock):
        raise DTypeError(f"lock must come from new_lock(), not be {show(lock)}")
    return lock


@operation
def new_lock() -> pgas.Lock:
    """A lock that is free. Collective."""
    lock = world().lock().wait()
    world().barrier().wait()
    return lock


@operation
def del_lock(lock: pgas.Lock) -> None:
    """Release a lock's memory. Collective."""
    state = state_of_lock(_checked(lock))
    if state == lib.PGAS_FREED:
        raise UnknownError("this lock has been deleted already")
    if state != lib.PGAS_JOB_OVER:
        world().barrier().wait()  # `free` gives up the lock at once, while others may still ask
        lock.free().wait()


@operation
def set_lock(lock: pgas.Lock) -> None:
    """Wait for the lock, and take it. It is not re-entrant."""
    take(_checked(lock))


@operation
def test_lock(lock: pgas.Lock) -> bool:
    """Take the lock if it is free. As in C, False means that it has been taken."""
    is_taken = try_to_take(_checked(lock))
    return give_way_unless(is_taken, not is_taken)


@operation
def clear_lock(lock: pgas.Lock) -> None:
    """`quiet`, and then let the next in line have the lock."""
    _checked(lock).release().wait()


class Lock:
    """A lock among all PEs. Making and destroying it are collective."""

    def __init__(self) -> None:
        self._lock: pgas.Lock | None = new_lock()

    def destroy(self) -> None:
        """`del_lock`, the first time."""
        lock, self._lock = self._lock, None
        if lock is not None:
            del_lock(lock)

    @operation
    def acquire(self, blocking: bool = True) -> bool:
        """Whether the lock has been taken."""
        if not blocking:
            return not test_lock(self._live())
        set_lock(self._live())
        return True

    @operation
    def release(self) -> None:
        """`clear_lock`."""
        clear_lock(self._live())

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.release()

    def _live(self) -> pgas.Lock:
        if self._lock is None:
            raise RuleError("this Lock has been destroyed")
        return self._lock
