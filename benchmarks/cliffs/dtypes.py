"""Draws dtypes, and safe casts between them."""

from typing import Any

import numpy as np

from .chance import Chance

DType = np.dtype[Any]

_PAIR = [("key", "i4"), ("weight", "f8")]
_RECORDS: list[Any] = [
    [("x", "f8"), ("y", "f8"), ("z", "f8")],
    [("x", "f4"), ("y", "f4"), ("z", "f4")],
    _PAIR,
    np.dtype(_PAIR, align=True),
    np.dtype([("flag", "?"), ("count", "u2"), ("total", "i8"), ("tag", "u1")], align=True),
    {"names": ["low", "high"], "formats": ["i2", "f4"], "offsets": [2, 8], "itemsize": 16},
    [("id", "i8"), ("position", "f4", (3,))],
    np.dtype([("kind", "u1"), ("matrix", "f8", (2, 2))], align=True),
    [("name", "S6"), ("unit", "U2"), ("z", "c8")],
    [("when", "M8[s]"), ("price", "f8")],
    [("id", "u4"), ("at", [("x", "f4"), ("y", "f4")])],
]
_FAMILIES = {
    tuple(map(np.dtype, family)): weight
    for family, weight in [
        (["f8", "i8", "f4", "i4"], 8),
        (["i1", "i2", "u1", "u2", "u4", "u8"], 4),
        (["?", "f2", "c8", "c16", "g", "G"], 4),
        (["M8[s]", "M8[ns]", "M8[D]", "m8[ms]", "m8[us]"], 1),
        (["S3", "S8", "S21", "U2", "U5", "U16"], 1.5),
        (_RECORDS, 3.5),
    ]
}
_ALL = [dtype for family in _FAMILIES for dtype in family]


def spell(dtype: DType) -> str:
    return f"np.{dtype!r}" if dtype.names else repr(str(dtype).lstrip("<|"))


def draw(chance: Chance) -> DType:
    dtype: DType = chance.choice(chance.weighted(_FAMILIES))
    return dtype


def has_times(dtype: DType) -> bool:
    return any(has_times(dtype[name]) for name in dtype.names or ()) or dtype.kind in "Mm"


def _is_cast(source: DType, target: DType) -> bool:
    # Numbers pass as safe for long strings and for durations, and would crowd out the other casts.
    is_alike = any({source.kind, target.kind} <= set(kinds) for kinds in ("biufc", "SU", *"MmV"))
    return is_alike and source != target and np.can_cast(source, target, "safe")


def narrower(chance: Chance, dtype: DType) -> DType:
    """Itself, if there is none."""
    return chance.choice([each for each in _ALL if _is_cast(each, dtype)] or [dtype])


def wider(chance: Chance, dtype: DType) -> DType:
    """Itself, if there is none."""
    return chance.choice([each for each in _ALL if _is_cast(dtype, each)] or [dtype])
