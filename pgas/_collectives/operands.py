"""The value that a member brings to a collective, and the place where its result goes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._arguments import normal_forms, values
from .._arguments.fields import has_gaps
from .._arguments.values import Array, DType, Shape
from .._arguments.wording import show
from .._binding import engine
from .._errors import DTypeError, MismatchError, PgasError
from . import calls
from .calls import EMPTY_LIST, PYTHON_TYPES, Call
from .queue import LONGEST_INLINE, CollectiveQueue, Steps
from .staging import travels_as_bytes

# The least that Python's numbers can turn into, once the others' dtypes are known.
_NARROWEST: dict[str, DType] = {
    "int": np.dtype(bool),
    "float": np.dtype(np.float16),
    "complex": np.dtype(np.complex64),
    "uint": np.dtype(bool),
}
_PYTHON_TYPE_NAMES = {dtype: name for name, dtype in PYTHON_TYPES.items()}


class Operand(NamedTuple):
    array: Array  # in any byte order
    type: str
    is_scalar: bool

    @property
    def dtype(self) -> DType:
        return _in_native_order(self.array.dtype)

    @property
    def is_promotable(self) -> bool:
        return _is_promotable(self.type)


def _in_native_order(dtype: DType) -> DType:
    return dtype if dtype.isbuiltin == 1 else dtype.newbyteorder("=")


def _is_promotable(type_name: str) -> bool:
    return type_name in PYTHON_TYPES or type_name == EMPTY_LIST


def as_operand(value: Any, *, keep_bool: bool = False) -> Operand:
    value = values.unwrap(value)
    is_scalar = not isinstance(value, (np.ndarray, *values.SEQUENCES))
    if isinstance(value, np.ndarray | np.generic):
        # A structured scalar is a view of its array, and scalars are read at the call.
        array = np.asarray(value).copy() if is_scalar else np.asarray(value)
    elif isinstance(value, (int, float, complex, *values.SEQUENCES)):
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
    return Operand(array, calls.type_of(_in_native_order(array.dtype)), is_scalar)


def _from_python(value: Any, keep_bool: bool) -> Array:
    array = normal_forms.from_python(value)
    if array.dtype == bool and not keep_bool:
        return array.astype(np.int64)
    return normal_forms.narrow_integers(array)


class Meeting(NamedTuple):
    """What the members of a collective know of each other's values."""

    calls: list[Call]
    payloads: list[bytes]
    dtype: DType
    mine: Array
    inline_nbytes: int

    def shape(self, pe: int) -> Shape:
        return self.calls[pe].shape or ()

    def fits_inline(self, size: int) -> bool:
        """Whether a value of that many elements has come with its call."""
        return size * self.dtype.itemsize <= self.inline_nbytes

    def inline_value(self, pe: int, offset: int = 0) -> Array:
        return np.ndarray(self.shape(pe), self.dtype, self.payloads[pe], offset)


def whole_shape(call: Call) -> Shape | None:
    return (call.shape or ()) if call.type else None


def row_shape(call: Call) -> Shape | None:
    """An empty list has no rows to go by."""
    is_blank = call.type == EMPTY_LIST and call.shape == (0,)
    return None if is_blank else (call.shape or ())[1:]


def meet(
    queue: CollectiveQueue,
    call: Call,
    operand: Operand | None,
    same: Callable[[Call], Shape | None],
    *,
    root: int | None = None,
    preamble: bytes = b"",
) -> Steps[Meeting]:
    """Agree on the call, on the `same` part of the shapes, and on one dtype.

    With a root, the other members' values are only checked, and not sent.
    """
    payload, mine = preamble, np.empty(0)
    limit = queue.inline_nbytes if root is None else LONGEST_INLINE
    if operand is not None:
        shape = None if operand.is_scalar else operand.array.shape
        call = Call(call.name, call.terms, operand.type, shape)
        if root in (None, queue.members.my_pe):
            mine = operand.array
            if mine.nbytes <= limit:
                payload += mine.astype(operand.dtype, copy=False).tobytes()
    theirs, payloads = yield from calls.announce(queue, call, payload)
    calls.require_same(queue, theirs, same)
    calls.require_same(queue, theirs, _fixed_dtype)

    senders = theirs if root is None else [theirs[root]]
    names = {sender.type for sender in senders} - {EMPTY_LIST}
    if not names:  # only empty lists are sent
        fixed = (calls.dtype_of(call.type) for call in theirs if _fixed_dtype(call) is not None)
        dtype = next(fixed, mine.dtype)
        return Meeting(theirs, payloads, dtype, mine.astype(dtype), limit)
    dtype = _common_dtype(names)
    if operand is None or all(calls.dtype_of(name) == dtype for name in names):
        return Meeting(theirs, payloads, dtype, mine if mine.size else mine.astype(dtype), limit)

    # Some Python numbers must be promoted, and may turn out not to fit. A few are settled here,
    # since a call that the binder began, and nobody awaits, would not come to a second round.
    shapes = {sender.shape or () for sender in senders}
    widest = max(calls.dtype_of(name).itemsize for name in names)
    are_few = len(shapes) == 1 and 0 < math.prod(*shapes) * widest <= limit and not preamble
    if are_few and not queue.members.spans_nodes:
        mine = engine.convert_by_value(mine, dtype)  # this member's own fault comes first
        promoted = [_promote(queue, pe, theirs, payloads, dtype) for pe in range(len(theirs))]
        return Meeting(theirs, [numbers.tobytes() for numbers in promoted], dtype, mine, limit)
    if operand.type != EMPTY_LIST:
        try:
            array = engine.convert_by_value(mine, dtype)
        except DTypeError as error:
            yield from calls.decline(queue, call.name, error)
            raise
        operand = Operand(array, calls.type_of(dtype), operand.is_scalar)
    return (yield from meet(queue, call, operand, same, preamble=preamble))


