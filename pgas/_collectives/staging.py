"""Scratch memory for values that are too large to travel with their call.

A scratch buffer has a row for each member on this node, who can all read and write it.
Data crosses it a piece at a time, so the scratch memory is the same whatever the size. Two
take turns: a member starts on one only after a round on the other, which the rest entered when they
were done with the first.
"""

import bisect
import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from .._arguments.fields import has_gaps
from .._arguments.values import Array, DType
from . import leaders, pieces
from .allocating import allocate
from .calls import Call
from .queue import CollectiveQueue, Steps

ROW_NBYTES = 512 << 10
_NARROWEST_LANE = ROW_NBYTES // 1024  # in an alltoall among the most PEs that a node can have


def travels_as_bytes(dtype: DType) -> bool:
    """NumPy copies records field by field, which is slow but spares their gaps."""
    return dtype.kind == "V" and (not has_gaps(dtype) or dtype.itemsize > _NARROWEST_LANE)


def next_scratch_buffer(queue: CollectiveQueue, dtype: DType) -> Steps[Array]:
    if queue.scratch is None:  # many teams never need any
        call, members = Call("scratch"), queue.members
        queue.scratch = yield from allocate(queue, call, members, 2 * ROW_NBYTES, "team")
    queue.scratch_buffers_used += 1
    shape = (queue.members.n_parts, ROW_NBYTES // dtype.itemsize)
    offset = queue.scratch_buffers_used % 2 * ROW_NBYTES
    strides = (queue.scratch.stride, dtype.itemsize)
    return np.ndarray(shape, dtype, queue.scratch.pin(), offset, strides)


def share(
    queue: CollectiveQueue,
    dtype: DType,
    value: Array,
    incoming: Mapping[int, Array],
    sizes: list[int],
) -> Steps[None]:
    """Send one array to all members, and fill `incoming`, by sender. `sizes` are all members'."""
    if travels_as_bytes(dtype):
        [value], incoming = _as_bytes(dtype, [value], incoming)
        dtype, sizes = np.dtype(np.uint8), [size * dtype.itemsize for size in sizes]
    if queue.members.spans_nodes:
        yield from _share_across_nodes(queue, dtype, value, incoming, sizes)
        return
    for start in range(0, max(sizes), ROW_NBYTES // dtype.itemsize):
        scratch = yield from next_scratch_buffer(queue, dtype)
        pieces.read(value, start, scratch[queue.members.my_pe])
        yield from queue.meet_here()
        for pe, array in incoming.items():
            pieces.write(array, start, scratch[pe])


def _share_across_nodes(
    queue: CollectiveQueue,
    dtype: DType,
    value: Array,
    incoming: Mapping[int, Array],
    sizes: list[int],
) -> Steps[None]:
    """One row is a window that slides over all arrays, end to end. Each node gets it once."""
    members, width = queue.members, ROW_NBYTES // dtype.itemsize
    edges = [0, *itertools.accumulate(sizes)]
    for low in range(0, edges[-1], width):
        window = (yield from next_scratch_buffer(queue, dtype))[0]
        senders = range(bisect.bisect_right(edges, low) - 1, bisect.bisect_left(edges, low + width))
        # For each sender: how far into its array the window begins, and its place in the window
        shares = {
            pe: (max(0, low - edges[pe]), window[max(0, edges[pe] - low) : edges[pe + 1] - low])
            for pe in senders
            if pe < members.n_pes and sizes[pe]
        }
        if members.my_pe in shares:
            pieces.read(value, *shares[members.my_pe])
        yield from queue.meet_here()
        if members.my_part == 0:
            yield from _fill_from_other_nodes(queue, {pe: s[1] for pe, s in shares.items()})
        yield from queue.meet_here()
        for pe in shares.keys() & incoming.keys():
            pieces.write(incoming[pe], *shares[pe])


def _fill_from_other_nodes(queue: CollectiveQueue, shares: dict[int, Array]) -> Steps[None]:
    """Leaders join their nodes' shares end to end, so the result has them node after node."""
    members = queue.members
    raw = {pe: share.view(np.uint8) for pe, share in shares.items()}
    ours = _join(*(raw[pe] for pe in members.neighbours if pe in raw))
    everything, start = (yield from leaders.combine(queue, ours, _join)), 0
    for pe in (
        raw if members.is_node_after_node else sorted(raw, key=members.ranks_by_node.__getitem__)
    ):
        if members.parts[pe] < 0:
            raw[pe][:] = everything[start : start + len(raw[pe])]
        start += len(raw[pe])


def _join(*arrays: Array) -> Array:
    filled = [array for array in arrays if array.size] or [np.empty(0, np.uint8)]
    return filled[0] if len(filled) == 1 else np.concatenate(filled)


def deal(
    queue: CollectiveQueue,
    dtype: DType,
    outgoing: Sequence[Array],
    incoming: Mapping[int, Array],
    longest: int,
) -> Steps[None]:
    """Send an array to each member. `longest` is the most elements in any array of any member."""
    if travels_as_bytes(dtype):
        outgoing, incoming = _as_bytes(dtype, outgoing, incoming)
        dtype, longest = np.dtype(np.uint8), longest * dtype.itemsize
    members = queue.members
    lane = max(ROW_NBYTES // members.n_pes, _NARROWEST_LANE) // dtype.itemsize
    for start in range(0, longest, lane):
        scratch = yield from next_scratch_buffer(queue, dtype)
        lanes = scratch[:, : members.n_parts * lane].reshape(members.n_parts, members.n_parts, lane)
        for pe, array in enumerate(outgoing):
            if members.parts[pe] >= 0:
                pieces.read(array, start, lanes[members.my_part, members.parts[pe]])
            elif start < array.size:
                parcel = np.zeros(min(lane, array.size - start), dtype)
                pieces.read(array, start, parcel)
                queue.send(members.world_pes[pe], parcel)
        yield from queue.meet()
        for pe, array in incoming.items():
            if members.parts[pe] >= 0:
                pieces.write(array, start, lanes[members.parts[pe], members.my_part])
            elif start < array.size:
                parcel = yield from queue.receive(members.world_pes[pe], dtype)
                pieces.write(array, start, parcel)


def _as_bytes(
    dtype: DType, outgoing: Iterable[Array], incoming: Mapping[int, Array]
) -> tuple[list[Array], dict[int, Array]]:
    def view(array: Array) -> Array:
        return array[..., np.newaxis].view(np.uint8)

    sent = [view(array.astype(dtype, copy=False)) for array in outgoing]
    return sent, {pe: view(array) for pe, array in incoming.items()}
