"""What a drawn call's text may name. The same arguments always give the same result."""

import array
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

_NUMBERS = np.arange(1, 100)  # which fit every dtype


def _fill(palette: Array, shift: int = 0) -> None:
    if palette.dtype.names:
        for i, name in enumerate(palette.dtype.names):
            _fill(palette[name], shift + 7 * i)
    else:
        numbers = np.resize(np.roll(_NUMBERS, shift), palette.shape)
        palette[...] = numbers % 2 if palette.dtype == bool else numbers


def data(shape: Shape, dtype: DTypeLike, seed: int = 0) -> Array:
    palette = np.zeros(len(_NUMBERS), dtype)
    _fill(palette)
    chosen = np.random.default_rng(seed).integers(len(palette), size=math.prod(shape))
    return palette.take(chosen).reshape(shape)


def picks(low: int, high: int, shape: Shape, dtype: DTypeLike, seed: int) -> Array:
    """Integers in the range, which repeat only if there are too few."""
    shuffled = np.random.default_rng(seed).permutation(high - low) + low
    return np.resize(shuffled[: math.prod(shape)], shape).astype(dtype)


def mask(shape: Shape, density: float) -> Array:
    """True for that share of the elements, and at least for one."""
    size = math.prod(shape)
    return np.asarray(picks(0, size, shape, int, 0) < max(1, density * size))


def fortran(x: Array) -> Array:
    return x.copy("F")


def strided(x: Array, axis: int = -1) -> Array:
    return x.repeat(2, axis)[(slice(None),) * (axis % x.ndim) + (slice(None, None, 2),)]


def backwards(x: Array) -> Array:
    return np.flip(np.flip(x).copy())


def swapped(x: Array) -> Array:
    return x.astype(x.dtype.newbyteorder())


def misaligned(x: Array) -> Array:
    moved: Array = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), offset=1)
    moved[...] = x
    return moved


def tuples(x: Any) -> Any:
    return tuple(map(tuples, x)) if isinstance(x, list) else x


def listed(x: Any) -> Any:
    """As `tolist`, but of NumPy's scalars."""
    if x.ndim:
        return [listed(each) for each in x]
    return tuple(x) if x.dtype.names else x


NAMES: dict[str, Any] = {"np": np, "array": array} | {
    each.__name__: each
    for each in (
        data,
        picks,
        mask,
        fortran,
        strided,
        backwards,
        swapped,
        misaligned,
        tuples,
        listed,
    )
}


def evaluate(text: str, **names: object) -> Any:
    return eval(text, NAMES | names)
