"""Failed calls whose exceptions nobody has been given. A drain raises them, or else leaving."""

from typing import Any

from .._binding import Request, engine
from .._failure import Failure, add_note

_FEWEST_BEFORE_PRUNING = 64


class Unretrieved:
    def __init__(self) -> None:
        self._failures: list[tuple[Request[Any] | None, Exception]] = []
        self._n_before_pruning = _FEWEST_BEFORE_PRUNING
        self._n_dropped = 0

    def add(self, request: Request[Any] | None, failure: Failure | Exception, counts: bool) -> None:
        """With no `request`, that has been dropped. Of those, only the first is kept."""
        if request is None:
            self._n_dropped += counts
            if not counts or self._n_dropped > 1:
                return
        error = failure.rebuild() if isinstance(failure, Failure) else failure
        if counts:
            self._failures.append((request, error))
        if request is not None:
            engine.settle(request, error, True)
        if len(self._failures) > self._n_before_pruning:
            self._prune()

    def _prune(self) -> None:
        self._failures = [
            (request, error)
            for request, error in self._failures
            if request is None or not engine.is_retrieved(request)
        ]
        self._n_before_pruning = 2 * len(self._failures) + _FEWEST_BEFORE_PRUNING

    def check(self) -> None:
        """Raise the first, which stands for all."""
        self._prune()
        failures, self._failures = self._failures, []
        n_dropped, self._n_dropped = self._n_dropped, 0
        if not failures:
            return
        error, n_more = failures[0][1], len(failures) - 1 + max(0, n_dropped - 1)
        more = f", nor {n_more} more that failed" if n_more else ""
        add_note(error, f"Nobody awaited this call{more}.")
        raise error
