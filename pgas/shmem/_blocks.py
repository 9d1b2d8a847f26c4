"""Blocks: the symmetric arrays behind plain ndarrays, which are found by address.

PEs drop their last references at different moments, and the garbage collector runs when it likes.
So dropping a block is never collective. It stays open to the other PEs, until an allocation finds
that all have dropped it.
"""

import weakref
from typing import Any

import numpy as np

from .._arguments.values import Array, DType
from .._array import SymmetricArray
from .._binding import fast
from .._collectives.calls import Call, announce
from .._collectives.queue import CollectiveQueue, Steps
from .._errors import ArgumentError
from .._runtime.allocation import Allocation
from .._world import World
from ._session import core_address, world

_dropped: dict[int, "Block"] = {}  # by this PE, and by the allocation's id


class Block:
    def __init__(self, team: World, allocation: Allocation) -> None:
        self.team, self.allocation = team, allocation
        self.is_kept = False  # pgas's own arrays refer to it, and they do not count references
        self._local = np.ndarray(
            allocation.core.nbytes, np.uint8, allocation.pin(), allocation.own_start
        )
        self.bytes = self.share(self._local)
        self._by_dtype: dict[DType, SymmetricArray] = {}
        allocation.on_close = self._forget
        fast.map_block(core_address(allocation), self)

    def share(self, local: Array) -> SymmetricArray:
        """For an array within the block."""
        return SymmetricArray(self.team, self.allocation, local, is_view=True)

    def as_array_of(self, dtype: DType) -> SymmetricArray:
        if (whole := self._by_dtype.get(dtype)) is None:
            elements = np.ndarray(self._local.size // dtype.itemsize, dtype, self._local)
            whole = self._by_dtype[dtype] = self.share(elements)
        return whole

    def hand_out(self) -> "Bytes":
        handed = Bytes(self._local.size, np.uint8, self.allocation.pin(), self.allocation.own_start)
        handed.block = self
        weakref.finalize(handed, self._drop).atexit = False
        return handed

    def free(self) -> None:
        self.team._free(self.allocation).wait()

    def _drop(self) -> None:
        if self.allocation.memory is not None and not self.is_kept:
            _dropped[self.allocation.id] = self

    def _forget(self) -> None:
        _dropped.pop(self.allocation.id, None)
        fast.unmap_block(core_address(self.allocation))


class Bytes(np.ndarray[Any, np.dtype[np.uint8]]):
    """The base of all that a program has of a block, so it dies with the last reference.

    NumPy shortens a chain of bases only within one type. So an array that is made over this one
    has it as its `base`, and a view of that array does not.
    """

    block: Block | None = None


def allocate(nbytes: int, align: int) -> Bytes:
    """Of zeros. Collective, but no barrier."""
    everybody = world()
    for id_ in everybody._start("allocation", _dropped_by_all).wait():
        _dropped[id_].free()
    array = everybody.zeros(nbytes, np.uint8, align=align).wait()
    return Block(everybody, array._allocation).hand_out()


def _dropped_by_all(queue: CollectiveQueue) -> Steps[list[int]]:
    mine = np.array(list(_dropped.copy()), np.int64)
    _, payloads = yield from announce(queue, Call("allocation"), mine.tobytes())
    everybodys = (set(np.frombuffer(theirs, np.int64).tolist()) for theirs in set(payloads))
    return sorted(set.intersection(*everybodys))


def locate(data: Array, name: str) -> tuple[Block, int]:
    """A contiguous array's block, and its offset there in bytes."""
    found = fast.find_block(data)
    if found is None:
        world()  # outside a job, that is the better complaint
        raise ArgumentError(
            f"{name} is not symmetric. It must lie within an array from shmem.empty or its kin "
            "that has not been freed, and a copy does not"
        )
    return found


def as_symmetric(data: Array, name: str) -> SymmetricArray:
    return locate(data, name)[0].share(data)


def find_element(element: Array, name: str) -> tuple[SymmetricArray, int]:
    """An array and an index. Making a view would take longer than the operation on it."""
    block, offset = locate(element, name)
    index, excess = divmod(offset, element.itemsize)
    return (block.share(element), 0) if excess else (block.as_array_of(element.dtype), index)


def find_bytes(flat: Array, name: str) -> tuple[SymmetricArray, slice]:
    block, offset = locate(flat, name)
    return block.bytes, slice(offset, offset + flat.nbytes)
