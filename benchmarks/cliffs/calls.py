"""Draws a whole put or get, and the NumPy statement that does the same."""

from typing import NamedTuple

import numpy as np

from . import dtypes, indices, operands, views
from .chance import Chance
from .materials import Shape, evaluate
from .operands import Operand

MAX_BYTES = 4 << 20
_BYTES = {(1, 512): 55, (512, 16 << 10): 28, (16 << 10, 256 << 10): 12, (256 << 10, MAX_BYTES): 5}
_DIMENSIONS = {0: 3, 1: 32, 2: 32, 3: 17, 4: 8, 5: 5, 6: 2, 8: 1}


class Call(NamedTuple):
    """In `theirs`, `a` is private. With an array of PEs, it is the stack of the parts."""

    shape: Shape
    dtype: str
    early_view: str  # made beforehand
    late_view: str  # made in the statement
    subscript: str  # as NumPy takes it
    operands: dict[str, Operand]
    ours: str
    theirs: str

    @property
    def has_many_pes(self) -> bool:
        return "pes" in self.operands

    def spell(self) -> str:
        made = [f"a = symmetric(data({self.shape}, {self.dtype})){self.early_view}"]
        for name, (text, is_symmetric) in self.operands.items():
            made.append(f"{name} = symmetric({text})" if is_symmetric else f"{name} = {text}")
        return f"{self.ours} | {self.theirs} | {'; '.join(made)}"


def _selection(chance: Chance, shape: Shape, dtype: dtypes.DType) -> dict[str, Operand]:
    """The index `i`, if there is one."""
    forms = {None: 2.0, indices.element: 2, indices.basic: 5 if shape else 1}
    if shape:
        forms |= {indices.rows: 2, indices.arrays: 4, indices.masked: 2.5, indices.outer: 1}
    if dtype.names and chance.one_in(4):
        return {"i": Operand(indices.fields(chance, dtype))}
    if (form := chance.weighted(forms)) is None:
        return {}
    text = form(chance, shape)
    index = evaluate(text)
    can_be_symmetric = isinstance(index, np.ndarray) and index.dtype.isnative
    return {"i": Operand(text, can_be_symmetric and chance.one_in(10))}


def _attempt(chance: Chance) -> Call | None:
    dtype = dtypes.draw(chance)
    size = max(1, chance.magnitude(*chance.weighted(_BYTES)) // dtype.itemsize)
    # Or most arrays of the wider dtypes would have a single element.
    size = max(size, chance.magnitude(1, 32))
    shape = chance.shape(size, chance.weighted(_DIMENSIONS))
    whole = np.zeros(shape, dtype)
    view = views.draw(chance, whole) if chance.one_in(3) else ""
    a = evaluate(f"a{view}", a=whole)

    if chance.one_in(10):
        pes, items = indices.with_pes(chance, a.shape)
        given = {"pes": Operand(pes)} | {f"i{n}": Operand(item) for n, item in enumerate(items)}
        early, late, pe, index = view, "", "pes", ", ".join(given)
        names = ", ".join([*given][1:])
        keywords = [f"index=({names})" if len(items) > 1 else "index=i0"] if items else []
        a = np.broadcast_to(a, (2, *a.shape))
    else:
        given = _selection(chance, a.shape, a.dtype)
        early, late = (view, "") if chance.one_in(2) else ("", view)
        pe, index, keywords = "1", "i" if given else "...", ["index=i"] * bool(given)

    made = {name: evaluate(each.text) for name, each in given.items()}
    selected = evaluate(f"a[{index}]", a=a, **made)
    if selected.nbytes > MAX_BYTES:
        return None
    # A string that is taken from an array has only the length of its text.
    picked = selected.shape, selected.dtype if isinstance(selected, np.ndarray) else a.dtype

    target = f"a{late}[{index}]"
    if chance.one_in(2):
        given["v"] = operands.value(chance, *picked)
        method, arguments, theirs = "put", ["v", pe, *keywords], f"{target} = v"
    elif chance.one_in(2):
        given["out"] = operands.out(chance, *picked)
        method, arguments, theirs = "get", [pe, *keywords, "out=out"], f"out[...] = {target}"
    else:
        is_view = isinstance(selected, np.ndarray) and np.may_share_memory(selected, whole)
        method, arguments, theirs = "get", [pe, *keywords], target + ".copy()" * is_view
    if chance.one_in(6):
        arguments.append("ctx=ctx")
    ours = f"await a{late}.{method}({', '.join(arguments)})"
    return Call(shape, dtypes.spell(dtype), early, late, index, given, ours, theirs)


def draw(seed: int, number: int) -> Call:
    """It does not depend on the calls before it, so it can be run alone."""
    chance = Chance(f"{seed} {number}")
    while (call := _attempt(chance)) is None:
        pass
    return call
