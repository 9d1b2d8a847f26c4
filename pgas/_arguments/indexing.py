"""NumPy's indexing, with the core's stricter bounds: a slice may not reach past an end."""

from typing import Any, NamedTuple

import numpy as np

from .._binding import ffi, lib
from .._errors import ArgumentError, BoundsError, DTypeError, IndexKindError
from .plain import as_integer, clamp, show
from .values import SEQUENCES, Array, Shape, from_python, holds_integers

_INT64 = np.iinfo(np.int64)


def is_many(item: object) -> bool:
    """Whether a `pe`, a shape, or one item of an index is a sequence and not one number."""
    return isinstance(item, SEQUENCES) or (isinstance(item, np.ndarray) and item.ndim > 0)


def is_span(item: object) -> bool:
    """Whether an item of an index keeps or adds axes, and does not pick from one."""
    return item is None or item is Ellipsis or isinstance(item, slice)


def items_of(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def is_fields(index: Any) -> bool:
    names = index if isinstance(index, list) and index else [index]
    return all(isinstance(name, str) for name in names)


def is_basic(index: Any) -> bool:
    return is_fields(index) or not any(map(is_many, items_of(index)))


def index_out_of_range(index: int, axis: int, length: int) -> BoundsError:
    return BoundsError(f"index {show(index)} is out of range for axis {axis} of length {length}")


def select(whole: Array, index: Any) -> Array:
    """The view that a basic index names; 0-d, never a scalar, for one element."""
    if index is Ellipsis:
        return whole
    if is_fields(index):
        return _select_fields(whole, index)
    if not is_basic(index):
        raise IndexKindError(f"this takes a basic index, and {show(index)} has an array in it")
    return _view(whole, _checked_items(whole.shape, items_of(index)))


def _view(whole: Array, items: list[Any]) -> Array:
    try:
        view: Array = whole[tuple(items)]
    except IndexError as error:  # too many new axes
        raise BoundsError(str(error)) from None
    return view


def _select_fields(whole: Array, index: Any) -> Array:
    try:
        fields: Array = whole[index]
    except (IndexError, KeyError, ValueError):
        raise BoundsError(f"dtype {whole.dtype} has no field {show(index)}") from None
    return fields


def _checked_items(shape: Shape, items: tuple[Any, ...]) -> list[Any]:
    """The items with integers and slices checked, and exactly one Ellipsis."""
    ellipses = sum(item is Ellipsis for item in items)
    if ellipses > 1:
        raise IndexKindError("an index can have only one ellipsis (...)")
    n_axes = sum(item is not None and item is not Ellipsis for item in items)
    check_axis_count(n_axes, shape)

    checked: list[Any] = []
    axis = 0
    for item in items:
        if item is Ellipsis:
            axis += len(shape) - n_axes
        if item is None or item is Ellipsis:
            checked.append(item)
            continue
        if isinstance(item, slice):
            checked.append(_checked_slice(item, axis, shape[axis]))
        else:
            checked.append(item if is_many(item) else checked_index(item, axis, shape[axis]))
        axis += 1
    return checked if ellipses else [*checked, Ellipsis]


def check_axis_count(n_axes: int, shape: Shape) -> None:
    if n_axes > len(shape):
        raise BoundsError(f"{n_axes} indices are too many for an array of shape {shape}")


def _index_integer(item: Any) -> int:
    try:
        return as_integer(item, "an index")
    except DTypeError as error:
        raise IndexKindError(str(error)) from None


def checked_index(item: Any, axis: int, length: int) -> int:
    index = _index_integer(item)
    position: int = lib.pgas_index_position(length, clamp(index))
    if position < 0:
        raise index_out_of_range(index, axis, length)
    return position


def _checked_slice(item: slice, axis: int, length: int) -> slice:
    parts = [None if n is None else _index_integer(n) for n in (item.start, item.stop, item.step)]
    start, stop, step = (None if n is None else clamp(n) for n in parts)
    if step == 0:
        raise ArgumentError("a slice's step cannot be 0")
    fields = (start is not None, stop is not None, start or 0, stop or 0, step or 1)
    count = lib.pgas_slice_count(length, ffi.new("pgas_slice_t *", fields), ffi.new("int64_t *"))
    if count < 0:
        text = ":".join("" if n is None else show(n) for n in parts).removesuffix(":")
        raise BoundsError(f"slice {text} reaches past an end of axis {axis} of length {length}")
    if count == 1 and step is not None and abs(step) > length:
        step = length if step > 0 else -length  # its stride would overflow
    return slice(start, stop, step)


def as_numbers(item: Any, name: str) -> Array:
    """An array of indices or PEs, as aligned int64."""
    array = np.asarray(item) if isinstance(item, np.ndarray) else from_python(item)
    if array.size > 0:
        is_big = array.dtype == object and holds_integers(array)
        if array.dtype.kind not in "iu" and not is_big:
            raise IndexKindError(f"{name} must hold integers, not {array.dtype}")
        if not np.can_cast(array.dtype, np.int64):
            for extreme in (int(array.min()), int(array.max())):
                if not _INT64.min <= extreme <= _INT64.max:
                    raise BoundsError(f"{name} holds {show(extreme)}, which is out of range")
    return np.require(array, np.int64, "A")


class Rows(NamedTuple):
    """An index with arrays in it, as `view[items]` with one item for each leading axis."""

    view: Array
    items: list[Any]  # integers and integer arrays
    axes: list[int]  # the axis that each item has in the caller's array
    position: int  # where NumPy puts the items' own axes, among the view's other ones


def select_rows(whole: Array, index: Any) -> Rows:
    items = _checked_items(whole.shape, _without_masks(whole.shape, items_of(index)))
    picks = [i for i, item in enumerate(items) if not is_span(item)]
    view = _view(whole, [item if is_span(item) else slice(None) for item in items])

    ellipsis = next(i for i, item in enumerate(items) if item is Ellipsis)
    view_axes = [i if i < ellipsis else i + view.ndim - len(items) for i in picks]
    axes = [
        axis - sum(item is None for item in items[:i])
        for i, axis in zip(picks, view_axes, strict=True)
    ]
    are_adjacent = picks[-1] - picks[0] == len(picks) - 1
    view = np.moveaxis(view, view_axes, range(len(picks)))
    return Rows(view, [items[i] for i in picks], axes, view_axes[0] if are_adjacent else 0)


def _without_masks(shape: Shape, items: tuple[Any, ...]) -> tuple[Any, ...]:
    """Replace each boolean array by the coordinates of its true elements."""
    arrays = [from_python(item) if isinstance(item, SEQUENCES) else item for item in items]
    masks = [is_many(item) and item.dtype == bool for item in arrays]
    widths = [
        item.ndim if mask else int(item is not None and item is not Ellipsis)
        for item, mask in zip(arrays, masks, strict=True)
    ]
    plain: list[Any] = []
    axis = 0
    for item, mask, width in zip(arrays, masks, widths, strict=True):
        if mask and item.shape != shape[axis : axis + width]:
            raise BoundsError(f"a mask of shape {item.shape} does not match {shape} at axis {axis}")
        plain += item.nonzero() if mask else [item]
        axis += len(shape) - sum(widths) if item is Ellipsis else width
    return tuple(plain)
