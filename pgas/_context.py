"""Contexts: groups of transfers that are completed and ordered apart from the rest."""

import threading
from types import TracebackType
from typing import Self

from ._arguments.plain import show
from ._binding import Request, lib
from ._errors import DTypeError, FreedError, operation
from ._runtime.allocation import Allocation
from ._runtime.flights import Sequences


class Context:
    """The transfers that name it in `ctx=`. Made by `World.context`; it does not renumber PEs."""

    def __init__(self, world_allocation: Allocation) -> None:
        self._world_allocation = world_allocation
        self._closed = False
        self._sequences: Sequences = {}
        self._lock = threading.RLock()

    @operation
    def quiet(self) -> Request[None]:
        """Complete the transfers that were called earlier with this context."""
        self._check_open()
        return self._complete("quiet")

    @operation
    def fence(self) -> None:
        """Order this context's earlier puts and atomics before its later ones to the same PE."""
        self._check_open()
        if backlog := self._world_allocation.runtime.flights.backlog:
            backlog.fence(self)

    @operation
    def close(self) -> Request[None]:
        """Complete the context's transfers, and refuse new ones. Closing again does nothing."""
        if not self._closed:
            self._check_open()
        self._closed = True
        return self._complete("close")

    async def __aenter__(self) -> Self:
        self.fence()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self.close()

    def _include(self, sequences: Sequences) -> None:
        with self._lock:
            for pe, sequence in sequences.items():
                self._sequences[pe] = max(sequence, self._sequences.get(pe, 0))

    def _complete(self, name: str) -> Request[None]:
        flights = self._world_allocation.runtime.flights
        if flights.backlog:
            return flights.backlog.quiet(name, self)
        return flights.complete(name, self._sequences.copy())

    def _check_open(self) -> None:
        status = lib.pgas_allocation_state(self._world_allocation.core)
        if status != lib.PGAS_OK:
            raise self._world_allocation.node.error_for(status, "context")
        if self._closed:
            raise FreedError("this context has been closed")


def check_context(ctx: object) -> None:
    if isinstance(ctx, Context):
        ctx._check_open()
    elif ctx is not None:
        raise DTypeError(f"ctx must come from world.context(), not be {show(ctx)}")
