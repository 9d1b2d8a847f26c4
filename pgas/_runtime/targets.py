"""What a transfer's `pe` and `index` select: a view on one PE, or a list of rows on many."""

import abc
import functools
import math
from typing import Any

import numpy as np

from .._arguments import indexing
from .._arguments.plain import show
from .._arguments.values import Array, Shape, unwrap
from .._binding import CData, fast, ffi, lib
from .._errors import AlignmentError, BoundsError, IndexKindError, PgasError, ShapeError
from .allocation import Allocation
from .flights import Sequences

_FEWEST_TO_ADD_UP = 4096  # targets; fewer do not repay a second trip through Python


class Targets(abc.ABC):
    """The core sees `core_shape` and `core_strides`; users see `shape`."""

    shape: Shape
    core_shape: Shape
    core_strides: Shape
    pes: int | Array

    def __init__(self, allocation: Allocation, view: Array) -> None:
        self.allocation = allocation
        self.dtype = view.dtype
        self.offset = allocation.offset_of(view)
        self._pinned = view

    def for_core(self, array: Array) -> Array:
        """An array of `shape`, in `core_shape`."""
        return array

    def is_viewable(self, array: Array) -> bool:
        """Whether `for_core` gives a view of it, and not a copy."""
        return True

    def new_result(self) -> Array:
        """A viewable array of `shape`."""
        return np.empty(self.shape, self.dtype)

    @abc.abstractmethod
    def overlap(self, array: Array) -> bool:
        """Whether the array may share memory with the targets, or with what names them."""

    @abc.abstractmethod
    def submit(self, transfer: CData, *, only_check: bool) -> bool:
        """Whether it is done. If not, it is in order, and must be sent."""

    @abc.abstractmethod
    def send(self, transfer: CData, sending: CData) -> Sequences:
        """Hand it to the network."""

    def _send(self, function: CData, where: object, transfer: CData, sending: CData) -> int:
        attempt = functools.partial(function, self.allocation.core, where, transfer, sending)
        return self.allocation.network.send(attempt, lambda: sending.pe)

    def _is_done(self, status: int) -> bool:
        if status == lib.PGAS_MISALIGNED:
            raise misaligned(self._pinned, self.offset)
        if status != lib.PGAS_REMOTE:
            self.allocation.check(status)
        return bool(status == lib.PGAS_OK)


class OneTarget(Targets):
    def __init__(self, allocation: Allocation, view: Array, pe: int) -> None:
        super().__init__(allocation, view)
        self.shape = self.core_shape = view.shape
        self.core_strides = view.strides
        self.pes = pe

    def overlap(self, array: Array) -> bool:
        return bool(self.allocation.owner_of(array) == self.pes)

    def submit(self, transfer: CData, *, only_check: bool) -> bool:
        function = lib.pgas_transfer_check if only_check else lib.pgas_transfer
        return self._is_done(function(self.allocation.core, self.pes, transfer))

    def send(self, transfer: CData, sending: CData) -> Sequences:
        sending.sequences = sequence = ffi.new("uint64_t *")
        self._is_done(self._send(lib.pgas_net_transfer, self.pes, transfer, sending))
        return {sending.pe: sequence[0]}


