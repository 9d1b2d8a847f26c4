"""Steps of a procedure that may fail on one member, and then raise on all."""

import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from .._binding import lib
from .._collectives.procedure import Script
from .._errors import OutOfMemoryError, PgasError
from .._team import Team
from . import errors

T = TypeVar("T")


def together(work: Script[T]) -> Script[list[T]]:
    """Every member's result, after one round. `work` has no rounds of its own."""
    own: T | PgasError
    try:
        own = yield from work
    except PgasError as error:
        own = error
    except MemoryError:
        own = OutOfMemoryError("a member has no memory left for a buffer")
    outcomes = list(map(pickle.loads, (yield pickle.dumps(own))))
    for outcome in own, *outcomes:
        if isinstance(outcome, PgasError):
            raise outcome
    return outcomes


def at_once(function: Callable[[], T]) -> Script[T]:
    yield from ()
    return function()


def in_a_thread(team: Team, function: Callable[[], T]) -> Script[T]:
    """For what blocks, as files do. Other tasks run meanwhile."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)
        lib.pgas_bell_ring_own(team._progress.node.core, team._queue.topics)

    thread = threading.Thread(target=run, name="pgas-file")
    try:
        thread.start()
    except RuntimeError:  # there is no room for a thread
        return function()
    while not outcome.done():
        yield False
    thread.join()  # it has only to ring, but until it ends it keeps the array's memory
    return outcome.result()


def check_same(team: Team, subject: str, everybodys: list[T]) -> T:
    own, world_pes = everybodys[team.my_pe], team._members.world_pes
    for pe, theirs in enumerate(everybodys):
        if theirs != own:
            raise errors.disagreement(subject, world_pes[team.my_pe], own, world_pes[pe], theirs)
    return own
