"""reduce and scan. The order of combining depends only on the layout, so floats are repeatable."""

import bisect
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arguments.plain import choose
from .._arguments.values import Array, DType
from .._arguments.wording import show
from .._errors import DTypeError
from . import leaders, operands, pieces, staging
from .calls import EMPTY_LIST, Call
from .operands import Destination, Operand
from .queue import CollectiveQueue, Steps

_OPS: dict[str, tuple[np.ufunc, str]] = {  # and the kinds of dtype that each takes
    "sum": (np.add, "biufc"),
    "prod": (np.multiply, "biufc"),
    "min": (np.minimum, "biuf"),
    "max": (np.maximum, "biuf"),
    "and": (np.bitwise_and, "biu"),
    "or": (np.bitwise_or, "biu"),
    "xor": (np.bitwise_xor, "biu"),
}
_COUNTING_OPS = ("sum", "prod")  # these widen booleans, as NumPy's do


def reduce(queue: CollectiveQueue, value: Any, op: str, root: object, out: Any) -> Steps[Any]:
    operand, destination = _check(value, op), Destination(out)
    terms, row = f"op={op}", queue.members.n_pes - 1
    if root is not None:
        root = queue.allocation.as_pe(root, "root")
        terms += f", root={root}"
    if root not in (None, queue.members.my_pe):
        return _combine(queue, Call("reduce", terms), op, operand, None, row)
    operand = destination.admit(operand, _working_dtype(op, operand.dtype))
    return _combine(queue, Call("reduce", terms), op, operand, destination, row)


def scan(queue: CollectiveQueue, value: Any, op: str, exclusive: bool, out: Any) -> Steps[Any]:
    operand, destination = _check(value, op), Destination(out)
    operand = destination.admit(operand, _working_dtype(op, operand.dtype))
    if not isinstance(exclusive, int | np.bool_):
        raise DTypeError(f"exclusive must be True or False, not {show(exclusive)}")
    call = Call("scan", f"op={op}, exclusive={bool(exclusive)}")
    return _combine(queue, call, op, operand, destination, queue.members.my_pe - bool(exclusive))


def _check(value: Any, op: str) -> Operand:
    choose(op, "op", _OPS)
    is_count = isinstance(value, np.bool_) and op in _COUNTING_OPS
    operand = operands.as_operand(bool(value) if is_count else value)
    if operand.type == EMPTY_LIST and "f" not in _OPS[op][1]:
        operand = operand._replace(array=operand.array.astype(np.int64))
    _working_dtype(op, operand.dtype)
    return operand


def _working_dtype(op: str, dtype: DType) -> DType:
    if dtype.kind not in _OPS[op][1]:
        raise DTypeError(f"op={op!r} is not defined for {dtype}")
    return np.dtype(np.int64) if dtype.kind == "b" and op in _COUNTING_OPS else dtype


def _identity(op: str, dtype: DType) -> Any:
    if op not in ("min", "max"):
        return ~dtype.type(0) if op == "and" else int(op == "prod")
    if dtype.kind == "b":
        return op == "min"
    if dtype.kind == "f":
        return np.inf if op == "min" else -np.inf
    return np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min


def _accumulate(ufunc: np.ufunc, rows: Sequence[Array] | Array, outs: Array) -> None:
    """Fill each of `outs` but the first with the combination of the rows up to it."""
    total = rows[0]
    with np.errstate(all="ignore"):
        for i in range(1, len(rows)):
            total = ufunc(total, rows[i], out=outs[i])


