"""Writing this PE's journal. A row is whole before the header counts it, for a PE may be killed."""

import dataclasses
import mmap
import os

from pgas_protocol import journal
from pgas_protocol.journal import EVENT, HEADER, PLACE, PLACE_TOTALS, TRAFFIC, Event, Geometry

from ..lines import UNKNOWN, Line

_PLACES_KEPT_BACK = 128  # more than there are operations, so each can have one with no line
_LARGEST = 2**63 - 1


@dataclasses.dataclass(slots=True, eq=False)
class Place:
    """An operation at a line, with its totals."""

    number: int
    category: str
    name: str
    calls: int = 0
    nbytes: int = 0
    waits: int = 0
    waited: int = 0
    n_open: int = 0
    sum_of_starts: int = 0  # of the open waits


class Writer:
    """For one thread at a time."""

    def __init__(self, memory: mmap.mmap, geometry: Geometry) -> None:
        self._memory, self._geometry = memory, geometry
        self._places: dict[tuple[str, str, Line], Place] = {}
        self._free_rows: list[int] = []
        self._latest: Event | None = None
        self._n_wait_rows = self._n_events = self._n_open = self._waited = self._waiting_since = 0

    def place(self, category: str, name: str, line: Line) -> Place:
        key = (category, name, line)
        if key not in self._places:
            number = len(self._places)
            if number >= journal.MOST_PLACES - _PLACES_KEPT_BACK and line != UNKNOWN:
                return self.place(category, name, UNKNOWN)
            self._places[key] = Place(number, category, name)
            path = os.fsencode(line[0])
            if len(path) > journal.LONGEST_PATH:
                path = b"..." + path[3 - journal.LONGEST_PATH :]
            row = PLACE.pack(0, 0, 0, 0, 0, 0, line[1], category.encode(), name.encode(), path)
            self._write(self._geometry.places + number * PLACE.size, row)
        return self._places[key]

    def add_traffic(self, pe: int, sent: int, fetched: int) -> None:
        at = self._geometry.traffic + pe // self._geometry.block * TRAFFIC.size
        before = TRAFFIC.unpack_from(self._memory, at)
        self._write(at, TRAFFIC.pack(before[0] + 1, before[1] + sent, before[2] + fetched))

    def add_call(self, place: Place, event: Event) -> None:
        place.calls += 1
        place.nbytes += max(0, event.nbytes)
        self._append(event)
        self._publish(place)

    def take_back(self, event: Event) -> bool:
        """Only the latest event can be. It still counts in the totals."""
        if event is not self._latest:
            return False
        self._latest = None
        self._n_events -= 1
        return True

    def open_wait(self, place: Place, event: Event) -> int | None:
        """Gives its row, if there was one to spare."""
        if not self._free_rows and self._n_wait_rows < journal.MOST_WAITS:
            self._free_rows.append(self._geometry.waits + self._n_wait_rows * EVENT.size)
            self._n_wait_rows += 1
        row = self._free_rows.pop() if self._free_rows else None
        if row is not None:
            self._write(row, EVENT.pack(*event))
        place.waits += 1
        place.n_open += 1
        place.sum_of_starts += event.waiting_since
        self._n_open += 1
        self._waiting_since = self._waiting_since or event.waiting_since
        self._publish(place)
        return row

    def close_wait(self, place: Place, event: Event, row: int | None) -> None:
        place.waited = min(place.waited + event.end - event.waiting_since, _LARGEST)
        place.n_open -= 1
        place.sum_of_starts -= event.waiting_since
        self._n_open -= 1
        if not self._n_open:
            self._waited += event.end - self._waiting_since
            self._waiting_since = 0
        self._append(event)
        self._publish(place)
        if row is not None:
            self._write(row, bytes(EVENT.size))
            self._free_rows.append(row)

    def _append(self, event: Event) -> None:
        row = self._geometry.row_of(self._n_events)
        self._n_events += 1
        self._latest = event
        self._write(self._geometry.events + row * EVENT.size, EVENT.pack(*event))

    def _publish(self, place: Place) -> None:
        open_since = place.sum_of_starts // (place.n_open or 1)
        totals = (place.calls, place.nbytes, place.waits, place.waited, place.n_open, open_since)
        self._write(self._geometry.places + place.number * PLACE.size, PLACE_TOTALS.pack(*totals))
        counts = (len(self._places), self._n_wait_rows, self._n_events)
        self._write(0, HEADER.pack(*counts, self._waited, self._waiting_since))

    def _write(self, at: int, row: bytes) -> None:
        """In one copy; `pack_into` would clear the row first."""
        self._memory[at : at + len(row)] = row
