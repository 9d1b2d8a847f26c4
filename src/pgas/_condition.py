"""Requests that wait for something to become true, and do nothing to bring it about."""

from collections.abc import Callable
from typing import Any, Final

from ._binding import Request, fast
from ._errors import PgasError
from ._progress import Progress, Source

NOT_YET: Final = object()

# Takes `spin`, and gives the result or NOT_YET.
Look = Callable[[bool], Any]


class _Condition(Source):
    """It is looked at only while somebody awaits or polls it, so dropping one costs nothing."""

    watches_user_memory = True

    def __init__(self, progress: Progress, topic: int, name: str, look: Look) -> None:
        super().__init__(progress, topic)
        self._name = name
        self._look = look
        self.request = fast.pending(self)

    def describe(self) -> str:
        return f"{self._name} is still waiting"

    def advance(self, spin: bool) -> bool:
        if fast.is_pending(self.request):
            try:
                result = self._look(spin)
            except (PgasError, MemoryError) as error:
                self.progress.fail(self.request, error, self._name)
            else:
                if result is not NOT_YET:
                    self.progress.finish(self.request, result)
        return False


def when(progress: Progress, topic: int, name: str, look: Look) -> Request[Any]:
    """A request for the first result of `look`. It looks once now, and raises what that raises."""
    result = look(False)
    if result is not NOT_YET:
        return fast.finished(result)
    return _Condition(progress, topic, name, look).request
