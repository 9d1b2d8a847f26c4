"""Letters between the members of a team or a lock, who each have a mailbox for it."""

from collections import deque
from typing import TYPE_CHECKING

from .._binding import ffi, lib
from .._errors import PeerError

if TYPE_CHECKING:
    from .network import Network


class Mailbox:
    """Letters from one PE arrive in order. Its users hold the progress lock."""

    def __init__(self, network: "Network", region: int) -> None:
        self._network, self._region = network, region
        self._sorted: dict[tuple[int, int], deque[bytes]] = {}
        self._taken = ffi.new("pgas_letter_t **")

    def send(self, world_pe: int, tag: int, data: bytes) -> None:
        self._network.send_errand(world_pe, self._region, lib.PGAS_LETTER, tag, data)

    def take(self, world_pe: int, tag: int, spin: bool) -> bytes | None:
        """The oldest such letter, if one has come."""
        key = world_pe, tag
        while key not in self._sorted:
            if not self._sort_one(spin):
                # Asked in this order, since a PE may exit right after its last letter.
                if not lib.pgas_net_has_lost(self._network.core, world_pe):
                    return None
                if not self._sort_one(spin=False):
                    raise PeerError(f"the connection to PE {world_pe} has broken")
        letters = self._sorted[key]
        if len(letters) == 1:
            del self._sorted[key]
        return letters.popleft()

    def discard_older(self, tag: int) -> None:
        for key in [key for key in self._sorted if key[1] < tag]:
            del self._sorted[key]

    def _sort_one(self, spin: bool) -> bool:
        status = lib.pgas_net_take_letter(self._network.core, self._region, spin, self._taken)
        if status == lib.PGAS_PENDING:
            return False
        self._network.node.check(status)
        letter = self._taken[0]
        try:
            data = ffi.unpack(letter.data, letter.nbytes)
            self._sorted.setdefault((letter.source, letter.tag), deque()).append(data)
        finally:
            lib.pgas_letter_free(letter)
        return True
