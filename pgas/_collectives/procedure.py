"""Procedures: the collectives that allocate and free, and so ask the heap between their rounds.

The team's queue calls a *stage* behind the shield, and that says what comes next. A stage may raise
a PgasError only where every member does too; after any other exception the team is unusable.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from .._binding import Request


class Round(NamedTuple):
    """The first is the one in which the members also compare their calls."""

    message: bytes
    then: Callable[[list[bytes]], "Step"]  # takes every member's message


class Pause(NamedTuple):
    is_busy: bool  # it only lets other tasks run; else it waits for the team's bell
    then: "Stage"


class Wait(NamedTuple):
    request: Request[Any]  # if that fails, so does the procedure
    then: "Stage"


class Done(NamedTuple):
    result: Any


Step: TypeAlias = Round | Pause | Wait | Done
Stage: TypeAlias = Callable[[], Step]
# What is called, last first, if the procedure fails
Undo: TypeAlias = list[Callable[[], object]]


class Procedure(NamedTuple):
    first: Stage
    terms: str = ""  # the arguments that all members must have the same
    completes: int | None = None  # the scope of the transfers that go before it


def meet() -> Step:
    """The stage of a procedure that is one round and no more."""
    return Round(b"", lambda _: Done(None))
