"""The half of SymmetricArray that describes memory and makes views of it. Nothing here moves."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike

from ._arguments import indexing
from ._arguments.array_spec import as_dtype
from ._arguments.values import Array, DType, Shape
from ._binding import fast, ffi
from ._errors import DTypeError, ShapeError, label, operation
from ._runtime.allocation import Allocation

if TYPE_CHECKING:
    from ._team import Team


def _refuse(use: str) -> Callable[..., NoReturn]:
    def refuse(*_args: object, **_kwargs: object) -> NoReturn:
        error = DTypeError(
            "a symmetric array has a part on every PE. Use a.local for this PE's part, "
            "and a.put() or a.get() for another's"
        )
        raise label(error, use)

    return refuse


class ArrayViews(fast.ArrayBase):
    # With a __dict__, CPython 3.13 would search it on every call of a method.
    __slots__ = (
        "__weakref__",
        "_allocation",
        "_dtype",
        "_is_view",
        "_offset",
        "_shape",
        "_strides",
        "_team",
    )

    def __init__(self, team: "Team", allocation: Allocation, local: Array, is_view: bool) -> None:
        # Only the layout is kept: an ndarray would pin the memory beyond `free`.
        self._team, self._allocation, self._is_view = team, allocation, is_view
        self._shape: Shape = local.shape
        self._dtype = local.dtype
        self._offset = allocation.offset_of(local)
        self._strides = local.strides if local.size else None
        if not allocation.has_data_in_gaps(local.dtype):  # the doors copy whole elements
            address = int(ffi.cast("uintptr_t", allocation.core))
            self._open_doors(allocation, address, self._offset, local)

    @property
    def team(self) -> "Team":
        """The team that allocated the array. In its operations, `pe` counts within this team."""
        return self._team

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        return self.size * self._dtype.itemsize

    def __len__(self) -> int:
        if not self._shape:
            raise label(DTypeError("an array of shape () has no length"), "len")
        return self._shape[0]

    def __repr__(self) -> str:
        state = ", freed" if self._allocation.memory is None else ""
        n_pes = self._allocation.members.n_pes
        return f"<pgas.SymmetricArray {self._shape} {self._dtype} on {n_pes} PEs{state}>"

    @property
    @operation
    def local(self) -> Array:
        """This PE's part, as a plain ndarray. It keeps its last contents after `free`."""
        return self._local_part()

    @local.setter
    def local(self, value: Array) -> None:
        """Lets `a.local += 1` through, which assigns the part to itself."""
        interface = value.__array_interface__ if isinstance(value, np.ndarray) else None
        if interface != self.local.__array_interface__:
            raise AttributeError("a.local cannot be replaced; write into it: a.local[...] = value")

    @operation
    def peer(self, pe: int) -> Array | None:
        """That PE's part as an ndarray if it is on this node, else None."""
        self._allocation.pin()
        part = self._allocation.members.parts[self._allocation.as_pe(pe)]
        return self._part(part) if part >= 0 else None

    def _local_part(self) -> Array:
        return self._part(self._allocation.members.my_part)

    def _part(self, part: int) -> Array:
        allocation = self._allocation
        offset = part * allocation.stride + self._offset
        return np.ndarray(self._shape, self._dtype, allocation.pin(), offset, self._strides)

    def _view_of(self, local_view: Array) -> Self:
        return type(self)(self._team, self._allocation, local_view, is_view=True)

    @operation
    def __getitem__(self, index: Any) -> Self:
        """A symmetric array over part of the same memory, by basic indexing or a field's name."""
        return self._view_of(indexing.select(self._local_part(), index))

    @operation
    def view(self, dtype: DTypeLike) -> Self:
        """The same bytes as another dtype."""
        local, new_dtype = self._local_part(), as_dtype(dtype)
        try:
            view = local.view(new_dtype)
        except (TypeError, ValueError) as error:
            raise ShapeError(f"{self!r} cannot be viewed as {new_dtype}: {error}") from None
        return self._view_of(view)

    @operation
    def reshape(self, shape: int | Shape, *more: int) -> Self:
        """The same elements in another shape. Unlike NumPy's, it never makes a copy."""
        local = self._local_part()
        try:
            view = local.reshape(shape, *more)
        except (TypeError, ValueError, OverflowError) as error:
            raise ShapeError(f"{self!r} cannot take that shape: {error}") from None
        if view.size and fast.address_of(view) != fast.address_of(local):
            raise ShapeError(f"this strided view cannot take shape {view.shape} without a copy")
        return self._view_of(view)

    @property
    @operation
    def T(self) -> Self:  # noqa: N802 - NumPy's name
        """The same elements with the axes reversed."""
        return self._view_of(self._local_part().T)

    # Each of these would silently act on this PE's part, or on none.
    __setitem__ = _refuse("a[i] = x")
    __bool__ = _refuse("bool(a)")
    __int__ = __float__ = __complex__ = _refuse("conversion to a number")
    __iter__ = __reversed__ = __contains__ = _refuse("iteration")
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse("comparison")
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse("arithmetic")
    __array__ = _refuse("np.asarray(a)")
    __reduce__ = _refuse("pickling or copying")
    __hash__ = object.__hash__
