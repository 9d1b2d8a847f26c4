"""An allocation: a part for each of some PEs, in one extent of the heap on each of their nodes."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from .._arguments.fields import has_gaps
from .._arguments.plain import as_integer, clamp
from .._arguments.values import DType
from .._binding import fast, ffi, lib
from .._bootstrap.placement import Members
from .heap import Extent, Pin
from .network import Network
from .runtime import Runtime

_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # of 2**64; multiplying by it mixes an id into the top bits


class Allocation:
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
        self.dtype: DType | None = None  # an array's, as allocated
        self.memory: Pin | None = memory  # the fast door reads this too
        self.on_close: Callable[[], None] | None = None
        self.topic = 1 << (extent.id * _GOLDEN_RATIO % 2**64 >> 58)
        self.core = core = ffi.new("pgas_allocation_t *")
        core.node, core.id, core.topic = node.core, self.id, self.topic
        core.base, core.stride, core.nbytes = ffi.from_buffer(memory), stride, nbytes
        core.my_pe, core.n_pes, core.n_parts = members.my_pe, members.n_pes, members.n_parts
        core.world_pes, core.parts = members.world_pes, members.parts
        core.node_pes, core.spans_nodes = members.node_pes, members.spans_nodes
        self.address = int(ffi.cast("uintptr_t", core.base))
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
        if self.memory is not None:
            lib.pgas_allocation_close(self.core, state)
            self.memory = None
            self.runtime.heap.count_array(-self._counted)
            on_close, self.on_close = self.on_close, None
            if on_close is not None:
                on_close()

    def withdraw(self) -> None:
        """Stop serving other nodes, which `close` does not: their PEs may not have got so far."""
        if self.members.spans_nodes:
            self.network.withdraw(self.id)

    def as_pe(self, pe: object, name: str = "pe") -> int:
        number = as_integer(pe, name)
        if lib.pgas_allocation_check_pe(self.core, clamp(number)) != lib.PGAS_OK:
            raise self.members.out_of_range(number, name)
        return number

    def has_data_in_gaps(self, dtype: DType) -> bool:
        """In the allocation's own dtype gaps are padding, and in a view's they are other fields."""
        return has_gaps(dtype) and dtype != self.dtype

    def offset_of(self, local_view: NDArray[Any]) -> int:
        if local_view.size == 0:
            return 0
        return fast.address_of(local_view) - self.address - self.own_start

    def owner_of(self, array: NDArray[Any]) -> int | None:
        """The member in whose part an ndarray lies, if any."""
        part = (fast.address_of(array) - self.address) // max(self.stride, 1)
        return self.members.neighbours[part] if 0 <= part < self.members.n_parts else None
