"""An allocation: an extent of the heap with a part for each of some PEs."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from ._arguments import as_integer, clamp, show
from ._binding import fast, ffi, lib
from ._errors import BoundsError
from ._heap import Heap, Memory, Place
from ._records import has_gaps
from ._values import DType

_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # of 2**64; multiplying by it mixes an offset into the top bits


class Members:
    """Some PEs in order, this one among them."""

    def __init__(self, world_pes: Sequence[int], my_world_pe: int) -> None:
        self.world_pes = tuple(world_pes)
        self.pe_of = {world_pe: pe for pe, world_pe in enumerate(world_pes)}
        self.my_pe = self.pe_of[my_world_pe]
        self.n_pes = len(world_pes)
        self.node_pes = ffi.new("int32_t[]", self.world_pes)

    def out_of_range(self, pe: int, name: str = "pe") -> BoundsError:
        return BoundsError(f"{name}={show(pe)} is out of range; the PEs are 0 to {self.n_pes - 1}")


class Allocation:
    def __init__(
        self, heap: Heap, members: Members, place: Place, stride: int, nbytes: int, subject: str
    ) -> None:
        memory = heap.attach(place)
        self._heap, self._place = heap, place
        self.node = node = heap.node
        self.members = members
        self.stride = stride
        self.subject = subject  # what messages call it
        self.dtype: DType | None = None  # an array's, as allocated
        self.memory: Memory | None = memory  # the fast door reads this too
        self.topic = 1 << (place.offset * _GOLDEN_RATIO % 2**64 >> 58)
        self.core = core = ffi.new("pgas_block_t *")
        core.node, core.topic = node.core, self.topic
        core.base, core.stride, core.nbytes = ffi.from_buffer(memory), stride, nbytes
        core.my_pe, core.n_pes, core.node_pes = members.my_pe, members.n_pes, members.node_pes
        self.address = int(ffi.cast("uintptr_t", core.base))

    def check(self, status: int) -> None:
        if status != lib.PGAS_OK:
            raise self.node.error_for(status, self.subject)

    def pin(self) -> Memory:
        """Raise if the allocation is closed. Whoever touches it holds the result meanwhile."""
        memory = self.memory
        self.check(lib.pgas_block_state(self.core))
        return memory

    def back(self, start: int, nbytes: int) -> None:
        """Give a range of the extent real pages."""
        self._heap.back(self._place, self.pin(), start, nbytes)

    def close(self, state: int) -> None:
        if self.memory is not None:
            lib.pgas_block_close(self.core, state)
            self.memory = None

    def as_pe(self, pe: object, name: str = "pe") -> int:
        number = as_integer(pe, name)
        if lib.pgas_block_check_pe(self.core, clamp(number)) != lib.PGAS_OK:
            raise self.members.out_of_range(number, name)
        return number

    def has_data_in_gaps(self, dtype: DType) -> bool:
        """In the allocation's own dtype gaps are padding, and in a view's they are other fields."""
        return has_gaps(dtype) and dtype != self.dtype

    def offset_of(self, local_view: NDArray[Any]) -> int:
        if local_view.size == 0:
            return 0
        return fast.address_of(local_view) - self.address - self.members.my_pe * self.stride

    def owner_of(self, array: NDArray[Any]) -> int | None:
        """The member in whose part an ndarray lies, if any."""
        pe = (fast.address_of(array) - self.address) // max(self.stride, 1)
        return pe if 0 <= pe < self.members.n_pes else None
