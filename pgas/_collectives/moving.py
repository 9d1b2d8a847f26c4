"""The collectives that only move data: broadcast, collect and alltoall."""

import itertools
import math
import pickle
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._arguments.values import Array, Shape
from .._arguments.wording import show
from .._binding import engine
from .._errors import ArgumentError, DTypeError, ShapeError
from . import operands, staging
from .calls import Call
from .operands import Destination, Meeting, Operand
from .queue import CollectiveQueue, Steps

_NOTHING = np.empty(0, np.uint8)


def broadcast(queue: CollectiveQueue, value: Any, root: object, out: Any) -> Steps[Any]:
    root = queue.allocation.as_pe(root, "root")
    destination, operand = Destination(out), None
    if value is not None or root == queue.members.my_pe:
        operand = operands.as_operand(value, keep_bool=True)
        if root == queue.members.my_pe or not operand.is_promotable:
            operand = destination.admit(operand)
    return _broadcast(queue, "broadcast", operand, root, destination)


def broadcast_pickle(queue: CollectiveQueue, obj: object, root: object) -> Steps[Array]:
    root = queue.allocation.as_pe(root, "root")
    operand = _pickled(obj) if root == queue.members.my_pe else None
    return _broadcast(queue, "broadcast_object", operand, root, Destination(None))


def _broadcast(
    queue: CollectiveQueue, name: str, operand: Operand | None, root: int, destination: Destination
) -> Steps[Any]:
    call = Call(name, f"root={root}")
    meeting = yield from operands.meet(queue, call, operand, operands.whole_shape, root=root)
    result = destination.prepare(meeting.shape(root), meeting.dtype)
    if meeting.fits_inline(result.size):
        result[...] = meeting.inline_value(root)
    else:
        value = operands.safe_from(meeting.mine, result, result)
        sizes = [result.size * (pe == root) for pe in range(queue.members.n_pes)]
        yield from staging.share(queue, meeting.dtype, value, {root: result}, sizes)
    return destination.deliver(result, as_scalar=meeting.calls[root].shape is None)


def collect(queue: CollectiveQueue, value: Any, root: object, out: Any) -> Steps[Any]:
    operand, destination = operands.as_operand(value), Destination(out)
    call, receives = _rooted(queue, "collect", root)
    if receives:
        operand = destination.admit(operand, any_length=True)

    def steps() -> Steps[Any]:
        result, _ = yield from _gather(queue, call, operand, destination if receives else None)
        return None if result is None else destination.deliver(result)

    return steps()


def collect_pickles(queue: CollectiveQueue, obj: object, root: object) -> Steps[Any]:
    operand = _pickled(obj)
    call, receives = _rooted(queue, "collect_objects", root)
    return _gather(queue, call, operand, Destination(None) if receives else None)


def unpickle_all(gathered: tuple[Array | None, list[int]]) -> list[Any] | None:
    joined, lengths = gathered
    return None if joined is None else [unpickle(part) for part in _cut(joined, lengths)]


def unpickle(data: Array) -> Any:
    return pickle.loads(data.data)


