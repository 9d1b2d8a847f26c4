"""SymmetricArray: the operations on an array that every member of a team has a part of."""

from typing import Any

from . import _handles
from ._arguments.values import Array
from ._array_views import ArrayViews
from ._binding import Request, collective, ffi, native
from ._context import Context


class SymmetricArray(ArrayViews):
    """An array of which every member of a team has a part. Made by `Team.zeros` and its kin.

    A transfer (put, get or atomic) is one-sided. It starts at the call and, once its request is
    awaited, is complete at the target. With `G` the stack of all parts, an integer `pe` selects
    `G[pe][index]`, and an array `pe` selects `G[(pe, *index)]`. A call that raises has written
    nothing. Cancelling an await ends the wait, not the transfer.
    """

    __slots__ = ()

    @collective
    def free(self) -> Request[None]:
        """Collective on `self.team`. From the call on, operations and waits raise FreedError."""
        return self.team._free(self._allocation, is_view=self._is_view)

    def __reduce__(self) -> tuple[Any, ...]:
        instead = "a.local for this PE's part, and a.put() or a.get() for another's"
        _handles.member_addressed(self.team, "symmetric array", instead)
        allocation, local = self._allocation, self.local
        if not self._is_view:
            return _handles.own_holding, (self.team, allocation.id)
        start = int(ffi.cast("uintptr_t", allocation.core.base)) + allocation.own_start
        offset = local.ctypes.data - start if local.size else 0
        layout = local.dtype, local.shape, local.strides, offset
        return _handles.own_view, (self.team, allocation.id, *layout)

    # Put and get

    @native("transfer")
    def put(
        self, value: Any, pe: Any, *, index: Any = ..., ctx: Context | None = None
    ) -> Request[None]:
        """Write `value`, broadcast to the selection."""

    @native("transfer")
    def get(
        self, pe: Any, *, index: Any = ..., out: Any = None, ctx: Context | None = None
    ) -> Request[Any]:
        """Read the selection."""

    @native("transfer")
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

    # Atomics act element by element, and are atomic against each other from every PE.

    @native("transfer")
    def atomic_fetch(
        self, pe: Any, *, index: Any = ..., out: Any = None, ctx: Context | None = None
    ) -> Request[Any]:
        """Read each element atomically."""

    @native("transfer")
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

    @native("transfer")
    def atomic_set(
        self, value: Any, pe: Any, *, index: Any = ..., ctx: Context | None = None
    ) -> Request[None]:
        """Store `value` in each element atomically."""

    @native("transfer")
    def atomic_swap(
        self, value: Any, pe: Any, *, index: Any = ..., out: Any = None, ctx: Context | None = None
    ) -> Request[Any]:
        """`atomic_set`, giving the old values."""

    @native("transfer")
    def atomic_add(
        self, value: Any, pe: Any, *, index: Any = ..., ctx: Context | None = None
    ) -> Request[None]:
        """Add `value` to each element. Integers wrap."""

    @native("transfer")
    def atomic_fetch_add(
        self, value: Any, pe: Any, *, index: Any = ..., out: Any = None, ctx: Context | None = None
    ) -> Request[Any]:
        """`atomic_add`, giving the old values."""

    @native("transfer")
    def atomic_min(
        self, value: Any, pe: Any, *, index: Any = ..., ctx: Context | None = None
    ) -> Request[None]:
        """Lower each element to `value` if that is smaller. A NaN wins."""

    @native("transfer")
    def atomic_fetch_min(
        self, value: Any, pe: Any, *, index: Any = ..., out: Any = None, ctx: Context | None = None
    ) -> Request[Any]:
        """`atomic_min`, giving the old values."""

    @native("transfer")
    def atomic_max(
        self, value: Any, pe: Any, *, index: Any = ..., ctx: Context | None = None
    ) -> Request[None]:
        """Raise each element to `value` if that is larger. A NaN wins."""

    @native("transfer")
    def atomic_fetch_max(
        self, value: Any, pe: Any, *, index: Any = ..., out: Any = None, ctx: Context | None = None
    ) -> Request[Any]:
        """`atomic_max`, giving the old values."""

    @native("transfer")
    def atomic_and(
        self, value: Any, pe: Any, *, index: Any = ..., ctx: Context | None = None
    ) -> Request[None]:
        """Clear the bits of each integer that `value` lacks."""

    @native("transfer")
    def atomic_fetch_and(
        self, value: Any, pe: Any, *, index: Any = ..., out: Any = None, ctx: Context | None = None
    ) -> Request[Any]:
        """`atomic_and`, giving the old values."""

    @native("transfer")
    def atomic_or(
        self, value: Any, pe: Any, *, index: Any = ..., ctx: Context | None = None
    ) -> Request[None]:
        """Set the bits of each integer that `value` has."""

    @native("transfer")
    def atomic_fetch_or(
        self, value: Any, pe: Any, *, index: Any = ..., out: Any = None, ctx: Context | None = None
    ) -> Request[Any]:
        """`atomic_or`, giving the old values."""

    @native("transfer")
    def atomic_xor(
        self, value: Any, pe: Any, *, index: Any = ..., ctx: Context | None = None
    ) -> Request[None]:
        """Flip the bits of each integer that `value` has."""

    @native("transfer")
    def atomic_fetch_xor(
        self, value: Any, pe: Any, *, index: Any = ..., out: Any = None, ctx: Context | None = None
    ) -> Request[Any]:
        """`atomic_xor`, giving the old values."""

    # Waits watch this PE's own part. One that nobody awaits is dropped, and resumes if awaited.

    @native("condition")
    def wait_until(self, cmp: str, value: Any, *, index: Any = ...) -> Request[Any]:
        """Wait until `element cmp value` holds for one element. Gives the element's value."""

    @native("condition")
    def wait_until_all(self, cmp: str, value: Any, *, where: Any = None) -> Request[None]:
        """Wait until the condition holds for all elements of a 1-D array that `where` counts."""

    @native("condition")
    def wait_until_any(self, cmp: str, value: Any, *, where: Any = None) -> Request[int | None]:
        """Wait for one counted element. Gives its index, chosen fairly; None if none counts."""

    @native("condition")
    def wait_until_some(self, cmp: str, value: Any, *, where: Any = None) -> Request[Array]:
        """Wait for at least one counted element. Gives the indices of all that qualify."""

    @native()
    def test(self, cmp: str, value: Any, *, index: Any = ...) -> bool:
        """Whether `wait_until` would be over."""

    @native()
    def test_all(self, cmp: str, value: Any, *, where: Any = None) -> bool:
        """Whether `wait_until_all` would be over."""

    @native()
    def test_any(self, cmp: str, value: Any, *, where: Any = None) -> int | None:
        """What `wait_until_any` would give now, or None."""

    @native()
    def test_some(self, cmp: str, value: Any, *, where: Any = None) -> Array:
        """What `wait_until_some` would give now, or an empty array."""
