"""The runtime's own `atexit` handlers, which must wait if the job is left only after all others."""

import atexit
from collections.abc import Callable

_handlers: list[Callable[[], object]] = []


def register(handler: Callable[[], object]) -> None:
    _handlers.append(handler)
    atexit.register(handler)


def take_over() -> list[Callable[[], object]]:
    """They become the caller's to run, in this order."""
    taken = _handlers[::-1]
    _handlers.clear()
    for handler in taken:
        atexit.unregister(handler)
    return taken
