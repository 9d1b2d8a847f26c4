"""Contexts: groups of transfers that are completed and ordered apart from the rest."""

from types import TracebackType
from typing import NoReturn, Self

from ._binding import Request, engine, native
from ._errors import DTypeError, label


class Context(engine.ContextBase):
    """The transfers that name it in `ctx=`. Made by `World.context`; it does not renumber PEs."""

    @native("completion")
    def quiet(self) -> Request[None]:
        """Complete the transfers that were called earlier with this context."""

    @native("completion")
    def fence(self) -> None:
        """Order this context's earlier puts and atomics before its later ones to the same PE."""

    @native("completion")
    def close(self) -> Request[None]:
        """Complete the context's transfers, and refuse new ones. Closing again does nothing."""

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        error = DTypeError("a context belongs to one PE; make another with world.context()")
        raise label(error, "pickling")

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
