"""The arrays and locks that a team has allocated, and has not yet begun to free."""

import itertools

from .allocation import Allocation
from .heap import Pin


class Holdings:
    """Its users hold the progress lock."""

    def __init__(self) -> None:
        # The same on every member, so they can tell that they free the same thing
        self._serials: dict[Allocation, int] = {}
        self._handles: dict[int, object] = {}
        self._counter = itertools.count(1)

    def add(self, allocation: Allocation, handle: object) -> None:
        self._serials[allocation] = next(self._counter)
        self._handles[allocation.id] = handle

    def handle_of(self, allocation_id: int) -> object | None:
        return self._handles.get(allocation_id)

    def serial_of(self, allocation: Allocation) -> int:
        allocation.pin()
        return self._serials[allocation]

    def close(self, allocation: Allocation, state: int) -> dict[Allocation, Pin]:
        """Gives its pin, for whoever goes on to release it."""
        pins = {allocation: allocation.memory}
        del self._serials[allocation], self._handles[allocation.id]
        allocation.close(state)
        return pins

    def close_all(self, state: int, subject: str | None = None) -> dict[Allocation, Pin]:
        pins: dict[Allocation, Pin] = {}
        for allocation in list(self._serials):
            if subject in (None, allocation.subject):
                pins |= self.close(allocation, state)
        return pins
