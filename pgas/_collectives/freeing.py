"""Collective freeing: the members drop closed allocations' pins, and wait until all have."""

import threading
from collections.abc import Callable

from .._binding import lib
from .._runtime.allocation import Allocation
from .._runtime.heap import Pin
from .allocating import SLICE_NBYTES
from .procedure import Done, Pause, Round, Stage, Step


class Freeing:
    """Nothing else holds the pins."""

    def __init__(
        self, team: Allocation, pins: dict[Allocation, Pin], then: Callable[[], object] = tuple
    ) -> None:
        self._team, self._pins, self._then = team, pins, then

    def begin(self) -> Step:
        if self._team.members.spans_nodes:  # until all have met, other nodes may use the memory
            return Round(b"", self._withdraw)
        return self._drop()

    def _withdraw(self, _: list[bytes]) -> Step:
        with self._team.runtime.progress.lock:
            for allocation in self._pins:
                allocation.release()
        return self._drop()

    def _drop(self) -> Step:
        if sum(map(len, self._pins.values())) > SLICE_NBYTES:
            return self._drop_in_a_thread()()
        self._pins.clear()
        return Round(b"", self._conclude)

    def _drop_in_a_thread(self) -> Stage:
        """The kernel takes a tenth of a second or more for each GiB, and tasks should run."""
        dropped = threading.Event()

        def drop() -> None:
            self._pins.clear()
            dropped.set()
            lib.pgas_bell_ring_own(self._team.node.core, self._team.topic)

        def wait() -> Step:
            return Round(b"", self._conclude) if dropped.is_set() else Pause(False, wait)

        try:
            threading.Thread(target=drop, name="pgas-free").start()
        except RuntimeError:  # no room for a thread, which is a common reason to free
            drop()
        return wait

    def _conclude(self, _: list[bytes]) -> Step:
        self._then()
        return Done(None)
