"""The shapes, dtypes and alignments that a symmetric array may have."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._binding import engine, lib
from .._errors import ArgumentError, ShapeError
from .values import SEQUENCES, DType, Shape
from .wording import show


class ArraySpec(NamedTuple):
    shape: Shape
    dtype: DType
    align: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def as_array_spec(shape: Any, dtype: Any, align: Any) -> ArraySpec:
    is_many = isinstance(shape, SEQUENCES) or (isinstance(shape, np.ndarray) and shape.ndim > 0)
    given = shape if is_many else [shape]
    lengths = tuple(engine.as_integer(n, "a shape's length") for n in given)
    element = engine.as_dtype(dtype)
    lengths += element.shape  # as in NumPy, a dtype's own axes join the array's
    if any(n < 0 for n in lengths):
        raise ShapeError(f"shape {show(lengths)} has a negative length")
    try:
        # Sizes that are merely too large are an OutOfMemoryError, later and on every member.
        np.empty(lengths if 0 in lengths else (0,) * len(lengths), element.base)
    except ValueError as error:
        raise ShapeError(f"shape {show(lengths)} is not possible: {error}") from None

    boundary = engine.as_integer(align, "align")
    if not 1 <= boundary <= lib.PGAS_MAX_ALIGN or boundary & (boundary - 1):
        raise ArgumentError(
            f"align must be a power of two, at most {lib.PGAS_MAX_ALIGN}, not {show(align)}"
        )
    return ArraySpec(lengths, element.base, boundary)