def _fixed_dtype(call: Call) -> DType | None:
    return None if not call.type or _is_promotable(call.type) else calls.dtype_of(call.type)


def _common_dtype(type_names: set[str]) -> DType:
    if fixed := type_names - PYTHON_TYPES.keys():
        return calls.dtype_of(min(fixed))
    return PYTHON_TYPES[max(type_names, key=list(PYTHON_TYPES).index)]


def _promote(
    queue: CollectiveQueue, pe: int, theirs: list[Call], payloads: list[bytes], dtype: DType
) -> Array:
    numbers = np.ndarray(theirs[pe].shape or (), calls.dtype_of(theirs[pe].type), payloads[pe])
    try:
        return engine.convert_by_value(numbers, dtype)
    except DTypeError as error:
        culprit = queue.members.world_pes[pe]
        raise MismatchError(f"PE {culprit} called {theirs[pe].describe()}, but {error}") from None


class Destination:
    """A new array, or `out`.

    Some results have a shape that is known only once the members have met. A member whose `out`
    then turns out wrong still does its part, and raises at the end.
    """

    def __init__(self, out: Any) -> None:
        self._out = out
        self._array = None if out is None else engine.as_out(out)
        self._error: PgasError | None = None

    def admit(
        self, operand: Operand, dtype: DType | None = None, *, any_length: bool = False
    ) -> Operand:
        """Check what is known at the call, for a result that is shaped like the operand."""
        out = self._array
        if out is None:
            return operand
        if operand.type == EMPTY_LIST:
            operand = operand._replace(array=np.empty(operand.array.shape, out.dtype))
        if dtype is None or operand.type == EMPTY_LIST:
            dtype = operand.dtype
        shape = operand.array.shape
        if any_length:
            row = out.shape[1:] if operand.type == EMPTY_LIST else shape[1:]
            shape = (*(out.shape[:1] or (1,)), *row)
        engine.check_out(out, shape, _NARROWEST.get(operand.type, dtype))
        return operand

    def prepare(self, shape: Shape, dtype: DType) -> Array:
        """The array to fill."""
        if self._array is not None:
            try:
                # Empty lists have no dtype of their own, and travel as float64.
                is_blank = 0 in shape and dtype == np.float64
                engine.check_out(self._array, shape, self._array.dtype if is_blank else dtype)
            except PgasError as error:
                self._error = error
            else:
                takes_raw_bytes = self._array.dtype == dtype and not has_gaps(dtype)
                if takes_raw_bytes or not travels_as_bytes(dtype):
                    return self._array
        return np.empty(shape, dtype)

    def deliver(self, filled: Array, as_scalar: bool = False) -> Any:
        if self._error is not None:
            raise self._error
        if self._array is None:
            return engine.as_result(filled) if as_scalar else filled
        if filled is not self._array:
            self._array[...] = filled
        return self._out


def safe_from(value: Array, result: Array, own_place: Array) -> Array:
    """The value, copied if filling the result could overwrite some of it before it is sent.

    Pieces are sent before they are received, so a value that is its own place is safe.
    """
    if not np.may_share_memory(value, result):
        return value
    layouts = {(engine.address_of(a), a.shape, a.strides, a.itemsize) for a in (value, own_place)}
    return value if len(layouts) == 1 else value.copy()
