"""Scratch memory for values that are too large to travel with their call.

A sheet has a row for each member, which all can read and write. Data crosses it a piece at a time,
so the scratch memory is the same whatever the size. Two sheets take turns: a member starts on one
only after a round on the other, which the rest entered when they were done with the first.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from .._records import has_gaps
from .._values import Array, DType
from . import pieces
from .allocating import allocate
from .calls import Call
from .channel import Channel, Steps

ROW_NBYTES = 512 << 10
_NARROWEST_LANE = ROW_NBYTES // 1024  # in an alltoall among the most PEs that a node can have


def travels_as_bytes(dtype: DType) -> bool:
    """NumPy copies records field by field, which is slow but spares their gaps."""
    return dtype.kind == "V" and (not has_gaps(dtype) or dtype.itemsize > _NARROWEST_LANE)


def next_sheet(channel: Channel, dtype: DType) -> Steps[Array]:
    if channel.scratch is None:  # many teams never need any
        call, members = Call("scratch"), channel.members
        channel.scratch = yield from allocate(channel, call, members, 2 * ROW_NBYTES, "team")
    channel.sheets_used += 1
    shape = (channel.members.n_pes, ROW_NBYTES // dtype.itemsize)
    offset = channel.sheets_used % 2 * ROW_NBYTES
    strides = (channel.scratch.stride, dtype.itemsize)
    return np.ndarray(shape, dtype, channel.scratch.pin(), offset, strides)


def stream(
    channel: Channel,
    dtype: DType,
    outgoing: Sequence[Array],
    incoming: Mapping[int, Array],
    longest: int,
) -> Steps[None]:
    """Send one array to all members, or one to each; and fill `incoming`, by sender.

    `longest` is the most elements in any array of any member.
    """
    if travels_as_bytes(dtype):
        outgoing = [_as_bytes(array.astype(dtype, copy=False)) for array in outgoing]
        incoming = {pe: _as_bytes(array) for pe, array in incoming.items()}
        dtype, longest = np.dtype(np.uint8), longest * dtype.itemsize
    me = channel.members.my_pe
    lane = ROW_NBYTES // dtype.itemsize // len(outgoing)
    my_lane = me * lane if len(outgoing) > 1 else 0
    for start in range(0, longest, lane):
        sheet = yield from next_sheet(channel, dtype)
        for pe, array in enumerate(outgoing):
            pieces.read(array, start, sheet[me, pe * lane : (pe + 1) * lane])
        yield from channel.meet()
        for pe, array in incoming.items():
            pieces.write(array, start, sheet[pe, my_lane : my_lane + lane])


def _as_bytes(array: Array) -> Array:
    return array[..., np.newaxis].view(np.uint8)
