"""reduce and scan. The order of combining depends only on the layout, so floats are repeatable."""

import bisect
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arguments import choose, show
from .._errors import DTypeError
from .._values import Array, DType
from . import leaders, operands, pieces, staging
from .calls import EMPTY_LIST, Call
from .channel import Channel, Steps
from .operands import Destination, Operand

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


def reduce(channel: Channel, value: Any, op: str, root: object, out: Any) -> Steps[Any]:
    operand, destination = _check(value, op), Destination(out)
    terms, row = f"op={op}", channel.members.n_pes - 1
    if root is not None:
        root = channel.block.as_pe(root, "root")
        terms += f", root={root}"
    if root not in (None, channel.members.my_pe):
        return _combine(channel, Call("reduce", terms), op, operand, None, row)
    operand = destination.admit(operand, _working_dtype(op, operand.dtype))
    return _combine(channel, Call("reduce", terms), op, operand, destination, row)


def scan(channel: Channel, value: Any, op: str, exclusive: bool, out: Any) -> Steps[Any]:
    operand, destination = _check(value, op), Destination(out)
    operand = destination.admit(operand, _working_dtype(op, operand.dtype))
    if not isinstance(exclusive, int | np.bool_):
        raise DTypeError(f"exclusive must be True or False, not {show(exclusive)}")
    call = Call("scan", f"op={op}, exclusive={bool(exclusive)}")
    return _combine(
        channel, call, op, operand, destination, channel.members.my_pe - bool(exclusive)
    )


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


def _accumulate(ufunc: np.ufunc, rows: Array) -> None:
    """Replace each row by the combination of the rows up to it."""
    with np.errstate(all="ignore"):
        functools.reduce(lambda total, row: ufunc(total, row, out=row), rows)


def _combine(
    channel: Channel,
    call: Call,
    op: str,
    operand: Operand,
    destination: Destination | None,
    row: int,
) -> Steps[Any]:
    """The combination of the members up to `row`; for -1, of none."""
    meeting = yield from operands.meet(channel, call, operand, operands.whole_shape)
    ufunc, dtype, value = _OPS[op][0], _working_dtype(op, meeting.dtype), meeting.mine
    result = destination.prepare(value.shape, dtype) if destination else None
    if meeting.fits_inline(value.size):
        shape, joined = (len(meeting.calls), value.size), b"".join(meeting.payloads)
        rows = np.ndarray(shape, meeting.dtype, joined).astype(dtype)
        _accumulate(ufunc, rows)
        if result is not None and row >= 0:
            result[...] = rows[row].reshape(value.shape)
    else:
        finish = _finish_scan if call.name == "scan" else _finish_reduction
        yield from _combine_in_pieces(
            channel, ufunc, dtype, value, result if row >= 0 else None, row, finish
        )
    if destination is None or result is None:
        return None
    if row < 0:
        result[...] = np.array(_identity(op, dtype), dtype)
    return destination.deliver(result, as_scalar=operand.is_scalar)


def _combine_in_pieces(
    channel: Channel,
    ufunc: np.ufunc,
    dtype: DType,
    value: Array,
    result: Array | None,
    row: int,
    finish: Callable[[Channel, np.ufunc, Array, int], Steps[Array]],
) -> Steps[None]:
    if result is not None:
        value = operands.safe_from(value, result, result)
    width = staging.ROW_NBYTES // dtype.itemsize
    for start in range(0, value.size, width):
        sheet = (yield from staging.next_sheet(channel, dtype))[:, : value.size - start]
        pieces.read(value, start, sheet[channel.members.my_part])
        yield from channel.meet_here()
        piece = yield from finish(channel, ufunc, sheet, row)
        if result is not None:
            pieces.write(result, start, piece)


def _accumulate_together(channel: Channel, ufunc: np.ufunc, rows: Array, me: int) -> Steps[None]:
    """The owner of each row takes a share of the columns, so all get the very same bits."""
    n_rows, width = rows.shape
    _accumulate(ufunc, rows[:, width * me // n_rows : width * (me + 1) // n_rows])
    yield from channel.meet_here()


def _apply(ufunc: np.ufunc, earlier: Array, later: Array, out: Array | None = None) -> Array:
    with np.errstate(all="ignore"):
        combined: Array = ufunc(earlier, later, out=out)
    return combined


def _finish_reduction(channel: Channel, ufunc: np.ufunc, sheet: Array, _row: int) -> Steps[Array]:
    yield from _accumulate_together(channel, ufunc, sheet, channel.members.my_part)
    total: Array = sheet[-1]
    if channel.members.spans_nodes:
        if channel.members.my_part == 0:
            total[...] = yield from leaders.combine(
                channel, total, functools.partial(_apply, ufunc, out=total)
            )
        yield from channel.meet_here()
    return total


def _finish_scan(channel: Channel, ufunc: np.ufunc, sheet: Array, row: int) -> Steps[Array]:
    """A scan must keep the members' order, so it goes by runs of members that share a node."""
    members, starts = channel.members, channel.members.run_starts
    run = bisect.bisect_right(starts, members.my_pe) - 1
    first, end = [*starts, members.n_pes][run : run + 2]
    rows = sheet[members.parts[first] :][: end - first]
    yield from _accumulate_together(channel, ufunc, rows, members.my_pe - first)
    before = None
    if members.spans_nodes:
        before = yield from _total_of_earlier_runs(channel, ufunc, run, rows[-1])
        if before is not None:
            _apply(ufunc, before, rows, out=rows)
        yield from channel.meet_here()
    piece: Array = before if before is not None and row < first else rows[max(0, row - first)]
    return piece


def _total_of_earlier_runs(
    channel: Channel, ufunc: np.ufunc, run: int, total: Array
) -> Steps[Array | None]:
    """For the first member of each run but the first. The reach doubles in each step."""
    starts, world_pes = channel.members.run_starts, channel.members.world_pes
    speaks, before = starts[run] == channel.members.my_pe, None
    for distance in (1 << step for step in range((len(starts) - 1).bit_length())):
        if speaks and run + distance < len(starts):
            channel.send(world_pes[starts[run + distance]], total)
        yield from channel.meet()
        if speaks and run >= distance:
            earlier = yield from channel.receive(world_pes[starts[run - distance]], total.dtype)
            before = earlier if before is None else _apply(ufunc, earlier, before)
            total = _apply(ufunc, earlier, total)
    return before
