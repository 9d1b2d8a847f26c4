"""Checks for plain arguments, and their wording in messages."""

import operator
import os
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from .._binding import Request
from .._errors import ArgumentError, DTypeError, StateError

T = TypeVar("T")
Default = TypeVar("Default")

_INT64_MAX = 2**63 - 1
_LONGEST_INTEGER_SHOWN = 128  # bits


def show(value: object) -> str:
    """A short repr, which works for any value."""
    if isinstance(value, Request):
        return "a Request (is an `await` missing?)"
    if isinstance(value, int) and value.bit_length() > _LONGEST_INTEGER_SHOWN:
        return f"an integer of {value.bit_length()} bits"
    try:
        return reprlib.repr(value)
    except ValueError:  # an integer inside it has too many digits to print
        return f"a {type(value).__name__}"


def show_size(nbytes: int) -> str:
    if nbytes >= 1 << 70:
        return f"about 2**{nbytes.bit_length() - 1} bytes"
    power = max(0, (abs(nbytes).bit_length() - 1) // 10)
    unit = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")[power]
    return f"{nbytes / 1024**power:.4g} {unit}"


def as_integer(value: Any, name: str) -> int:
    """Python's and NumPy's integers. A bool in their place is nearly always a slip."""
    if not isinstance(value, bool | np.bool_):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise DTypeError(f"{name} must be an integer, not {show(value)}")


def clamp(integer: int) -> int:
    """Fit an index into the core's 64 bits. One that was out of range stays so."""
    return max(-_INT64_MAX, min(integer, _INT64_MAX))


def setting(variable: str, parse: Callable[[str], T], default: Default) -> T | Default:
    try:
        return parse(os.environ[variable]) if os.environ.get(variable) else default
    except ValueError as error:
        raise StateError(f"{variable} {error}") from None


def choose(word: object, name: str, choices: Mapping[str, T]) -> T:
    if isinstance(word, str) and word in choices:
        return choices[word]
    raise ArgumentError(f"{name} must be one of {', '.join(map(repr, choices))}, not {show(word)}")
