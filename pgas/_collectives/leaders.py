"""What the leaders of a team's nodes do among themselves, by recursive doubling.

With K leaders it takes floor(log2 K) steps, and two more unless K is a power of two: the surplus
leaders hand their value to a neighbour at the start, and get the result from it at the end.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from .._arguments.values import Array
from .._binding import lib
from .._bootstrap.placement import Members

if TYPE_CHECKING:
    from .queue import CollectiveQueue, Steps


class Hop(NamedTuple):
    """As pgas_hop_t."""

    world_pe: int
    sends: bool
    merge: int  # of what that leader sends, beside this one's own


def hops_for(members: Members) -> list[Hop]:
    if not members.spans_nodes or members.my_part != 0:
        return []
    leaders = [members.world_pes[pe] for pe in members.leaders]
    n_steps = len(leaders).bit_length() - 1
    n_paired, me = 2 * (len(leaders) - (1 << n_steps)), members.leaders.index(members.my_pe)
    if me < n_paired and me % 2:
        return [Hop(leaders[me - 1], True, lib.PGAS_INSTEAD)]
    active = leaders[:n_paired:2] + leaders[n_paired:]
    rank = active.index(leaders[me])
    hops = [
        Hop(active[rank ^ bit], True, lib.PGAS_BEFORE if rank & bit else lib.PGAS_AFTER)
        for bit in (1 << step for step in range(n_steps))
    ]
    if me >= n_paired:
        return hops
    guest = leaders[me + 1]
    return [Hop(guest, False, lib.PGAS_AFTER), *hops, Hop(guest, True, lib.PGAS_NOWHERE)]


def combine(
    queue: "CollectiveQueue", value: Array, join: Callable[[Array, Array], Array]
) -> "Steps[Array]":
    """All leaders' flat arrays, joined in the order of their nodes and bracketed alike on each."""
    for world_pe, sends, merge in queue.hops:
        if sends:
            queue.send(world_pe, value)
        if merge == lib.PGAS_NOWHERE:
            continue
        theirs = yield from queue.receive(world_pe, value.dtype)
        if merge == lib.PGAS_INSTEAD:
            value = theirs
        else:
            value = join(theirs, value) if merge == lib.PGAS_BEFORE else join(value, theirs)
    return value
