"""Blocks: the symmetric arrays behind plain ndarrays, which are found by address.

PEs drop their last references at different moments, and the garbage collector runs when it likes.
So dropping a block is never collective. It stays open to the other PEs, until an allocation finds
that all have dropped it.
"""

import weakref
from typing import Any

import numpy as np

from .. import SymmetricArray
from .._internal import ArgumentError, Array, Memory, engine, lib, shared_by_all
from ._session import world

_dropped: dict[int, "Block"] = {}  # by this PE, and by the allocation's id


class Block(Memory):
    is_kept = False  # pgas's own arrays refer to it, and they do not count references

    def hand_out(self) -> "Bytes":
        buffer: Any
        buffer, offset, nbytes = self.own_part()
        handed = Bytes(nbytes, np.uint8, buffer, offset)
        handed.block = self
        weakref.finalize(handed, self._drop).atexit = False
        return handed

    def on_close(self) -> None:
        _dropped.pop(self.id, None)
        super().on_close()

    def _drop(self) -> None:
        if self.state == lib.PGAS_OK and not self.is_kept:
            _dropped[self.id] = self


class Bytes(np.ndarray[Any, np.dtype[np.uint8]]):
    """The base of all that a program has of a block, so it dies with the last reference.

    NumPy shortens a chain of bases only within one type. So an array that is made over this one
    has it as its `base`, and a view of that array does not.
    """

    block: Block | None = None


def allocate(nbytes: int, align: int) -> Bytes:
    """Of zeros. Collective, but no barrier."""
    everybody = world()
    for id_ in shared_by_all(everybody, "allocation", list(_dropped.copy())):
        _dropped[id_].free()
    return Block(everybody.zeros(nbytes, np.uint8, align=align).wait()).hand_out()


def not_symmetric(name: str) -> ArgumentError:
    world()  # outside a job, that is the better complaint
    return ArgumentError(
        f"{name} is not symmetric. It must lie within an array from shmem.empty or its kin "
        "that has not been freed, and a copy does not"
    )


def locate(data: Array, name: str) -> Block:
    """For a contiguous array."""
    block: Block | None = engine.find_block(data)
    if block is None:
        raise not_symmetric(name)
    return block


def as_symmetric(data: Array, name: str) -> SymmetricArray:
    return locate(data, name).share(data)