def _combine(
    queue: CollectiveQueue,
    call: Call,
    op: str,
    operand: Operand,
    destination: Destination | None,
    row: int,
) -> Steps[Any]:
    """The combination of the members up to `row`; for -1, of none."""
    meeting = yield from operands.meet(queue, call, operand, operands.whole_shape)
    ufunc, dtype, value = _OPS[op][0], _working_dtype(op, meeting.dtype), meeting.mine
    result = destination.prepare(value.shape, dtype) if destination else None
    if meeting.fits_inline(value.size):
        shape, joined = (len(meeting.calls), value.size), b"".join(meeting.payloads)
        rows = np.ndarray(shape, meeting.dtype, joined).astype(dtype)
        _accumulate(ufunc, rows, rows)
        if result is not None and row >= 0:
            result[...] = rows[row].reshape(value.shape)
    else:
        if result is not None:
            value = operands.safe_from(value, result, result)
        for start in range(0, value.size, staging.ROW_NBYTES // dtype.itemsize):
            scratch = (yield from staging.next_scratch_buffer(queue, dtype))[
                :, : value.size - start
            ]
            if call.name == "scan":
                piece = yield from _scan_piece(queue, ufunc, value, start, scratch, row)
            else:
                piece = yield from _reduce_piece(queue, ufunc, value, start, scratch)
            if result is not None and row >= 0:
                pieces.write(result, start, piece)
    if destination is None or result is None:
        return None
    if row < 0:
        result[...] = np.array(_identity(op, dtype), dtype)
    return destination.deliver(result, as_scalar=operand.is_scalar)


def _share_of(rows: Array, me: int) -> slice:
    """The owner of each row combines a share of the columns, so all get the very same bits."""
    n_rows, width = rows.shape
    return slice(width * me // n_rows, width * (me + 1) // n_rows)


def _apply(ufunc: np.ufunc, earlier: Array, later: Array, out: Array | None = None) -> Array:
    with np.errstate(all="ignore"):
        combined: Array = ufunc(earlier, later, out=out)
    return combined


def _reduce_piece(
    queue: CollectiveQueue, ufunc: np.ufunc, value: Array, start: int, scratch: Array
) -> Steps[Array]:
    me = queue.members.my_part
    share, mine = _share_of(scratch, me), scratch[me]
    outs = scratch[:, share]
    rows = [outs[part] for part in range(len(outs))]
    if len(rows) > 1 and value.flags.c_contiguous and value.dtype == scratch.dtype:
        piece = value.reshape(-1)[start : start + len(mine)]
        rows[me] = piece[share]  # nobody else reads it, so it need not be copied
        mine[: share.start], mine[share.stop :] = piece[: share.start], piece[share.stop :]
    else:
        pieces.read(value, start, mine)
    yield from queue.meet_here()
    _accumulate(ufunc, rows, outs)
    yield from queue.meet_here()
    total: Array = scratch[-1]
    if queue.members.spans_nodes:
        if queue.members.my_part == 0:
            total[...] = yield from leaders.combine(
                queue, total, functools.partial(_apply, ufunc, out=total)
            )
        yield from queue.meet_here()
    return total


def _scan_piece(
    queue: CollectiveQueue, ufunc: np.ufunc, value: Array, start: int, scratch: Array, row: int
) -> Steps[Array]:
    """A scan must keep the members' order, so it goes by runs of members that share a node."""
    members, starts = queue.members, queue.members.run_starts
    run = bisect.bisect_right(starts, members.my_pe) - 1
    first, end = [*starts, members.n_pes][run : run + 2]
    rows = scratch[members.parts[first] :][: end - first]
    pieces.read(value, start, scratch[members.my_part])
    yield from queue.meet_here()
    share = rows[:, _share_of(rows, members.my_pe - first)]
    _accumulate(ufunc, share, share)
    yield from queue.meet_here()
    before = None
    if members.spans_nodes:
        before = yield from _total_of_earlier_runs(queue, ufunc, run, rows[-1])
        if before is not None:
            _apply(ufunc, before, rows, out=rows)
        yield from queue.meet_here()
    piece: Array = before if before is not None and row < first else rows[max(0, row - first)]
    return piece


def _total_of_earlier_runs(
    queue: CollectiveQueue, ufunc: np.ufunc, run: int, total: Array
) -> Steps[Array | None]:
    """For the first member of each run but the first. The reach doubles in each step."""
    starts, world_pes = queue.members.run_starts, queue.members.world_pes
    speaks, before = starts[run] == queue.members.my_pe, None
    for distance in (1 << step for step in range((len(starts) - 1).bit_length())):
        if speaks and run + distance < len(starts):
            queue.send(world_pes[starts[run + distance]], total)
        yield from queue.meet()
        if speaks and run >= distance:
            earlier = yield from queue.receive(world_pes[starts[run - distance]], total.dtype)
            before = earlier if before is None else _apply(ufunc, earlier, before)
            total = _apply(ufunc, earlier, total)
    return before
