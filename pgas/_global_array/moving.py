"""Moving a large value into a global array, as a step of a collective."""

import collections

from .._arguments.values import Array
from .._binding import Request, engine
from .._collectives.procedure import Script
from .blocks import Blocks
from .layout import Box, chunks, shifted

# A chunk should stay in the cache, and yet make a full message for each member.
_LEAST_CHUNK, _MOST_CHUNK, _MESSAGE = 1 << 20, 4 << 20, 64 << 10
_MOST_UNDER_WAY = 4  # chunks. That is below the network's room, so no put has to block.


def put_in_chunks(array: Blocks, box: Box, value: Array) -> Script[None]:
    """It is complete on return, and other tasks have run meanwhile."""
    nbytes = min(max(_LEAST_CHUNK, _MESSAGE * array.team.n_pes), _MOST_CHUNK)
    under_way: collections.deque[Request[None]] = collections.deque()
    for chunk in chunks(value.shape, nbytes // array.dtype.itemsize):
        under_way.append(array[shifted(chunk, box)].put(value[chunk]))
        if len(under_way) == _MOST_UNDER_WAY:
            yield from _until(under_way.popleft())
        yield True
    for request in under_way:
        yield from _until(request)


def _until(request: Request[None]) -> Script[None]:
    while not engine.has_succeeded(request, True):
        yield False
