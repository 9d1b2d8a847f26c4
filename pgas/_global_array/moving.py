"""Moving a large value into a global array, as a step of a collective."""

import collections

import numpy as np

from .._arguments.values import Array
from .._binding import Request, engine
from .._collectives.procedure import Script
from .blocks import Blocks
from .layout import Box, chunks, shape_of, shifted

_CHUNK_NBYTES = 1 << 20
_MOST_NBYTES_UNDER_WAY = 4 << 20  # far below the network's room, so that no put has to block


def put_in_chunks(array: Blocks, box: Box, value: Array) -> Script[None]:
    """It is complete on return, and other tasks have run meanwhile."""
    layout, members, itemsize = array._layout, array.team._members, array.dtype.itemsize
    under_way: collections.deque[tuple[Request[None], int]] = collections.deque()
    nbytes_under_way = 0
    # Each member starts with the next, so they do not all send to one. Its own share comes last.
    pieces = layout.pieces_of(box)
    for pe in sorted(pieces, key=lambda pe: (pe - members.my_pe - 1) % members.n_pes):
        piece, source = pieces[pe], value[shifted(pieces[pe], box, -1)]
        # The network lands one long run of bytes in place, and copies any other twice more.
        packs = members.parts[pe] < 0 and shape_of(piece)[1:] == layout.padded_shape_of(pe)[1:]
        for chunk in chunks(source.shape, _CHUNK_NBYTES // itemsize):
            data = np.ascontiguousarray(source[chunk], array.dtype) if packs else source[chunk]
            under_way.append((array[shifted(chunk, piece)].put(data), data.size * itemsize))
            nbytes_under_way += data.size * itemsize
            while nbytes_under_way > _MOST_NBYTES_UNDER_WAY:
                request, nbytes = under_way.popleft()
                nbytes_under_way -= nbytes
                yield from _until(request)
            yield True
    for request, _ in under_way:
        yield from _until(request)


def _until(request: Request[None]) -> Script[None]:
    while not engine.has_succeeded(request, True):
        yield False
