"""Joining the job: the predefined teams get their memory, and the launcher's barrier starts it."""

from ._binding import lib
from ._bootstrap.links import Joining
from ._bootstrap.placement import Members
from ._collectives.queue import Channel
from ._runtime.allocation import Allocation
from ._runtime.heap import CACHE_LINE, Place
from ._runtime.runtime import Process
from ._session import Job
from ._world import World


def join(process: Process) -> Joining[Job]:
    link, everybody, network = process.link, process.everybody, process.network
    core = process.heap.node.core
    core.generation += 1
    neighbours = Members(everybody.placement, everybody.neighbours)
    teams = [everybody, neighbours] if network is None else [everybody, neighbours, everybody]
    key, nbytes = f"teams-{core.generation}", lib.pgas_team_part_nbytes()

    def attach(places: list[Place]) -> list[Allocation]:
        blocks = []
        for number, (members, place) in enumerate(zip(teams, places, strict=True)):
            well_known = place._replace(id=core.generation * len(teams) + number)
            block = Allocation(process, members, well_known, nbytes, nbytes, "team")
            # All of it, since this PE may read a part before its owner is here.
            block.back(0, members.n_parts * nbytes)
            blocks.append(block)
        return blocks

    if everybody.my_part == 0:
        places = [_find_place(process, nbytes) for _ in teams]
        link.put(key, places)
        blocks = attach(places)  # now, since other nodes' leaders may be quicker to write
        yield from link.barrier()
    else:
        yield from link.barrier()
        blocks = attach([Place(*at) for at in (yield from link.get(everybody.neighbours[0], key))])

    farewell = None
    if network is not None:
        yield from network.find_heralds(everybody)
        lib.pgas_net_need_peers(network.core, True)
        farewell = Channel(process, blocks.pop())
    return Job(process, World(process, *blocks), farewell)


def _find_place(process: Process, nbytes: int) -> Place:
    with process.heap.reserve(process.everybody.n_parts, nbytes, CACHE_LINE) as place:
        return place
