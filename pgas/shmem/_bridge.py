"""Between this layer's arrays and pgas's, for a program that moves over bit by bit."""

import numpy as np

from .._arguments.array_spec import as_dtype
from .._arguments.plain import show
from .._arguments.values import Array
from .._array import SymmetricArray
from .._errors import ArgumentError, DTypeError
from ._blocks import Block, locate
from ._errors import operation
from ._session import world


@operation
def to_symmetric(a: Array) -> SymmetricArray:
    """A SymmetricArray over a contiguous symmetric array. Not collective, and nothing moves.

    The block then lasts until `free` or the end of the job, even with no reference to it.
    """
    if not isinstance(a, np.ndarray):
        raise DTypeError(f"a must be a NumPy array, not {show(a)}")
    if not a.flags.forc:
        raise ArgumentError("a must be contiguous; convert the whole array, and index the result")
    as_dtype(a.dtype)
    block, _ = locate(a, "a")
    block.is_kept = True
    return block.share(a)


@operation
def from_symmetric(a: SymmetricArray) -> Array:
    """`a.local`, which the calls of this layer then take as symmetric. Not collective."""
    if not isinstance(a, SymmetricArray):
        raise DTypeError(f"a must be a SymmetricArray, not {show(a)}")
    local, everybody = a.local, world()
    if a.team is not everybody:
        raise ArgumentError("a must have been allocated by the world, not by another team")
    with everybody._progress.lock:
        if a._allocation.on_close is None:
            Block(everybody, a._allocation)  # the map keeps it
    return local
