"""Draws a put's value and a get's `out`, as text, for a selection's shape and dtype."""

import math
from typing import NamedTuple

from . import dtypes
from .chance import Chance
from .dtypes import DType
from .indices import MAX_LIST
from .materials import Shape


class Operand(NamedTuple):
    text: str
    is_symmetric: bool = False  # pgas gets a symmetric copy of it


def _data(shape: Shape, dtype: DType) -> str:
    return f"data({shape}, {dtypes.spell(dtype)})"


def _laid_out(chance: Chance, shape: Shape, dtype: DType) -> Operand:
    if chance.one_in(12):
        return Operand(_data(shape, dtype), is_symmetric=True)
    text, ndim = _data(shape, dtype), len(shape)
    orders = {"{}": 8, "fortran({})": 3 * (ndim > 1), "strided({}, 0)": ndim > 1}
    orders |= {"strided({})": 2 * (ndim > 0), "backwards({})": ndim > 0}
    order = chance.weighted(orders)
    if chance.one_in(12):
        text = f"swapped({text})"
    return Operand(f"misaligned({text})" if chance.one_in(14) else order.format(text))


def _scalar(chance: Chance, shape: Shape, dtype: DType) -> Operand:
    kind = dtype.kind
    if dtypes.has_times(dtype) or chance.one_in(3):
        source = dtypes.narrower(chance, dtype) if chance.one_in(3) else dtype
        return Operand(_data((), source) + chance.choice(["[()]", "[()]", ""]))
    if kind == "V":
        return Operand(f"{_data((), dtype)}.item()")
    integers = ["7", "7", "np.int64(7)"]  # a NumPy scalar goes by its value too
    floats = ["2.5", "2.5", "0.1", "np.float64(2.5)", *integers[1:]]
    by_kind = {"b": ["True"], "i": [*integers, "-7", "True"], "u": integers, "f": floats}
    by_kind |= {"c": ["1 + 2j", "1 + 2j", "2.5", "7"], "S": ["b'ab'"], "U": ["'ab'"]}
    return Operand(chance.choice(by_kind[kind]))


def _listed(chance: Chance, shape: Shape, dtype: DType) -> Operand:
    if chance.one_in(6):
        shape = chance.narrowed(shape) or shape
    if dtype.kind in "iufc" and chance.one_in(4):
        dtype = dtypes.narrower(chance, dtype)
    if dtypes.has_times(dtype):  # which tolist() would turn into objects of other types
        return Operand(f"listed({_data(shape, dtype)})")
    forms = {
        "{}.tolist()": 8,
        "list({})": 1,
        "listed({})": 1,
        "tuples({}.tolist())": dtype.kind != "V",
    }
    return Operand(chance.weighted(forms).format(_data(shape, dtype)))


def _buffer(chance: Chance, shape: Shape, dtype: DType) -> Operand:
    text, is_flat = _data(shape, dtype), len(shape) == 1
    forms = {f"memoryview({text})": 2, f"memoryview(strided({text}))": 0.5}
    forms[f"array.array({dtype.char!r}, {text}.tobytes())"] = 2 * is_flat
    forms[f"bytearray(data({shape}, 'uint8'))"] = is_flat and dtype != "i1"
    return Operand(chance.weighted(forms))


def _array(chance: Chance, shape: Shape, dtype: DType) -> Operand:
    source = dtypes.narrower(chance, dtype) if chance.one_in(4) else dtype
    if chance.one_in(20):
        return Operand(f"np.broadcast_to({_data(chance.narrowed(shape), source)}, {shape})")
    return _laid_out(chance, chance.narrowed(shape) if chance.one_in(6) else shape, source)


def value(chance: Chance, shape: Shape, dtype: DType) -> Operand:
    forms = {
        _array: 6 if shape else 1,
        _scalar: 2 if shape else 4,
        _listed: 2 * (bool(shape) and 0 < math.prod(shape) <= MAX_LIST),
        _buffer: 0.8 * (bool(shape) and dtype.char in "bBhHiIlLfd"),
    }
    return chance.weighted(forms)(chance, shape, dtype)


def out(chance: Chance, shape: Shape, dtype: DType) -> Operand:
    return _laid_out(chance, shape, dtypes.wider(chance, dtype) if chance.one_in(3) else dtype)
