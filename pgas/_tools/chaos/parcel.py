"""One transfer, from its call until it is complete."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from ..._binding import Request, fast
from ..._errors import PgasError, label
from ..._runtime.flights import Sequences
from ..lines import Site
from .witness import Witness

# Starts a transfer, or a piece of one, on the ordinary path.
Leg: TypeAlias = Callable[[], Sequences]


class Cargo(NamedTuple):
    """What the backlog needs to know of a transfer."""

    name: str
    ctx: object
    array: int
    pes: frozenset[int]  # in the world
    nbytes: int
    obeys_fence: bool
    may_be_flag: bool
    may_tear: bool


class Parcel:
    def __init__(
        self,
        cargo: Cargo,
        site: Site,
        legs: list[Leg],
        witness: Witness | None,
        deliver: Callable[[], Any],
    ) -> None:
        self.cargo, self.site, self.legs = cargo, site, legs
        self._witness = witness
        self._deliver: Callable[[], Any] | None = deliver
        self.request: Callable[[], Request[Any] | None] = lambda: None  # weak

        self.serial = 0
        self.lot = 0.0  # its place among those of its site
        self.due = self.not_before = self.gap = 0.0  # the gap is between legs
        self.overtaken_at: set[Site] = set()
        # Batches between fences, which lose their parcels as those start
        self.within: list[set[Parcel]] = []
        self.behind: list[set[Parcel]] = []

        self.sequences: Sequences = {}
        self.result: Any = None
        self.error: Exception | None = None
        self.failed_request: Request[Any] | None = None  # once it has been given the error

    @property
    def is_complete(self) -> bool:
        return self._deliver is None

    def has_raised(self) -> bool:
        """`done()` gives the request the error too, but raises nothing."""
        return self.failed_request is not None and fast.has_raised(self.failed_request)

    def complaint(self) -> PgasError | None:
        """It looks just once, before the start, since a transfer may write over its own value."""
        witness, self._witness = self._witness, None
        if witness is None or not witness.has_changed():
            return None
        error = PgasError(
            f"the value array of the call at {self.site.file}:{self.site.line} was changed before "
            "the transfer was complete. Await the transfer or a quiet first, or pass a copy"
        )
        return label(error, self.cargo.name)

    def complete(self) -> None:
        """Let go of the arrays, even if somebody keeps the request."""
        deliver, self._deliver = self._deliver, None
        self.legs, self._witness = [], None
        if deliver is not None and self.error is None:
            self.result = deliver()
