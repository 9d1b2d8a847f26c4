"""Transfers that are under way between nodes: waiting for them, and keeping their arrays alive."""

import asyncio
import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from .._arguments.values import Array, as_result
from .._binding import Request, fast, ffi, lib
from .._errors import PgasError, label
from .condition import NOT_YET, when
from .progress import Progress

if TYPE_CHECKING:
    from .._tools.chaos import Backlog

# For each PE of the world, the last request to it that is meant.
Sequences: TypeAlias = dict[int, int]

_MOST_FLIGHTS = 16384
_FEWEST_FOR_A_SWEEP = 64


class Flight:
    """A transfer that uses its arrays until it has finished. `deliver` then gives its result."""

    def __init__(
        self, sequences: Sequences, arrays: Sequence[Array], deliver: Callable[[], Any]
    ) -> None:
        self.sequences, self.arrays = sequences, arrays
        self.deliver: Callable[[], Any] | None = deliver
        self.result: Any = None
        self.is_sending = False  # its sequence numbers are not yet all known


class Flights:
    """In a job of one node nothing is ever under way, and all of this is over at once."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._node = progress, progress.node
        self._lock = threading.RLock()
        self._flights: dict[Flight, None] = {}
        self._borrowed: dict[
            int, tuple[int, int, Array]
        ] = {}  # the fast door's: PE, sequence number, array
        self.releases: set[object] = set()  # of locks, which are waiting for transfers
        self._sweep_at, self._nbytes_since_sweep = _FEWEST_FOR_A_SWEEP, 0
        self.backlog: Backlog | None = None  # under --chaos, the transfers that have yet to start
        if self._node.core.net:
            fast.set_network_hooks(
                *(self._flights, self._borrowed, self.releases, self.make_room, self._follow_door),
                *(progress.early_teams, progress.drivers, asyncio._get_running_loop),
            )

    def unfinished(self, scope: int = lib.PGAS_FOR_QUIET) -> Sequences:
        net, capacity = self._node.core.net, 16
        while net:
            pairs = ffi.new("uint64_t[]", 2 * capacity)
            count = lib.pgas_net_unfinished(net, scope, pairs, capacity)
            if count <= capacity:
                numbers = ffi.unpack(pairs, 2 * count)
                return dict(zip(numbers[::2], numbers[1::2], strict=True))
            capacity = 2 * count
        return {}

    def are_complete(self, sequences: Sequences, spin: bool) -> bool:
        """Takes the finished ones out. With the last, every `out` has been filled."""
        if not self._have_succeeded(sequences, spin):
            return False
        if self._node.core.net:
            self._node.check_no_failure()  # it may have taken transfers with it before the call
            self.sweep()
        return True

    def completion(self, scope: int) -> Callable[[bool], bool]:
        """`are_complete` for what is unfinished now, and for the locks that are being released."""
        sequences, releases = self.unfinished(scope), set(self.releases)
        is_delivered = self.delivery(scope)

        def is_reached(spin: bool) -> bool:
            is_complete = is_delivered(spin) and self.are_complete(sequences, spin)
            return is_complete and releases.isdisjoint(self.releases)

        return is_reached

    def delivery(self, scope: int) -> Callable[[bool], bool]:
        """The same for the backlog, of which the sequence numbers know nothing."""
        return self.backlog.completion(scope) if self.backlog else lambda _spin: True

    def complete(self, name: str, sequences: Sequences) -> Request[None]:
        return self._when(
            name, sequences, lambda spin: None if self.are_complete(sequences, spin) else NOT_YET
        )

    def follow(self, name: str, flight: Flight) -> Request[Any]:
        sequences = dict(flight.sequences)

        def poll(spin: bool) -> Any:
            return self._land(flight) if self._have_succeeded(sequences, spin) else NOT_YET

        return self._when(name, sequences, poll)

    def _follow_door(
        self, name: str, pe: int, sequence: int, result: Any, is_scalar: bool
    ) -> Request[Any]:
        flight = Flight({pe: sequence}, (), lambda: as_result(result) if is_scalar else result)
        try:
            return self.follow(name, flight)
        except PgasError as error:
            raise label(error, name) from None

    def _when(self, name: str, sequences: Sequences, poll: Callable[[bool], Any]) -> Request[Any]:
        return when(
            self._progress,
            lib.PGAS_NET_TOPIC,
            name,
            poll,
            watches_user_memory=False,
            whom=sequences.keys,
        )

    def _have_succeeded(self, sequences: Sequences, spin: bool) -> bool:
        while sequences:
            pe, sequence = next(reversed(sequences.items()))
            status = lib.pgas_net_poll_sequence(self._node.core.net, pe, sequence, spin)
            if status == lib.PGAS_PENDING:
                return False
            self._node.check(status)
            del sequences[pe]
        return True

    # Keeping arrays alive

    def keep(self, flight: Flight) -> None:
        with self._lock:
            self._flights[flight] = None
            self._nbytes_since_sweep += sum(array.nbytes for array in flight.arrays)

    def let_go(self, flight: Flight) -> None:
        """It turns out not to use its arrays any longer."""
        flight.arrays = ()
        self._flights.pop(flight, None)

    def make_room(self, nbytes: int = 0) -> None:
        """Before a transfer. The core's bound counts the data, and this the objects around it."""
        count = len(self._flights) + len(self._borrowed)
        self._nbytes_since_sweep += nbytes
        if count >= _MOST_FLIGHTS:
            self.complete("waiting for room", self.unfinished(lib.PGAS_FOR_FREE)).wait()
        elif count > self._sweep_at or self._nbytes_since_sweep > lib.PGAS_NET_ROOM_PER_PEER:
            self.sweep()

    def sweep(self) -> None:
        has_finished = functools.partial(lib.pgas_net_has_finished, self._node.core.net)
        with self._lock:
            for flight in list(self._flights):
                if not flight.is_sending and all(
                    itertools.starmap(has_finished, flight.sequences.items())
                ):
                    self._land(flight)
            for serial, (pe, sequence, _) in self._borrowed.copy().items():
                if has_finished(pe, sequence):
                    self._borrowed.pop(serial, None)
            left = len(self._flights) + len(self._borrowed)
            self._sweep_at, self._nbytes_since_sweep = max(_FEWEST_FOR_A_SWEEP, 2 * left), 0

    def _land(self, flight: Flight) -> Any:
        with self._lock:
            if flight.deliver is not None:
                flight.result = flight.deliver()
                flight.deliver, flight.arrays = None, ()
                self._flights.pop(flight, None)
            return flight.result
