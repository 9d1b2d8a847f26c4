"""Names for the kinds of value that calls take."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._binding import engine

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

NUMERIC = "biufc"
SEQUENCES = (list, tuple, range)


def unwrap(value: Any) -> Any:
    """A symmetric array stands for its local part."""
    return value.local if isinstance(value, engine.ArrayBase) else value
