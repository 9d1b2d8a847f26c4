"""An allocation: a part for each of some PEs, in one extent of the heap on each of their nodes."""

from collections.abc import Callable

from .._binding import engine, ffi, lib
from .._bootstrap.placement import Members
from .heap import Extent, Pin
from .network import Network
from .runtime import Runtime

_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # of 2**64; multiplying by it mixes an id into the top bits


class Allocation(engine.AllocationBase):
    def __init__(
        self,
        runtime: Runtime,
        members: Members,
        extent: Extent,
        stride: int,
        nbytes: int,
        subject: str,
    ) -> None:
        memory = runtime.heap.attach(extent)
        self.runtime, self._extent = runtime, extent
        self.node = node = runtime.heap.node
        self.id = extent.id
        self.members = members
        self.stride = stride
        self._counted = 0
        self.subject = subject  # what messages call it
        self.memory: Pin | None = memory
        self.on_close: Callable[[int], None] | None = None  # is called just before
        self.topic = 1 << (extent.id * _GOLDEN_RATIO % 2**64 >> 58)
        self.core = core = ffi.cast("pgas_allocation_t *", self._core_address())
        core.node, core.id, core.topic = node.core, self.id, self.topic
        core.base, core.stride, core.nbytes = ffi.from_buffer(memory), stride, nbytes
        core.my_pe, core.n_pes, core.n_parts = members.my_pe, members.n_pes, members.n_parts
        core.world_pes, core.parts = members.world_pes, members.parts
        core.node_pes, core.spans_nodes = members.node_pes, members.spans_nodes
        if members.spans_nodes:  # teams and locks need only the mailbox
            exposed = nbytes if subject == "array" else 0
            self.network.expose(self.id, self.topic, memory, self.own_start, exposed)

    @property
    def network(self) -> Network:
        """For an allocation that spans nodes."""
        assert self.runtime.network is not None
        return self.runtime.network

    @property
    def own_start(self) -> int:
        return self.members.my_part * self.stride

    def check(self, status: int) -> None:
        self.node.check(status, self.subject)

    def pin(self) -> Pin:
        """Raise if the allocation is closed. Whoever touches it holds the result meanwhile."""
        memory = self.memory
        self.check(lib.pgas_allocation_state(self.core))
        return memory

    def back(self, start: int, nbytes: int) -> None:
        """Give a range of the extent real pages."""
        self.runtime.heap.back(self._extent, self.pin(), start, nbytes)

    def count_toward_cap(self) -> None:
        if self.subject == "array":
            self.runtime.heap.count_array(self.core.nbytes)
            self._counted = self.core.nbytes

    def close(self, state: int) -> None:
        """Refuse this PE's calls. Other nodes are still served: they may not have got so far."""
        if self.memory is not None:
            on_close, self.on_close = self.on_close, None
            if on_close is not None:
                on_close(state)
            self._close_and_unpin(state)
            self.runtime.heap.count_array(-self._counted)

    def release(self, state: int = lib.PGAS_FREED) -> None:
        """The last step of whatever is freed, once no other node can be using it."""
        self.close(state)
        if self.members.spans_nodes:
            self.network.withdraw(self.id)
