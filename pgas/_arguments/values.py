"""The rules for what may be written into an array of some dtype, and for where results may go."""

import numbers
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._binding import fast
from .._errors import ArgumentError, DTypeError, PgasError, ShapeError
from .plain import show

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

NUMERIC = "biufc"
SEQUENCES = (list, tuple, range)
_KINDS_THAT_HOLD = {"b": NUMERIC, "i": NUMERIC, "u": NUMERIC, "f": "fc", "c": "c"}


def unwrap(value: Any) -> Any:
    """A symmetric array stands for its local part."""
    return value.local if isinstance(value, fast.ArrayBase) else value


def is_number(value: object) -> bool:
    if isinstance(value, np.generic):
        return value.dtype.kind in NUMERIC
    return isinstance(value, int | float | complex)


def as_result(array: Array) -> Any:
    return array.item() if array.ndim == 0 and array.dtype.kind in NUMERIC else array


def convert(value: Any, dtype: DType) -> Array:
    """The value in that dtype. Arrays are judged by their dtype, numbers and lists by value."""
    value = unwrap(value)
    if is_number(value) or isinstance(value, SEQUENCES):
        if dtype.names is not None:
            return _convert_records(value, dtype)
        return convert_by_value(from_python(value), dtype)
    if isinstance(value, bytes) and dtype.kind in "SV" and dtype.names is None:
        return _convert_by_dtype(np.asarray(value if dtype.kind == "S" else np.void(value)), dtype)
    return _convert_by_dtype(as_array(value), dtype)


def as_array(value: Any) -> Array:
    """An array, buffer or text as an ndarray, without a copy."""
    try:
        if isinstance(value, str) or hasattr(value, "__array__"):
            return np.asarray(value)
        return np.asarray(memoryview(value))
    except (TypeError, ValueError):
        raise DTypeError(f"{show(value)} is no number, list, array or buffer") from None


def from_python(value: Any) -> Array:
    """A number or nested list as an array. Integers that share no 64-bit dtype stay objects."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise ShapeError(f"the rows of {show(value)} differ in length") from None
    except TypeError as error:
        raise DTypeError(f"{show(value)} cannot be made an array: {error}") from None
    # NumPy would make floats of [-1, 2**63], and lose their low bits.
    if array.dtype.kind == "f" and array.ndim > 0 and array.size > 0:
        objects = np.array(value, dtype=object)
        if holds_integers(objects):
            return np.array([int(item) for item in objects.flat], object).reshape(array.shape)
    return array


def holds_integers(objects: Array) -> bool:
    return all(
        item.dtype.kind in "biu"
        if isinstance(item, np.generic | np.ndarray)
        else isinstance(item, int)
        for item in objects.flat
    )


def narrow_integers(array: Array) -> Array:
    """Integers that `from_python` left as objects, as int64 if any is negative, else uint64."""
    if array.dtype != object or not holds_integers(array):
        return array
    return convert_by_value(array, np.dtype(np.int64 if array.min() < 0 else np.uint64))


def _convert_by_dtype(array: Array, dtype: DType) -> Array:
    if array.dtype != dtype and not np.can_cast(array.dtype, dtype, "safe"):
        advice = "; convert it with .astype() if that is meant" if dtype.kind in NUMERIC else ""
        raise DTypeError(f"a value of dtype {array.dtype} does not safely fit {dtype}{advice}")
    return array.astype(dtype, copy=False)


def convert_by_value(array: Array, dtype: DType) -> Array:
    """Integers must be in range; floats round, but not to an integer or to infinity."""
    if array.size == 0:
        return np.empty(array.shape, dtype)
    kind = array.dtype.kind
    if kind == "O" and holds_integers(array):
        kind = "i"
    elif kind == "O" and all(isinstance(item, numbers.Real) for item in array.flat):
        kind = "f"
    if array.dtype == dtype or kind not in NUMERIC or dtype.kind not in NUMERIC:
        return _convert_by_dtype(array, dtype)

    if dtype.kind not in _KINDS_THAT_HOLD[kind]:
        what = "a float" if kind == "f" else "a complex number"
        raise DTypeError(f"{_show(array)} does not fit {dtype}: {what} never does")
    if dtype.kind in "biu":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        for extreme in (int(array.min()), int(array.max())):
            if not low <= extreme <= high:
                raise DTypeError(f"{show(extreme)} does not fit {dtype}, which is {low} to {high}")
    try:
        with np.errstate(all="ignore", over="raise"):
            return array.astype(dtype)
    except (FloatingPointError, OverflowError):
        raise DTypeError(f"{_show(array)} is too large for {dtype}") from None


def _show(array: Array) -> str:
    return show(array.item()) if array.ndim == 0 else f"a value of shape {array.shape}"


def _convert_records(value: Any, dtype: DType) -> Array:
    """Tuples, or lists of them, field by field."""
    names = dtype.names or ()
    try:
        loose = np.array(value, dtype=[(name, object) for name in names])
        records = np.zeros(loose.shape, dtype)
        for name in names if loose.size else ():
            field = convert(loose[name].tolist(), dtype[name].base)
            # Each record's value broadcasts to the field's own axes.
            missing_axes = range(loose.ndim, loose.ndim + records[name].ndim - field.ndim)
            records[name] = np.expand_dims(field, tuple(missing_axes))
    except PgasError:
        raise
    except (TypeError, ValueError) as error:
        raise DTypeError(f"{show(value)} does not fit {dtype}: {error}") from None
    return records


def broadcast(value: Array, shape: Shape) -> Array:
    """As in NumPy's assignment, a value may have extra leading axes of length 1."""
    if value.shape == shape:
        return value
    extra = max(0, value.ndim - len(shape))
    try:
        return np.broadcast_to(value.reshape(value.shape[extra:]), shape)
    except ValueError:
        raise ShapeError(f"a value of shape {value.shape} does not broadcast to {shape}") from None


def as_out(out: Any) -> Array:
    out = unwrap(out)
    try:
        array = np.asarray(out if isinstance(out, np.ndarray) else memoryview(out))
    except (TypeError, ValueError):
        raise DTypeError(f"out must be a writable array or buffer, not {show(out)}") from None
    if not array.flags.writeable:
        raise ArgumentError("out must be a writable array, and this one is read-only")
    return array


def check_out(out: Array, shape: Shape, dtype: DType) -> None:
    if out.shape != shape:
        raise ShapeError(f"out has shape {out.shape}, and the result has shape {shape}")
    if out.dtype.hasobject or not (out.dtype is dtype or np.can_cast(dtype, out.dtype, "safe")):
        raise DTypeError(f"out has dtype {out.dtype}, which does not safely hold {dtype}")
