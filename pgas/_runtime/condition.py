"""Requests that wait for something to become true."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any, Final

from .._binding import Request, fast
from .._errors import PgasError
from .progress import Progress, Source

NOT_YET: Final = object()

# Takes `spin`, and gives the result or NOT_YET.
Poller = Callable[[bool], Any]


class _Condition(Source):
    """It is looked at only while somebody awaits or polls it, so dropping one costs nothing."""

    request: Callable[[], Request[Any] | None]  # weak, so a dropped one goes at once
    whom: Callable[[], Iterable[int]]

    def __init__(self, progress: Progress, topic: int, name: str, poll: Poller) -> None:
        super().__init__(progress, topic)
        self._name = name
        self._poll_once = poll

    @property
    def name(self) -> str:
        return self._name

    def awaited_pes(self) -> list[int]:
        return list(self.whom())

    def advance(self, spin: bool) -> bool:
        request = self.request()
        if request is not None and fast.is_pending(request):
            try:
                result = self._poll_once(spin)
            except (PgasError, MemoryError) as error:
                self.progress.fail(request, error, self._name)
            else:
                if result is NOT_YET:
                    return False
                self.progress.finish(request, result)
            self.progress.stop_running(self)
        return False


def when(
    progress: Progress,
    topic: int,
    name: str,
    poll: Poller,
    *,
    watches_user_memory: bool = True,
    acts: bool = False,
    whom: Callable[[], Iterable[int]] = tuple,
) -> Request[Any]:
    """A request for the first result of `look`. It looks once now, and raises what that raises.

    If the look `acts`, it is repeated whether awaited or not; the caller then holds the lock.
    """
    result = poll(False)
    if result is not NOT_YET:
        return fast.finished(result)
    condition = _Condition(progress, topic, name, poll)
    condition.watches_user_memory, condition.whom = watches_user_memory, whom
    request = fast.pending(condition)
    condition.request = (lambda: request) if acts else weakref.ref(request)
    if acts:
        progress.keep_running(condition)
    return request