class ManyTargets(Targets):
    def __init__(self, allocation: Allocation, rows: indexing.Rows, pe: Any) -> None:
        whole, items, self._axes, position = rows
        super().__init__(allocation, whole)
        many_pes = indexing.is_many(pe)
        self.pes = indexing.as_numbers(pe, "pe") if many_pes else allocation.as_pe(pe)
        columns = [np.asarray(self.pes)]
        for axis, item in enumerate(items):
            if indexing.is_many(item):
                columns.append(indexing.as_numbers(item, "an index"))
            else:
                columns.append(np.asarray(indexing.checked_index(item, axis, whole.shape[axis])))
        try:
            list_shape = np.broadcast_shapes(*(column.shape for column in columns))
        except ValueError:
            shapes = ", ".join(str(column.shape) for column in columns)
            raise ShapeError(f"the shapes of pe and index do not broadcast: {shapes}") from None

        row = whole.shape[len(items) :]
        self.shape = row[:position] + list_shape + row[position:]
        self.core_shape = (math.prod(list_shape), *row)
        self._list_axes = range(position, position + len(list_shape))
        self.core_strides = (0, *whole.strides[len(items) :])
        self._columns = [self._flatten(column, list_shape) for column in columns]

    def for_core(self, array: Array) -> Array:
        return self._list_first(array).reshape(self.core_shape)

    def is_viewable(self, array: Array) -> bool:
        return len(self._list_axes) == 1 or self._list_first(array).flags.c_contiguous

    def new_result(self) -> Array:
        axes = self._list_axes
        if axes.start == 0:
            return super().new_result()
        shape = self.shape[axes.start : axes.stop] + self.core_shape[1:]
        return np.moveaxis(np.empty(shape, self.dtype), range(len(axes)), axes)

    def _list_first(self, array: Array) -> Array:
        if self._list_axes.start == 0:
            return array
        return np.moveaxis(array, self._list_axes, range(len(self._list_axes)))

    def _flatten(self, column: Array, shape: Shape) -> Array:
        if self.allocation.owner_of(column) is not None:
            column = column.copy()  # the transfer may write over it
        return (column if column.shape == shape else np.broadcast_to(column, shape)).reshape(-1)

    def overlap(self, array: Array) -> bool:
        return self.allocation.owner_of(array) is not None or any(
            np.may_share_memory(array, column) for column in self._columns
        )

    def submit(self, transfer: CData, *, only_check: bool) -> bool:
        function = lib.pgas_transfer_many_check if only_check else lib.pgas_transfer_many
        targets = self._describe()
        return self._are_done(function(self.allocation.core, targets, transfer), targets)

    def send(self, transfer: CData, sending: CData) -> Sequences:
        members, targets = self.allocation.members, self._describe()
        by_member = np.zeros(members.n_pes, np.uint64)
        sending.sequences = ffi.from_buffer("uint64_t[]", by_member)
        self._are_done(self._send(lib.pgas_net_transfer_many, targets, transfer, sending), targets)
        pes = np.flatnonzero(by_member).tolist()
        return {members.world_pes[pe]: int(by_member[pe]) for pe in pes}

    def are_crowded(self) -> bool:
        """Whether they are single elements, and far more than all parts together hold."""
        n_targets, *row = self.core_shape
        return not row and n_targets >= max(_FEWEST_TO_ADD_UP, 2 * math.prod(self._all_elements()))

    def add_up(self, addition: CData) -> tuple["ManyTargets", Array]:
        """The distinct targets of an integer addition, and the total for each."""
        allocation, targets = self.allocation, self._describe()
        sums = np.zeros(self._all_elements(), np.uint64)
        where = ffi.from_buffer("uint64_t[]", sums)
        self._are_done(lib.pgas_add_up(allocation.core, targets, addition, where), targets)
        pes, extents = sums.nonzero()
        part = np.ndarray(sums.shape[1], self.dtype, allocation.pin(), allocation.own_start)
        distinct = ManyTargets(allocation, indexing.Rows(part, [extents], [0], 0), pes)
        return distinct, sums[pes, extents].astype(self.dtype)

    def _all_elements(self) -> Shape:
        return self.allocation.members.n_pes, self.allocation.core.nbytes // self.dtype.itemsize

    def _describe(self) -> CData:
        whole = self._pinned
        pes, *axes = (
            (ffi.cast("int64_t *", fast.address_of(column)), column.strides[0] // column.itemsize)
            for column in self._columns
        )
        indices = [(*column, whole.shape[i], whole.strides[i]) for i, column in enumerate(axes)]
        return ffi.new("pgas_targets_t *", (pes, len(indices), indices))

    def _are_done(self, status: int, targets: CData) -> bool:
        if status in (lib.PGAS_BAD_PE, lib.PGAS_BAD_INDEX):
            raise self._out_of_range(status, targets.bad_target, targets.bad_axis)
        return self._is_done(status)

    def _out_of_range(self, status: int, target: int, axis: int) -> PgasError:
        if status == lib.PGAS_BAD_PE:
            error = self.allocation.members.out_of_range(int(self._columns[0][target]))
        else:
            index = int(self._columns[1 + axis][target])
            error = indexing.index_out_of_range(index, self._axes[axis], self._pinned.shape[axis])
        return BoundsError(f"at target {target} of {self.core_shape[0]}, {error}")


def find_targets(allocation: Allocation, local: Array, pe: Any, index: Any) -> Targets:
    pe = unwrap(pe)
    index = tuple(map(unwrap, index)) if isinstance(index, tuple) else unwrap(index)
    if indexing.is_many(pe):
        items = [] if index is Ellipsis else list(indexing.items_of(index))
        if any(indexing.is_span(item) or isinstance(item, str) for item in items):
            raise IndexKindError(
                f"with an array of PEs, every index is an integer or an integer array, not "
                f"{show(index)}; index the array itself first, as in a[:, 2:5] or a['field']"
            )
        indexing.check_axis_count(len(items), local.shape)
        return ManyTargets(allocation, indexing.Rows(local, items, [*range(len(items))], 0), pe)
    if indexing.is_basic(index):
        return OneTarget(allocation, indexing.select(local, index), allocation.as_pe(pe))
    return ManyTargets(allocation, indexing.select_rows(local, index), pe)


def misaligned(view: Array, offset: int) -> AlignmentError:
    strides = f" with strides {view.strides}" if view.size > 1 else ""
    return AlignmentError(
        f"{view.dtype} elements must lie at multiples of {view.itemsize} bytes, and these start at "
        f"byte {offset}{strides}. Shift the view, or make the structured dtype with align=True"
    )