def _pickled(obj: object) -> Operand:
    try:
        data = pickle.dumps(obj, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise DTypeError(f"{show(obj)} cannot be pickled: {error}") from error
    return operands.as_operand(np.frombuffer(data, np.uint8))


def _rooted(queue: CollectiveQueue, name: str, root: object) -> tuple[Call, bool]:
    """The call, and whether this member gets the result."""
    if root is None:
        return Call(name), True
    root = queue.allocation.as_pe(root, "root")
    return Call(name, f"root={root}"), root == queue.members.my_pe


def _gather(
    queue: CollectiveQueue, call: Call, operand: Operand, destination: Destination | None
) -> Steps[tuple[Array | None, list[int]]]:
    """The joined values, if there is a destination, and each member's number of rows."""
    meeting = yield from operands.meet(queue, call, operand, operands.row_shape)
    dtype, row = meeting.dtype, _row_shape(meeting)
    lengths = [theirs.shape[0] if theirs.shape else 1 for theirs in meeting.calls]
    result = destination.prepare((sum(lengths), *row), dtype) if destination else None
    sizes = [length * math.prod(row) for length in lengths]
    if not meeting.fits_inline(max(sizes)):
        value, parts = np.atleast_1d(meeting.mine), []
        if result is not None:
            parts = _cut(result, lengths)
            value = operands.safe_from(value, result, parts[queue.members.my_pe])
        yield from staging.share(queue, dtype, value, dict(enumerate(parts)), sizes)
    elif result is not None:
        result[...] = np.ndarray(result.shape, dtype, b"".join(meeting.payloads))
    return result, lengths


def alltoall(queue: CollectiveQueue, value: Any, out: Any) -> Steps[Any]:
    operand, destination = operands.as_operand(value), Destination(out)
    n_pes, shape = queue.members.n_pes, operand.array.shape
    if not shape or shape[0] % n_pes:
        raise ShapeError(
            f"axis 0 of shape {shape} cannot be cut into {n_pes} equal blocks; "
            "alltoallv takes unequal ones"
        )
    operand = destination.admit(operand)

    def steps() -> Steps[Any]:
        meeting = yield from operands.meet(queue, Call("alltoall"), operand, operands.whole_shape)
        result = destination.prepare(shape, meeting.dtype)
        counts = np.broadcast_to(shape[0] // n_pes, (n_pes, n_pes))
        value = operands.safe_from(meeting.mine, result, result)
        yield from _deal(queue, meeting, value, result, counts, preamble_nbytes=0)
        return destination.deliver(result)

    return steps()


def alltoallv(
    queue: CollectiveQueue, value: Any, counts: Any, out: Any
) -> Steps[tuple[Any, Array]]:
    operand, destination = operands.as_operand(value), Destination(out)
    n_pes = queue.members.n_pes
    preamble = _as_counts(counts, n_pes, operand.array.shape).tobytes()
    operand = destination.admit(operand, any_length=True)

    def steps() -> Steps[tuple[Any, Array]]:
        meeting = yield from operands.meet(
            queue, Call("alltoallv"), operand, operands.row_shape, preamble=preamble
        )
        table = np.array([np.frombuffer(theirs, np.int64, n_pes) for theirs in meeting.payloads])
        received = table[:, queue.members.my_pe].copy()
        result = destination.prepare((int(received.sum()), *_row_shape(meeting)), meeting.dtype)
        # Blocks shift, so even a value that is its own `out` needs a copy.
        value = operands.safe_from(meeting.mine, result, own_place=_NOTHING)
        yield from _deal(queue, meeting, value, result, table, len(preamble))
        return destination.deliver(result), received

    return steps()


def _as_counts(counts: Any, n_pes: int, shape: Shape) -> Array:
    numbers = engine.as_numbers(counts, "counts")
    if numbers.shape != (n_pes,):
        raise ShapeError(f"counts must have one entry for each of {n_pes} PEs, not {show(counts)}")
    if numbers.min() < 0:
        raise ArgumentError(f"counts cannot be negative, and one is {numbers.min()}")
    total = sum(numbers.tolist())
    if shape[:1] != (total,):
        raise ShapeError(f"counts add up to {total} rows, and the value has shape {shape}")
    return numbers


def _deal(
    queue: CollectiveQueue,
    meeting: Meeting,
    value: Array,
    result: Array,
    counts: Array,
    preamble_nbytes: int,
) -> Steps[None]:
    """Member i sends `counts[i, j]` rows to member j."""
    me = queue.members.my_pe
    parts = _cut(result, counts[:, me].tolist())
    row_size = math.prod(result.shape[1:])
    if meeting.fits_inline(int(counts.sum(axis=1).max()) * row_size):
        starts = counts[:, :me].sum(axis=1).tolist()
        for pe, (part, start) in enumerate(zip(parts, starts, strict=True)):
            if part.size:
                part[...] = meeting.inline_value(pe, preamble_nbytes)[start : start + len(part)]
    else:
        blocks = _cut(value, counts[me].tolist())
        longest = int(counts.max()) * row_size
        yield from staging.deal(queue, meeting.dtype, blocks, dict(enumerate(parts)), longest)


def _row_shape(meeting: Meeting) -> Shape:
    shapes = map(operands.row_shape, meeting.calls)
    return next((shape for shape in shapes if shape is not None), ())


def _cut(array: Array, lengths: Iterable[int]) -> list[Array]:
    edges = itertools.accumulate(lengths, initial=0)
    return [array[start:stop] for start, stop in itertools.pairwise(edges)]
