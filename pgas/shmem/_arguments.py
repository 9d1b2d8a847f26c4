"""shmem4py's rules for arguments: which arrays, sizes and numbers each kind of call takes."""

import array
import enum
import operator
import os
from collections.abc import Callable
from typing import Any, SupportsIndex, TypeAlias, TypeVar, cast

import numpy as np

from pgas_protocol import settings

from .._arguments.plain import show
from .._arguments.values import Array, DType
from .._binding import Method, door_before
from .._errors import ArgumentError, DTypeError
from ._errors import RangeError, RuleError, SizeError, UnknownError, UnsupportedError, operation

Integer: TypeAlias = SupportsIndex
Word = TypeVar("Word", bound=enum.StrEnum)

# Sets of dtypes, by their characters
REAL = "bhilqBHILQfdgc"
ANY = REAL + "FDG"
SUMMED = REAL + "FD"
UNSIGNED = "BHILQ"
BITWISE = "ILQ"
COUNTED = "ilq" + BITWISE
SWAPPED = COUNTED + "fd"


def fast_door(dtypes: str = "") -> Callable[[Method], Method]:
    """An `operation` behind its door in shmem_door.c, which may let these dtypes in."""

    def decorate(function: Method) -> Method:
        python_path = cast(Method, operation(function))
        if os.environ.get(settings.TRACE):  # the door would pass by the methods that record
            return python_path
        return door_before(python_path, f"shmem.{function.__name__}", dtypes)

    return decorate


def as_integer(value: Any, name: str) -> int:
    try:
        return int(operator.index(value))
    except TypeError:
        raise DTypeError(f"{name} must be an integer, not {show(value)}") from None


def as_count(value: Integer, name: str) -> int:
    count = as_integer(value, name)
    if count < 0:
        raise RangeError(f"{name} cannot be negative, and is {show(count)}")
    return count


def as_word(word: object, words: type[Word]) -> Word:
    if not isinstance(word, str):
        raise RuleError(f"op must be a member of {words.__name__} or its name, not {show(word)}")
    try:
        return words(word.lower())
    except ValueError:
        raise UnsupportedError(f"op must be one of {', '.join(words)}, not {show(word)}") from None


def as_operand(value: Any, dtype: DType, name: str = "value") -> Any:
    """A Python number that the dtype holds. The `array` module has just shmem4py's rules."""
    is_wrapped = isinstance(value, np.ndarray | np.generic) and value.size == 1
    number = value.item() if is_wrapped else value
    try:
        return array.array(dtype.char, [number])[0]
    except TypeError:
        kind = "a real number" if dtype.kind == "f" else "an integer"
        raise DTypeError(f"{name} must be {kind} for {dtype}, not {show(value)}") from None
    except OverflowError:
        raise RangeError(f"{name}={show(number)} does not fit {dtype}") from None


# Arrays


def as_flat(data: object, name: str, dtypes: str = ANY, *, is_written: bool = False) -> Array:
    """The array's elements in the order of memory, as a 1-D view."""
    if not isinstance(data, np.ndarray):
        hint = "; a[i:i+1] is an array" if isinstance(data, np.generic) else ""
        raise DTypeError(f"{name} must be a NumPy array, not {show(data)}{hint}")
    flags, dtype = data.flags, data.dtype
    if not flags.forc:
        raise ArgumentError(f"{name} must be contiguous, and has strides {data.strides}")
    if is_written and not flags.writeable:
        raise ArgumentError(f"{name} must be writable, and is read-only")
    if dtype.char not in ANY or not dtype.isnative:
        raise UnknownError(f"{name} has dtype {dtype}, which OpenSHMEM lacks")
    if dtype.char not in dtypes:
        raise UnsupportedError(
            f"{name} has dtype {dtype}, and this takes only those of the codes {' '.join(dtypes)}"
        )
    return np.asarray(data).ravel("K")


def as_element(data: object, name: str, dtypes: str, *, is_written: bool = False) -> Array:
    flat = as_flat(data, name, dtypes, is_written=is_written)
    if flat.size != 1:
        raise RuleError(f"{name} must have one element, not {flat.size}; slice it, as in a[i:i+1]")
    return flat


def check_alike(**arrays: Array) -> None:
    if len({data.dtype.char for data in arrays.values()}) > 1:
        has = (f"{name} has {data.dtype} ({data.dtype.char})" for name, data in arrays.items())
        raise RuleError(f"the dtypes must be the same, but {' and '.join(has)}")


def as_pair(target: object, source: object, dtypes: str = ANY) -> tuple[Array, Array]:
    """Flat views of both. C's characters become small integers, which pgas can compute with."""
    into = as_flat(target, "target", dtypes, is_written=True)
    out_of = as_flat(source, "source", dtypes)
    check_alike(target=into, source=out_of)
    return (into.view(np.int8), out_of.view(np.int8)) if into.dtype.char == "c" else (into, out_of)


def as_stride(stride: Integer, name: str) -> int:
    step = as_integer(stride, name)
    if step < 1:
        raise ArgumentError(f"{name} must be at least 1, not {show(step)}")
    return step


def first(flat: Array, count: int, name: str) -> Array:
    if count > flat.size:
        raise SizeError(f"it takes {show(count)} elements of {name}, which has only {flat.size}")
    return flat[:count]


def cut_to(size: Integer | None, target: Array, source: Array) -> tuple[Array, Array]:
    """With no size, the smaller one's."""
    count = min(target.size, source.size) if size is None else as_count(size, "size")
    return first(target, count, "target"), first(source, count, "source")
