"""The value that a member brings to a collective, and the place where its result goes."""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import _values
from .._arguments import show
from .._binding import fast
from .._errors import DTypeError, PgasError
from .._values import Array, DType, Shape
from . import calls
from .calls import EMPTY_LIST, PYTHON_TYPES, Call
from .channel import Channel, Steps

# A value up to this size travels with its call, and the collective takes one round.
_INLINE_NBYTES = 1792
_PYTHON_TYPE_NAMES = {dtype: name for name, dtype in PYTHON_TYPES.items()}


class Operand(NamedTuple):
    array: Array  # in any byte order
    type: str
    is_scalar: bool

    @property
    def dtype(self) -> DType:
        dtype = self.array.dtype
        return dtype if dtype.isbuiltin == 1 else dtype.newbyteorder("=")

    @property
    def is_promotable(self) -> bool:
        return _is_promotable(self.type)


def _is_promotable(type_name: str) -> bool:
    return type_name in PYTHON_TYPES or type_name == EMPTY_LIST


def as_operand(value: Any, *, keep_bool: bool = False) -> Operand:
    value = _values.unwrap(value)
    is_scalar = not isinstance(value, (np.ndarray, *_values.SEQUENCES))
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
    elif isinstance(value, (int, float, complex, *_values.SEQUENCES)):
        array = _from_python(value, keep_bool)
        if array.size == 0 and array.dtype == np.float64:
            return Operand(array, EMPTY_LIST, is_scalar)
        if array.dtype in _PYTHON_TYPE_NAMES:
            return Operand(array, _PYTHON_TYPE_NAMES[array.dtype], is_scalar)
    else:
        array = np.empty((), object)
    if array.dtype.hasobject or array.dtype.kind in "SU" or array.itemsize == 0:
        raise DTypeError(
            f"it takes numbers and numeric or structured arrays, not {show(value)}; "
            "use broadcast_object or collect_objects for other objects"
        )
    untyped = Operand(array, "", is_scalar)
    return untyped._replace(type=calls.type_of(untyped.dtype))


def _from_python(value: Any, keep_bool: bool) -> Array:
    array = _values.from_python(value)
    if array.dtype == bool and not keep_bool:
        return array.astype(np.int64)
    if array.dtype == object and _values.holds_only(array, numbers.Integral):
        return _values.convert_by_value(array, PYTHON_TYPES["int" if array.min() < 0 else "uint"])
    return array


class Meeting(NamedTuple):
    """What the members of a collective know of each other's values."""

    calls: list[Call]
    payloads: list[bytes]
    dtype: DType
    mine: Array

    def shape(self, pe: int) -> Shape:
        return self.calls[pe].shape or ()

    def fits_inline(self, size: int) -> bool:
        """Whether a value of that many elements has come with its call."""
        return size * self.dtype.itemsize <= _INLINE_NBYTES

    def inline_value(self, pe: int, offset: int = 0) -> Array:
        return np.ndarray(self.shape(pe), self.dtype, self.payloads[pe], offset)


def whole_shape(call: Call) -> Shape | None:
    return (call.shape or ()) if call.type else None


def row_shape(call: Call) -> Shape | None:
    """An empty list has no rows to go by."""
    is_blank = call.type == EMPTY_LIST and call.shape == (0,)
    return None if is_blank else (call.shape or ())[1:]


def meet(
    channel: Channel,
    call: Call,
    operand: Operand | None,
    same: Callable[[Call], Shape | None],
    *,
    sends: bool = True,
    preamble: bytes = b"",
) -> Steps[Meeting]:
    """Agree on the call, on the `same` part of the shapes, and on one dtype."""
    payload, mine = preamble, np.empty(0)
    if operand is not None:
        shape = None if operand.is_scalar else operand.array.shape
        call = Call(call.name, call.terms, operand.type, shape)
        if sends:
            mine = operand.array
            if mine.nbytes <= _INLINE_NBYTES:
                payload += mine.astype(operand.dtype, copy=False).tobytes()
    theirs, payloads = yield from calls.announce(channel, call, payload)
    calls.require_same(channel, theirs, same)
    dtype = _common_dtype(channel, theirs)
    if all(calls.dtype_of(name) == dtype for name in _type_names(theirs)):
        return Meeting(theirs, payloads, dtype, mine if mine.size else mine.astype(dtype))

    # Some Python numbers must be promoted, and may turn out not to fit. So all meet again.
    if operand is not None and operand.type != EMPTY_LIST:
        try:
            array = _values.convert_by_value(mine, dtype) if sends else operand.array
        except DTypeError as error:
            yield from calls.decline(channel, call.name, error)
            raise
        operand = Operand(array, calls.type_of(dtype), operand.is_scalar)
    return (yield from meet(channel, call, operand, same, sends=sends, preamble=preamble))


def _type_names(theirs: list[Call]) -> set[str]:
    return {call.type for call in theirs} - {"", EMPTY_LIST}


def _common_dtype(channel: Channel, theirs: list[Call]) -> DType:
    def fixed_dtype(call: Call) -> DType | None:
        return None if not call.type or _is_promotable(call.type) else calls.dtype_of(call.type)

    calls.require_same(channel, theirs, fixed_dtype)
    names = _type_names(theirs)
    if fixed := names - PYTHON_TYPES.keys():
        return calls.dtype_of(min(fixed))
    return PYTHON_TYPES[max(names, key=list(PYTHON_TYPES).index, default="float")]


class Destination:
    """A new array, or `out`.

    Some results have a shape that is known only once the members have met. A member whose `out`
    then turns out wrong still does its part, and raises at the end.
    """

    def __init__(self, out: Any) -> None:
        self._out = out
        self._array = None if out is None else _values.as_out(out)
        self._error: PgasError | None = None

    def check_now(self, operand: Operand) -> None:
        """For a result that is shaped like the operand."""
        if self._array is not None:
            dtype = self._array.dtype if operand.is_promotable else operand.dtype
            _values.check_out(self._array, operand.array.shape, dtype)

    def prepare(self, shape: Shape, dtype: DType) -> Array:
        """The array to fill. Only a structured one is sure to have exactly that dtype."""
        if self._array is not None:
            try:
                _values.check_out(self._array, shape, dtype)
            except PgasError as error:
                self._error = error
            else:
                if dtype.kind != "V" or self._array.dtype == dtype:
                    return self._array
        return np.empty(shape, dtype)

    def deliver(self, filled: Array, as_scalar: bool = False) -> Any:
        if self._error is not None:
            raise self._error
        if self._array is None:
            return _values.as_result(filled) if as_scalar else filled
        if filled is not self._array:
            self._array[...] = filled
        return self._out


def safe_from(value: Array, result: Array, own_place: Array) -> Array:
    """The value, copied if filling the result could overwrite some of it before it is sent.

    Pieces are sent before they are received, so a value that is its own place is safe.
    """
    if not np.may_share_memory(value, result):
        return value
    layouts = {(fast.address_of(a), a.shape, a.strides, a.itemsize) for a in (value, own_place)}
    return value if len(layouts) == 1 else value.copy()
