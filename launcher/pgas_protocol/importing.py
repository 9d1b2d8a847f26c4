"""Importing in less time."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """Nearly all that an import makes is there to stay, so a search for garbage is wasted on it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            # This only moves all to the oldest generation, or the next searches would catch up.
            if not gc.get_freeze_count():  # what the program has frozen must stay so
                gc.freeze()
                gc.unfreeze()
            gc.enable()
