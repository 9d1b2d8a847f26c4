"""What a PE sets up once, and uses in each job that it joins."""

from typing import NamedTuple, Self

from .._bootstrap.hand_off import share_descriptors
from .._bootstrap.links import Joining, Link
from .._bootstrap.placement import Members, Placement
from .heap import Heap
from .network import Network
from .node import Node
from .progress import Progress


class Runtime(NamedTuple):
    link: Link
    everybody: Members
    heap: Heap
    progress: Progress
    network: Network | None

    @classmethod
    def set_up(cls, link: Link) -> Joining[Self]:
        placement = Placement(link.my_pe, (yield from link.hosts()))
        everybody = Members(placement, range(link.n_pes))
        library = network = None
        if everybody.spans_nodes:
            from .._bootstrap.transports import choice  # noqa: PLC0415 - one node does without

            library = choice.load(placement, link.n_pes)
            if link.my_pe == 0:
                Network.propose(link, library)
        node = Node(placement, (yield from share_descriptors(link, placement)))
        if library is not None:
            network = yield from Network.open(node, link, library)
        return cls(link, everybody, Heap(node), Progress(node, network), network)
