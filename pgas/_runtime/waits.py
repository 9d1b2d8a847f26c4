"""Conditions on this PE's own memory. Each has a `look`, for `wait_until*` and `test*` alike."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arguments import values
from .._arguments.plain import choose
from .._arguments.values import Array
from .._binding import ffi, lib
from .._errors import DTypeError, ShapeError
from .allocation import Allocation
from .condition import NOT_YET
from .targets import OneTarget, misaligned
from .transfers import Transfer, core_type

_COMPARISONS = {
    "==": (lib.PGAS_EQ, np.equal),
    "!=": (lib.PGAS_NE, np.not_equal),
    "<": (lib.PGAS_LT, np.less),
    "<=": (lib.PGAS_LE, np.less_equal),
    ">": (lib.PGAS_GT, np.greater),
    ">=": (lib.PGAS_GE, np.greater_equal),
}

# For each allocation: when the element at each offset was last the answer of an "any".
_last_chosen = weakref.WeakKeyDictionary[Allocation, dict[int, int]]()
_turn_numbers = itertools.count(1)


class OneElement:
    """It keeps no view of the array, so a pending wait does not pin freed memory."""

    def __init__(self, allocation: Allocation, view: Array, cmp: str, value: Any) -> None:
        if view.size != 1:
            raise ShapeError(
                f"it watches one element, and the selection has shape {view.shape}; "
                "give an index, or use the _all, _any or _some form"
            )
        self._allocation = allocation
        self._core = core = ffi.new("pgas_watch_t *")
        core.allocation, core.offset = allocation.core, allocation.offset_of(view)
        core.type = core_type(view.dtype, lib.PGAS_FETCH)
        self._dtype, self._bits = view.dtype, np.dtype(f"u{view.itemsize}")
        core.cmp, _ = choose(cmp, "cmp", _COMPARISONS)
        operand = values.broadcast(values.convert(value, view.dtype), ())
        core.value = operand.view(self._bits).item()
        if lib.pgas_watch_poll(core, False) == lib.PGAS_MISALIGNED:
            raise misaligned(view, core.offset)

    def poll(self, spin: bool) -> Any:
        _pinned = self._allocation.pin()
        status = lib.pgas_watch_poll(self._core, spin)
        if status == lib.PGAS_PENDING:
            return NOT_YET
        self._allocation.check(status)
        return np.array(self._core.seen, self._bits).view(self._dtype).item()


class ManyElements:
    """Each look fetches all elements atomically, and compares them in NumPy."""

    def __init__(
        self, allocation: Allocation, local: Callable[[], Array], cmp: str, value: Any, where: Any
    ) -> None:
        view = local()
        if view.ndim != 1:
            raise ShapeError(f"it takes a 1-D array, and this one has shape {view.shape}")
        core_type(view.dtype, lib.PGAS_FETCH)
        self._allocation, self._local = allocation, local
        _, self._compare = choose(cmp, "cmp", _COMPARISONS)
        self._value = values.broadcast(values.convert(value, view.dtype).copy(), view.shape)
        self._counted = _as_mask(where, view.shape)
        self._n_counted = np.count_nonzero(self._counted)

    def _hits(self) -> tuple[Array, bool]:
        """The counted elements that meet the condition, and whether more may still come."""
        allocation = self._allocation
        hopeful = allocation.node.is_whole()  # read first, so that a dropout's writes are seen
        targets = OneTarget(allocation, self._local(), allocation.members.my_pe)
        snapshot = Transfer(targets, lib.PGAS_FETCH).fetch("test", None).wait()
        return np.flatnonzero(self._compare(snapshot, self._value) & self._counted), hopeful

    def _not_yet(self, hopeful: bool) -> Any:
        self._allocation.check(lib.PGAS_OK if hopeful else lib.PGAS_PEER_FAILED)
        return NOT_YET

    def look_for_all(self, _spin: bool) -> Any:
        hits, hopeful = self._hits()
        return None if len(hits) == self._n_counted else self._not_yet(hopeful)

    def look_for_some(self, _spin: bool) -> Any:
        hits, hopeful = self._hits()
        return hits if len(hits) or not self._n_counted else self._not_yet(hopeful)

    def look_for_any(self, spin: bool) -> Any:
        hits = self.look_for_some(spin)
        if hits is NOT_YET:
            return NOT_YET
        return self._least_recently_chosen(hits) if len(hits) else None

    def _least_recently_chosen(self, hits: Array) -> int:
        """Fair whatever views and masks the calls use, which a rotating start is not."""
        view, turns = self._local(), _last_chosen.setdefault(self._allocation, {})
        offsets = self._allocation.offset_of(view) + hits * view.strides[0]
        # Of more hits than have ever been chosen, one of the first few has not been.
        candidates = offsets[: len(turns) + 1].tolist()
        chosen = min(range(len(candidates)), key=lambda i: turns.get(candidates[i], 0))
        turns[candidates[chosen]] = next(_turn_numbers)
        return int(hits[chosen])


def _as_mask(where: Any, shape: tuple[int, ...]) -> Array:
    try:
        mask = values.convert(True if where is None else where, np.dtype(bool))
    except DTypeError as error:
        raise DTypeError(f"where must be a mask of booleans: {error}") from None
    return values.broadcast(mask.copy(), shape)
