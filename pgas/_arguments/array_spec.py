"""The shapes, dtypes and alignments that a symmetric array may have."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._binding import lib
from .._errors import ArgumentError, DTypeError, ShapeError
from .indexing import is_many
from .plain import as_integer, show
from .values import DType, Shape


class ArraySpec(NamedTuple):
    shape: Shape
    dtype: DType
    align: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def as_dtype(description: Any) -> DType:
    try:
        dtype: DType = np.dtype(description)
    except (TypeError, ValueError, SyntaxError, OverflowError):
        raise DTypeError(f"{show(description)} is not a dtype") from None
    if dtype.hasobject:
        raise DTypeError(f"dtype {dtype} holds pointers, which mean nothing on another PE")
    if dtype.itemsize == 0:
        raise DTypeError(f"dtype {dtype} has no size; give one, as in 'S16'")
    if dtype != dtype.newbyteorder("="):
        raise DTypeError(f"dtype {dtype} is not in native byte order; use dtype.newbyteorder('=')")
    return dtype


def as_array_spec(shape: Any, dtype: Any, align: Any) -> ArraySpec:
    given = shape if is_many(shape) else [shape]
    lengths = tuple(as_integer(n, "a shape's length") for n in given)
    element = as_dtype(dtype)
    lengths += element.shape  # as in NumPy, a dtype's own axes join the array's
    if any(n < 0 for n in lengths):
        raise ShapeError(f"shape {show(lengths)} has a negative length")
    try:
        # Sizes that are merely too large are an OutOfMemoryError, later and on every member.
        np.empty(lengths if 0 in lengths else (0,) * len(lengths), element.base)
    except ValueError as error:
        raise ShapeError(f"shape {show(lengths)} is not possible: {error}") from None

    boundary = as_integer(align, "align")
    if not 1 <= boundary <= lib.PGAS_MAX_ALIGN or boundary & (boundary - 1):
        raise ArgumentError(
            f"align must be a power of two, at most {lib.PGAS_MAX_ALIGN}, not {show(align)}"
        )
    return ArraySpec(lengths, element.base, boundary)
