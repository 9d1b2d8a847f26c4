"""Atomics on one element. Those that fetch nothing do not wait, since order is kept anyway."""

from typing import Any, TypeAlias

from .._arguments.values import Array
from .._binding import Request
from ._arguments import (
    BITWISE,
    COUNTED,
    SWAPPED,
    Integer,
    as_element,
    as_operand,
    as_word,
    check_alike,
    fast_door,
)
from ._blocks import find_element
from ._constants import AMO
from ._errors import operation
from ._handles import Ctx, world_pe
from ._transfers import keep_in_order

Number: TypeAlias = Any  # Python's, NumPy's, or an array of one element


class _Atomic:
    """One of SymmetricArray's, and the dtypes that OpenSHMEM has it for."""

    def __init__(self, dtypes: str, fetching: str, silent: str = "") -> None:
        self.dtypes, self._fetching, self._silent = dtypes, fetching, silent

    def apply(self, target: Array, pe: Integer, ctx: Ctx | None, *operands: Number) -> None:
        keep_in_order(self._start(self._silent, self._element(target, operands), pe, ctx, operands))

    def fetch(self, target: Array, pe: Integer, ctx: Ctx | None, *operands: Number) -> Number:
        return self._start(
            self._fetching, self._element(target, operands), pe, ctx, operands
        ).wait()

    def fetch_into(
        self, fetch: Array, target: Array, pe: Integer, ctx: Ctx | None, *operands: Number
    ) -> None:
        element = self._element(target, operands)
        old = as_element(fetch, "fetch", self.dtypes, is_written=True)
        check_alike(fetch=old, target=element)
        self._start(self._fetching, element, pe, ctx, operands, out=old.reshape(()))

    def _element(self, target: Array, operands: tuple[Number, ...]) -> Array:
        name = "target" if operands else "source"
        return as_element(target, name, self.dtypes, is_written=bool(operands))

    @staticmethod
    def _start(
        method: str,
        element: Array,
        pe: Integer,
        ctx: Ctx | None,
        operands: tuple[Number, ...],
        **out: Array,
    ) -> Request[Any]:
        numbers = [as_operand(operand, element.dtype, "an operand") for operand in operands]
        array, index = find_element(element, "target" if operands else "source")
        request: Request[Any] = getattr(array, method)(
            *numbers, world_pe(pe, ctx), index=index, **out
        )
        return request


_FETCH = _Atomic(SWAPPED, "atomic_fetch")
_SET = _Atomic(SWAPPED, "atomic_swap", "atomic_set")
_COMPARE_SWAP = _Atomic(COUNTED, "atomic_compare_swap")
_ADD = _Atomic(COUNTED, "atomic_fetch_add", "atomic_add")
_AND = _Atomic(BITWISE, "atomic_fetch_and", "atomic_and")
_OR = _Atomic(BITWISE, "atomic_fetch_or", "atomic_or")
_XOR = _Atomic(BITWISE, "atomic_fetch_xor", "atomic_xor")


@fast_door(_FETCH.dtypes)
def atomic_fetch(source: Array, pe: Integer, ctx: Ctx | None = None) -> Number:
    """The element on `pe`."""
    return _FETCH.fetch(source, pe, ctx)


@fast_door(_FETCH.dtypes)
def atomic_fetch_nbi(fetch: Array, source: Array, pe: Integer, ctx: Ctx | None = None) -> None:
    """`atomic_fetch`, with the result in `fetch` after `quiet`."""
    _FETCH.fetch_into(fetch, source, pe, ctx)


@fast_door(_COMPARE_SWAP.dtypes)
def atomic_compare_swap(
    target: Array, cond: Number, value: Number, pe: Integer, ctx: Ctx | None = None
) -> Number:
    """Store `value` if the element equals `cond`. Gives the old value."""
    return _COMPARE_SWAP.fetch(target, pe, ctx, cond, value)


@fast_door(_COMPARE_SWAP.dtypes)
def atomic_compare_swap_nbi(
    fetch: Array, target: Array, cond: Number, value: Number, pe: Integer, ctx: Ctx | None = None
) -> None:
    """`atomic_compare_swap`, with the result in `fetch` after `quiet`."""
    _COMPARE_SWAP.fetch_into(fetch, target, pe, ctx, cond, value)


@fast_door(_SET.dtypes)
def atomic_set(target: Array, value: Number, pe: Integer, ctx: Ctx | None = None) -> None:
    """Store `value` in the element on `pe`."""
    _SET.apply(target, pe, ctx, value)


@fast_door(_SET.dtypes)
def atomic_swap(target: Array, value: Number, pe: Integer, ctx: Ctx | None = None) -> Number:
    """`atomic_set`, giving the old value."""
    return _SET.fetch(target, pe, ctx, value)


@fast_door(_SET.dtypes)
def atomic_swap_nbi(
    fetch: Array, target: Array, value: Number, pe: Integer, ctx: Ctx | None = None
) -> None:
    """`atomic_swap`, with the result in `fetch` after `quiet`."""
    _SET.fetch_into(fetch, target, pe, ctx, value)


@fast_door(_ADD.dtypes)
def atomic_inc(target: Array, pe: Integer, ctx: Ctx | None = None) -> None:
    """Add 1 to the element on `pe`."""
    _ADD.apply(target, pe, ctx, 1)


