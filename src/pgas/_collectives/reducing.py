"""reduce and scan. Values are combined in the order of the members, so floats are repeatable."""

import functools
from typing import Any

import numpy as np

from .._arguments import choose
from .._errors import DTypeError
from .._values import Array, DType
from . import operands, pieces, staging
from .calls import Call
from .channel import Channel, Steps
from .operands import Destination, Meeting, Operand

_OPS: dict[str, tuple[np.ufunc, str]] = {  # and the kinds of dtype that each takes
    "sum": (np.add, "iufc"),
    "prod": (np.multiply, "iufc"),
    "min": (np.minimum, "biuf"),
    "max": (np.maximum, "biuf"),
    "and": (np.bitwise_and, "biu"),
    "or": (np.bitwise_or, "biu"),
    "xor": (np.bitwise_xor, "biu"),
}


def reduce(channel: Channel, value: Any, op: str, root: object, out: Any) -> Steps[Any]:
    operand, destination = _check(value, op), Destination(out)
    terms, row = f"op={op}", channel.members.n_pes - 1
    if root is not None:
        root = channel.block.as_pe(root, "root")
        terms += f", root={root}"
    if root not in (None, channel.members.my_pe):
        return _combine(channel, Call("reduce", terms), op, operand, None, row)
    destination.check_now(operand)
    return _combine(channel, Call("reduce", terms), op, operand, destination, row)


def scan(channel: Channel, value: Any, op: str, exclusive: bool, out: Any) -> Steps[Any]:
    operand, destination = _check(value, op), Destination(out)
    destination.check_now(operand)
    call = Call("scan", f"op={op}, exclusive={bool(exclusive)}")
    return _combine(
        channel, call, op, operand, destination, channel.members.my_pe - bool(exclusive)
    )


def _check(value: Any, op: str) -> Operand:
    choose(op, "op", _OPS)
    operand = operands.as_operand(value)
    if operand.dtype == bool and op in ("sum", "prod"):  # as np.sum does
        operand = operands.as_operand(operand.array.astype(np.int64))._replace(
            is_scalar=operand.is_scalar
        )
    if operand.array.size or not operand.is_promotable:
        _ufunc(op, operand.dtype)
    return operand


def _ufunc(op: str, dtype: DType) -> np.ufunc:
    ufunc, kinds = _OPS[op]
    if dtype.kind not in kinds:
        raise DTypeError(f"op={op!r} is not defined for {dtype}")
    return ufunc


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
    ufunc, dtype, value = _ufunc(op, meeting.dtype), meeting.dtype, meeting.mine
    result = destination.prepare(value.shape, dtype) if destination else None
    if meeting.fits_inline(value.size):
        rows = np.ndarray(
            (len(meeting.calls), value.size), dtype, bytearray().join(meeting.payloads)
        )
        _accumulate(ufunc, rows)
        if result is not None and row >= 0:
            result[...] = rows[row].reshape(value.shape)
    else:
        yield from _combine_in_pieces(channel, meeting, ufunc, result if row >= 0 else None, row)
    if destination is None or result is None:
        return None
    if row < 0:
        result[...] = np.array(_identity(op, dtype), dtype)
    return destination.deliver(result, as_scalar=operand.is_scalar)


def _combine_in_pieces(
    channel: Channel, meeting: Meeting, ufunc: np.ufunc, result: Array | None, row: int
) -> Steps[None]:
    """Each member combines its share of the columns, so all get the very same bits."""
    me, n_pes, value = channel.members.my_pe, channel.members.n_pes, meeting.mine
    if result is not None:
        value = operands.safe_from(value, result, result)
    width = staging.ROW_NBYTES // meeting.dtype.itemsize
    for start in range(0, value.size, width):
        sheet = yield from staging.next_sheet(channel, meeting.dtype)
        pieces.read(value, start, sheet[me])
        yield from channel.meet()
        used = min(width, value.size - start)
        _accumulate(ufunc, sheet[:, used * me // n_pes : used * (me + 1) // n_pes])
        yield from channel.meet()
        if result is not None:
            pieces.write(result, start, sheet[row])
