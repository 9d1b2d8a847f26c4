"""Joining the job: the predefined teams get their memory, and the launcher's barrier starts it."""

from ._binding import lib
from ._bootstrap.links import Joining
from ._bootstrap.placement import Members
from ._collectives.queue import CollectiveQueue
from ._mail.post import Post
from ._runtime.allocation import Allocation
from ._runtime.heap import CACHE_LINE, Extent
from ._runtime.runtime import Runtime
from ._session import Session
from ._world import World


def join(runtime: Runtime) -> Joining[Session]:
    link, everybody, network = runtime.link, runtime.everybody, runtime.network
    core = runtime.heap.node.core
    core.generation += 1
    neighbours = Members(everybody.placement, everybody.neighbours)
    team_nbytes = lib.pgas_team_part_nbytes()
    wanted = [  # the world, its node, its farewell, and the mailbox
        *((members, team_nbytes) for members in (everybody, neighbours, everybody)),
        (everybody, lib.pgas_mailbox_part_nbytes(everybody.n_parts)),
    ]
    key = f"teams-{core.generation}"

    def attach(extents: list[Extent]) -> list[Allocation]:
        allocations = []
        for number, ((members, nbytes), extent) in enumerate(zip(wanted, extents, strict=True)):
            well_known = extent._replace(id=core.generation * len(wanted) + number)
            allocation = Allocation(runtime, members, well_known, nbytes, nbytes, "team")
            if members.my_part == 0:  # all, since a PE may read a part before its owner is here
                allocation.back(0, members.n_parts * nbytes)
            allocations.append(allocation)
        return allocations

    if everybody.my_part == 0:
        extents = [_find_extent(runtime, nbytes) for _, nbytes in wanted]
        link.put(key, extents)
        allocations = attach(extents)  # now, since other nodes' leaders may be quicker to write
        yield from link.barrier()
    else:
        yield from link.barrier()
        allocations = attach(
            [Extent(*at) for at in (yield from link.get(everybody.neighbours[0], key))]
        )

    if network is not None:
        yield from network.find_relays(everybody)
        lib.pgas_net_need_peers(network.core, True)
    *teams, mailbox = allocations
    world, node, farewell = map(CollectiveQueue, teams)
    return Session(runtime, World(world, node, Post(mailbox)), farewell)


def _find_extent(runtime: Runtime, nbytes: int) -> Extent:
    extent, promised = runtime.heap.reserve(runtime.everybody.n_parts, nbytes, CACHE_LINE)
    runtime.heap.withdraw_promise(promised)
    return extent
