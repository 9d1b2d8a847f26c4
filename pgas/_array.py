"""SymmetricArray: the operations on an array that every member of a team has a part of."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ._arguments import indexing
from ._arguments.plain import as_integer, choose, show
from ._arguments.values import Array
from ._array_views import ArrayViews
from ._binding import UNDER_CHAOS, Request, fast_door, lib
from ._context import Context, check_context
from ._errors import BoundsError, DTypeError, ShapeError, operation
from ._runtime.condition import NOT_YET, Poller, when
from ._runtime.targets import Targets, find_targets
from ._runtime.waits import ManyElements, OneElement

if TYPE_CHECKING or not UNDER_CHAOS:
    from ._runtime.transfers import Transfer
else:
    from ._tools.chaos import LateTransfer as Transfer

_SIGNAL_OPS = {"add": lib.PGAS_ADD, "set": lib.PGAS_SWAP}


class SymmetricArray(ArrayViews):
    """An array of which every member of a team has a part. Made by `Team.zeros` and its kin.

    A transfer (put, get or atomic) is one-sided. It starts at the call and, once its request is
    awaited, is complete at the target. With `G` the stack of all parts, an integer `pe` selects
    `G[pe][index]`, and an array `pe` selects `G[(pe, *index)]`. A call that raises has written
    nothing. Cancelling an await ends the wait, not the transfer.
    """

    __slots__ = ()

    @operation
    def free(self) -> Request[None]:
        """Collective on `self.team`. From the call on, operations and waits raise FreedError."""
        return self._team._free(self._allocation, is_view=self._is_view)

    # Put and get

    @fast_door
    @operation
    def put(
        self, value: Any, pe: Any, *, index: Any = ..., ctx: Context | None = None
    ) -> Request[None]:
        """Write `value`, broadcast to the selection."""
        return self._write("put", lib.PGAS_PUT, value, pe, index, ctx)

    @fast_door
    @operation
    def get(
        self, pe: Any, *, index: Any = ..., out: Any = None, ctx: Context | None = None
    ) -> Request[Any]:
        """Read the selection."""
        return self._fetch("get", lib.PGAS_GET, (), pe, index, out, ctx)

    @fast_door
    @operation
    def put_signal(
        self,
        value: Any,
        pe: Any,
        *,
        signal: "SymmetricArray",
        signal_value: int = 1,
        signal_op: str = "add",
        index: Any = ...,
        ctx: Context | None = None,
    ) -> Request[None]:
        """Put, and then "add" to or "set" the one-element `signal`, once on each distinct PE.

        A PE that sees the signal change also sees this call's data.
        """
        targets = self._targets(pe, index, ctx)
        data = Transfer(targets, lib.PGAS_PUT, (value,), ctx)
        if not isinstance(signal, SymmetricArray) or signal.dtype.kind not in "iu":
            raise DTypeError(f"signal must be a symmetric array of integers, not {show(signal)}")
        if signal.size != 1:
            raise ShapeError(f"signal must have one element, not shape {signal.shape}; index it")
        flag = Transfer(
            signal._targets(self._pes_in(signal, targets.pes), ..., None),
            choose(signal_op, "signal_op", _SIGNAL_OPS),
            (as_integer(signal_value, "signal_value"),),
        )
        flag.check()
        return data.write("put_signal", flag)

    def _pes_in(self, other: "SymmetricArray", pes: int | Array) -> int | list[int]:
        """The distinct PEs among these, as the other array's team numbers them."""

        def translate(pe: int) -> int:
            theirs = self._team.translate(pe, other._team)
            if theirs is None:
                raise BoundsError(f"pe={pe} is no member of the team that allocated the signal")
            return theirs

        if isinstance(pes, int):
            return translate(pes)
        return [translate(pe) for pe in np.unique(pes).tolist()]

    # Atomics act element by element, and are atomic against each other from every PE.

    @fast_door
    @operation
    def atomic_fetch(
        self, pe: Any, *, index: Any = ..., out: Any = None, ctx: Context | None = None
    ) -> Request[Any]:
        """Read each element atomically."""
        return self._fetch("atomic_fetch", lib.PGAS_FETCH, (), pe, index, out, ctx)

    @fast_door
    @operation
    def atomic_compare_swap(
        self,
        expected: Any,
        value: Any,
        pe: Any,
        *,
        index: Any = ...,
        out: Any = None,
        ctx: Context | None = None,
    ) -> Request[Any]:
        """Store `value` where an element has the bits of `expected`. Gives the old values."""
        return self._fetch(
            "atomic_compare_swap", lib.PGAS_COMPARE_SWAP, (value, expected), pe, index, out, ctx
        )

    @fast_door
    @operation
    def atomic_set(
        self, value: Any, pe: Any, *, index: Any = ..., ctx: Context | None = None
    ) -> Request[None]:
        """Store `value` in each element atomically."""
        return self._write("atomic_set", lib.PGAS_SWAP, value, pe, index, ctx)

    @fast_door
    @operation
    def atomic_swap(
        self, value: Any, pe: Any, *, index: Any = ..., out: Any = None, ctx: Context | None = None
    ) -> Request[Any]:
        """`atomic_set`, giving the old values."""
        return self._fetch("atomic_swap", lib.PGAS_SWAP, (value,), pe, index, out, ctx)

    @fast_door
    @operation
    def atomic_add(
        self, value: Any, pe: Any, *, index: Any = ..., ctx: Context | None = None
    ) -> Request[None]:
        """Add `value` to each element. Integers wrap."""
        return self._write("atomic_add", lib.PGAS_ADD, value, pe, index, ctx)

    @fast_door
    @operation
    def atomic_fetch_add(
        self, value: Any, pe: Any, *, index: Any = ..., out: Any = None, ctx: Context | None = None
    ) -> Request[Any]:
        """`atomic_add`, giving the old values."""
        return self._fetch("atomic_fetch_add", lib.PGAS_ADD, (value,), pe, index, out, ctx)

    @fast_door
    @operation
    def atomic_min(
        self, value: Any, pe: Any, *, index: Any = ..., ctx: Context | None = None
    ) -> Request[None]:
        """Lower each element to `value` if that is smaller. A NaN wins."""
        return self._write("atomic_min", lib.PGAS_MIN, value, pe, index, ctx)

    @fast_door
    @operation
    def atomic_fetch_min(
        self, value: Any, pe: Any, *, index: Any = ..., out: Any = None, ctx: Context | None = None
    ) -> Request[Any]:
        """`atomic_min`, giving the old values."""
        return self._fetch("atomic_fetch_min", lib.PGAS_MIN, (value,), pe, index, out, ctx)

    @fast_door
    @operation
    def atomic_max(
        self, value: Any, pe: Any, *, index: Any = ..., ctx: Context | None = None
    ) -> Request[None]:
        """Raise each element to `value` if that is larger. A NaN wins."""
        return self._write("atomic_max", lib.PGAS_MAX, value, pe, index, ctx)

    @fast_door
    @operation
    def atomic_fetch_max(
        self, value: Any, pe: Any, *, index: Any = ..., out: Any = None, ctx: Context | None = None
    ) -> Request[Any]:
        """`atomic_max`, giving the old values."""
        return self._fetch("atomic_fetch_max", lib.PGAS_MAX, (value,), pe, index, out, ctx)

    @fast_door
    @operation
    def atomic_and(
        self, value: Any, pe: Any, *, index: Any = ..., ctx: Context | None = None
    ) -> Request[None]:
        """Clear the bits of each integer that `value` lacks."""
        return self._write("atomic_and", lib.PGAS_AND, value, pe, index, ctx)

    @fast_door
    @operation
    def atomic_fetch_and(
        self, value: Any, pe: Any, *, index: Any = ..., out: Any = None, ctx: Context | None = None
    ) -> Request[Any]:
        """`atomic_and`, giving the old values."""
        return self._fetch("atomic_fetch_and", lib.PGAS_AND, (value,), pe, index, out, ctx)

    @fast_door
    @operation
    def atomic_or(
        self, value: Any, pe: Any, *, index: Any = ..., ctx: Context | None = None
    ) -> Request[None]:
        """Set the bits of each integer that `value` has."""
        return self._write("atomic_or", lib.PGAS_OR, value, pe, index, ctx)

    @fast_door
    @operation
    def atomic_fetch_or(
        self, value: Any, pe: Any, *, index: Any = ..., out: Any = None, ctx: Context | None = None
    ) -> Request[Any]:
        """`atomic_or`, giving the old values."""
        return self._fetch("atomic_fetch_or", lib.PGAS_OR, (value,), pe, index, out, ctx)

    @fast_door
    @operation
    def atomic_xor(
        self, value: Any, pe: Any, *, index: Any = ..., ctx: Context | None = None
    ) -> Request[None]:
        """Flip the bits of each integer that `value` has."""
        return self._write("atomic_xor", lib.PGAS_XOR, value, pe, index, ctx)

    @fast_door
    @operation
    def atomic_fetch_xor(
        self, value: Any, pe: Any, *, index: Any = ..., out: Any = None, ctx: Context | None = None
    ) -> Request[Any]:
        """`atomic_xor`, giving the old values."""
        return self._fetch("atomic_fetch_xor", lib.PGAS_XOR, (value,), pe, index, out, ctx)

    def _targets(self, pe: Any, index: Any, ctx: Context | None) -> Targets:
        local = self._local_part()
        check_context(ctx)
        return find_targets(self._allocation, local, pe, index)

    def _write(
        self, name: str, op: int, value: Any, pe: Any, index: Any, ctx: Context | None
    ) -> Request[None]:
        return Transfer(self._targets(pe, index, ctx), op, (value,), ctx).write(name)

    def _fetch(
        self,
        name: str,
        op: int,
        operands: tuple[Any, ...],
        pe: Any,
        index: Any,
        out: Any,
        ctx: Context | None,
    ) -> Request[Any]:
        return Transfer(self._targets(pe, index, ctx), op, operands, ctx).fetch(name, out)

    # Waits watch this PE's own part. One that nobody awaits is dropped, and resumes if awaited.

    @fast_door
    @operation
    def wait_until(self, cmp: str, value: Any, *, index: Any = ...) -> Request[Any]:
        """Wait until `element cmp value` holds for one element. Gives the element's value."""
        return self._when("wait_until", self._one(cmp, value, index).poll)

    @operation
    def wait_until_all(self, cmp: str, value: Any, *, where: Any = None) -> Request[None]:
        """Wait until the condition holds for all elements of a 1-D array that `where` counts."""
        return self._when("wait_until_all", self._many(cmp, value, where).look_for_all)

    @operation
    def wait_until_any(self, cmp: str, value: Any, *, where: Any = None) -> Request[int | None]:
        """Wait for one counted element. Gives its index, chosen fairly; None if none counts."""
        return self._when("wait_until_any", self._many(cmp, value, where).look_for_any)

    @operation
    def wait_until_some(self, cmp: str, value: Any, *, where: Any = None) -> Request[Array]:
        """Wait for at least one counted element. Gives the indices of all that qualify."""
        return self._when("wait_until_some", self._many(cmp, value, where).look_for_some)

    @operation
    def test(self, cmp: str, value: Any, *, index: Any = ...) -> bool:
        """Whether `wait_until` would be over."""
        return self._one(cmp, value, index).poll(False) is not NOT_YET

    @operation
    def test_all(self, cmp: str, value: Any, *, where: Any = None) -> bool:
        """Whether `wait_until_all` would be over."""
        return self._many(cmp, value, where).look_for_all(False) is not NOT_YET

    @operation
    def test_any(self, cmp: str, value: Any, *, where: Any = None) -> int | None:
        """What `wait_until_any` would give now, or None."""
        found = self._many(cmp, value, where).look_for_any(False)
        return None if found is NOT_YET else found

    @operation
    def test_some(self, cmp: str, value: Any, *, where: Any = None) -> Array:
        """What `wait_until_some` would give now, or an empty array."""
        found: Array = self._many(cmp, value, where).look_for_some(False)
        return np.empty(0, np.intp) if found is NOT_YET else found

    def _one(self, cmp: str, value: Any, index: Any) -> OneElement:
        return OneElement(self._allocation, indexing.select(self._local_part(), index), cmp, value)

    def _many(self, cmp: str, value: Any, where: Any) -> ManyElements:
        return ManyElements(self._allocation, self._local_part, cmp, value, where)

    def _when(self, name: str, poll: Poller) -> Request[Any]:
        return when(self._team._progress, self._allocation.topic, name, poll)
