"""Contexts: groups of transfers that are completed and ordered apart from the rest."""

from types import TracebackType
from typing import Self

from ._allocation import Allocation
from ._arguments import show
from ._binding import Request, fast, lib
from ._errors import DTypeError, FreedError, operation


class Context:
    """The transfers that name it in `ctx=`. Made by `World.context`; it does not renumber PEs.

    Within a node every transfer is complete when its call returns, so there is nothing to track.
    """

    def __init__(self, world_block: Allocation) -> None:
        self._world_block = world_block
        self._closed = False

    @operation
    def quiet(self) -> Request[None]:
        """Complete the transfers that were called earlier with this context."""
        self._check_open()
        return fast.finished(None)

    @operation
    def fence(self) -> None:
        """Order this context's earlier puts and atomics before its later ones to the same PE."""
        self._check_open()

    @operation
    def close(self) -> Request[None]:
        """Complete the context's transfers, and refuse new ones. Closing again does nothing."""
        request = fast.finished(None) if self._closed else self.quiet()
        self._closed = True
        return request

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

    def _check_open(self) -> None:
        status = lib.pgas_block_state(self._world_block.core)
        if status != lib.PGAS_OK:
            raise self._world_block.node.error_for(status, "context")
        if self._closed:
            raise FreedError("this context has been closed")


def check_context(ctx: object) -> None:
    if isinstance(ctx, Context):
        ctx._check_open()
    elif ctx is not None:
        raise DTypeError(f"ctx must come from world.context(), not be {show(ctx)}")