@fast_door(_ADD.dtypes)
def atomic_fetch_inc(target: Array, pe: Integer, ctx: Ctx | None = None) -> Number:
    """`atomic_inc`, giving the old value."""
    return _ADD.fetch(target, pe, ctx, 1)


@fast_door(_ADD.dtypes)
def atomic_fetch_inc_nbi(fetch: Array, target: Array, pe: Integer, ctx: Ctx | None = None) -> None:
    """`atomic_fetch_inc`, with the result in `fetch` after `quiet`."""
    _ADD.fetch_into(fetch, target, pe, ctx, 1)


@fast_door(_ADD.dtypes)
def atomic_add(target: Array, value: Number, pe: Integer, ctx: Ctx | None = None) -> None:
    """Add `value` to the element on `pe`. It wraps."""
    _ADD.apply(target, pe, ctx, value)


@fast_door(_ADD.dtypes)
def atomic_fetch_add(target: Array, value: Number, pe: Integer, ctx: Ctx | None = None) -> Number:
    """`atomic_add`, giving the old value."""
    return _ADD.fetch(target, pe, ctx, value)


@fast_door(_ADD.dtypes)
def atomic_fetch_add_nbi(
    fetch: Array, target: Array, value: Number, pe: Integer, ctx: Ctx | None = None
) -> None:
    """`atomic_fetch_add`, with the result in `fetch` after `quiet`."""
    _ADD.fetch_into(fetch, target, pe, ctx, value)


@fast_door(_AND.dtypes)
def atomic_and(target: Array, value: Number, pe: Integer, ctx: Ctx | None = None) -> None:
    """Clear the bits of the element on `pe` that `value` lacks."""
    _AND.apply(target, pe, ctx, value)


@fast_door(_AND.dtypes)
def atomic_fetch_and(target: Array, value: Number, pe: Integer, ctx: Ctx | None = None) -> Number:
    """`atomic_and`, giving the old value."""
    return _AND.fetch(target, pe, ctx, value)


@fast_door(_AND.dtypes)
def atomic_fetch_and_nbi(
    fetch: Array, target: Array, value: Number, pe: Integer, ctx: Ctx | None = None
) -> None:
    """`atomic_fetch_and`, with the result in `fetch` after `quiet`."""
    _AND.fetch_into(fetch, target, pe, ctx, value)


@fast_door(_OR.dtypes)
def atomic_or(target: Array, value: Number, pe: Integer, ctx: Ctx | None = None) -> None:
    """Set the bits of the element on `pe` that `value` has."""
    _OR.apply(target, pe, ctx, value)


@fast_door(_OR.dtypes)
def atomic_fetch_or(target: Array, value: Number, pe: Integer, ctx: Ctx | None = None) -> Number:
    """`atomic_or`, giving the old value."""
    return _OR.fetch(target, pe, ctx, value)


@fast_door(_OR.dtypes)
def atomic_fetch_or_nbi(
    fetch: Array, target: Array, value: Number, pe: Integer, ctx: Ctx | None = None
) -> None:
    """`atomic_fetch_or`, with the result in `fetch` after `quiet`."""
    _OR.fetch_into(fetch, target, pe, ctx, value)


@fast_door(_XOR.dtypes)
def atomic_xor(target: Array, value: Number, pe: Integer, ctx: Ctx | None = None) -> None:
    """Flip the bits of the element on `pe` that `value` has."""
    _XOR.apply(target, pe, ctx, value)


@fast_door(_XOR.dtypes)
def atomic_fetch_xor(target: Array, value: Number, pe: Integer, ctx: Ctx | None = None) -> Number:
    """`atomic_xor`, giving the old value."""
    return _XOR.fetch(target, pe, ctx, value)


@fast_door(_XOR.dtypes)
def atomic_fetch_xor_nbi(
    fetch: Array, target: Array, value: Number, pe: Integer, ctx: Ctx | None = None
) -> None:
    """`atomic_fetch_xor`, with the result in `fetch` after `quiet`."""
    _XOR.fetch_into(fetch, target, pe, ctx, value)


def _choose(op: str, value: Number) -> tuple[_Atomic, Number]:
    amo = as_word(op, AMO)
    if amo is AMO.INC:
        return _ADD, 1
    return {AMO.SET: _SET, AMO.ADD: _ADD, AMO.AND: _AND, AMO.OR: _OR, AMO.XOR: _XOR}[amo], value


@operation
def atomic_op(target: Array, value: Number, op: str, pe: Integer, ctx: Ctx | None = None) -> None:
    """The atomic that `op` names. AMO_INC ignores `value`."""
    atomic, operand = _choose(op, value)
    atomic.apply(target, pe, ctx, operand)


@operation
def atomic_fetch_op(
    target: Array, value: Number, op: str, pe: Integer, ctx: Ctx | None = None
) -> Number:
    """`atomic_op`, giving the old value."""
    atomic, operand = _choose(op, value)
    return atomic.fetch(target, pe, ctx, operand)


@operation
def atomic_fetch_op_nbi(
    fetch: Array, target: Array, value: Number, op: str, pe: Integer, ctx: Ctx | None = None
) -> None:
    """`atomic_fetch_op`, with the result in `fetch` after `quiet`."""
    atomic, operand = _choose(op, value)
    atomic.fetch_into(fetch, target, pe, ctx, operand)
