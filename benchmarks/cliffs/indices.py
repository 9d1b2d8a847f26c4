"""Draws indices, as text. Each is within bounds for the shape that it is drawn for."""

import math

import numpy as np

from .chance import Chance
from .dtypes import DType
from .materials import Shape

MAX_LIST = 20_000  # items, since each takes tens of nanoseconds
_INTEGERS = {"i8": 10, "i4": 3, "i2": 1, "i1": 1, "u1": 1, "u2": 1, "u4": 1, "u8": 1, ">i4": 0.5}
_WHOLE = "slice(None)"


def _integer_dtype(chance: Chance, low: int, high: int) -> str:
    fits = [each for each in _INTEGERS if np.iinfo(each).min <= low and high <= np.iinfo(each).max]
    return chance.weighted({each: _INTEGERS[each] for each in fits})


def integer(chance: Chance, n: int) -> str:
    i = chance.randrange(n) - n * chance.one_in(4)
    if chance.one_in(5):
        return f"np.{np.dtype(_integer_dtype(chance, i, i)).name}({i})"
    return f"np.array({i})" if chance.one_in(40) else str(i)


def bounds(chance: Chance, n: int) -> tuple[int | None, int | None, int | None]:
    """Of a slice that is not empty."""
    step = chance.weighted({None: 10, 2: 3, 3: 1, 7: 0.5, -1: 2, -2: 1})
    if chance.one_in(3):
        return None, None, step
    low, high = sorted(chance.randrange(n) for _ in range(2))
    start, stop = (high, low - 1) if step and step < 0 else (low, high + 1)
    shift = n * chance.one_in(5)
    return start - shift, stop - shift if 0 <= stop < n else None, step


def _slice(chance: Chance, n: int) -> str:
    if chance.one_in(100):
        return f"slice({n}, {n})"
    return _WHOLE if chance.one_in(3) else f"slice{bounds(chance, n)}"


def _range(chance: Chance, n: int, length: int) -> str:
    step = chance.randint(1, min(3, n // length))
    chosen = range(0, step * length, step)
    return repr(chosen[::-1] if chance.one_in(4) else chosen)


def _integers(chance: Chance, low: int, high: int, shape: Shape) -> str:
    """An array or a list."""
    seed = chance.randrange(100)
    text = f"picks({low}, {high}, {shape}, {_integer_dtype(chance, low, high)!r}, {seed})"
    if not shape:
        return text
    if chance.one_in(6):
        text = f"np.sort({text})"
    if math.prod(shape) <= MAX_LIST and chance.one_in(4):
        return f"{text}.tolist()"
    layouts = {"{}": 12, "strided({})": 1, "backwards({})": 1, "fortran({})": len(shape) - 1}
    return chance.weighted(layouts).format(text)


def _along(chance: Chance, n: int, shape: Shape) -> str:
    if len(shape) == 1 and shape[0] <= min(n, MAX_LIST) and chance.one_in(10):
        return _range(chance, n, shape[0])
    return _integers(chance, -n * chance.one_in(5), n, shape)


def _points(chance: Chance, among: int) -> Shape:
    """The shape that a call's index arrays broadcast to."""
    most = max(among, 8) * (2 if chance.one_in(6) else 1)
    return chance.shape(chance.magnitude(1, most), chance.weighted({1: 7, 2: 2, 3: 1}))


def _mask(chance: Chance, shape: Shape) -> str:
    text = f"mask({shape}, {chance.choice([0.01, 0.1, 0.5, 0.5, 0.9, 1])})"
    forms = {"{}": 10, "strided({})": 1, "fortran({})": len(shape) > 1}
    forms |= {"np.sort({})": 1, "~{}": 1, "{}.tolist()": math.prod(shape) <= MAX_LIST}
    return chance.weighted(forms).format(text)


def _tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _join(chance: Chance, items: list[str]) -> str:
    """The items, in one of the ways to write them."""
    if _WHOLE in items and chance.one_in(3):
        start = stop = items.index(_WHOLE)
        while items[stop : stop + 1] == [_WHOLE]:
            stop += 1
        items[start:stop] = ["..."]
    elif chance.one_in(20):
        items.append("...")
    elif not chance.one_in(4):
        while items[-1:] == [_WHOLE]:
            items.pop()
    while chance.one_in(10):
        items.insert(chance.randint(0, len(items)), "None")
    return items[0] if len(items) == 1 and not chance.one_in(6) else _tuple(items)


def _basic_items(chance: Chance, shape: Shape) -> list[str]:
    return [integer(chance, n) if chance.one_in(4) else _slice(chance, n) for n in shape]


def element(chance: Chance, shape: Shape) -> str:
    return _join(chance, [integer(chance, n) for n in shape])


def basic(chance: Chance, shape: Shape) -> str:
    return _join(chance, _basic_items(chance, shape))


def rows(chance: Chance, shape: Shape) -> str:
    """Leading axes only, which the other forms seldom leave whole."""
    depth = chance.randint(1, len(shape))
    items = [integer(chance, n) for n in shape[: depth - 1]]
    return _join(chance, items + _basic_items(chance, shape[depth - 1 : depth]))


def _around(chance: Chance, shape: Shape) -> list[str]:
    return [_WHOLE] * len(shape) if chance.one_in(2) else _basic_items(chance, shape)


def arrays(chance: Chance, shape: Shape) -> str:
    items = _around(chance, shape)
    axes = chance.sample(range(len(shape)), chance.magnitude(1, len(shape)))
    points = _points(chance, math.prod(shape[axis] for axis in axes))
    for axis in axes:
        is_narrow = axis != axes[0] and chance.one_in(4)
        items[axis] = _along(chance, shape[axis], chance.narrowed(points) if is_narrow else points)
    return _join(chance, items)


def outer(chance: Chance, shape: Shape) -> str:
    items = [
        f"mask(({n},), 0.5)" if chance.one_in(6) else _along(chance, n, (chance.randint(1, n),))
        for n in shape[: chance.randint(min(2, len(shape)), len(shape))]
    ]
    return f"np.ix_({', '.join(items)})"


def masked(chance: Chance, shape: Shape) -> str:
    if chance.one_in(3):
        return _mask(chance, shape)
    items = _around(chance, shape)
    start = chance.randrange(len(shape))
    stop = start + chance.magnitude(1, len(shape) - start)
    items[start:stop] = [_mask(chance, shape[start:stop])]
    if start and chance.one_in(4):  # beside an array, which broadcasts to any count of trues
        items[0] = _along(chance, shape[0], (chance.magnitude(1, shape[0]), 1))
    return _join(chance, items)


def fields(chance: Chance, dtype: DType) -> str:
    names = dtype.names or ()
    if chance.one_in(3):
        return repr(chance.sample(names, chance.randint(1, len(names))))
    return repr(chance.choice(names))


def with_pes(chance: Chance, shape: Shape) -> tuple[str, list[str]]:
    """An array of PEs, and the items of an index that goes with it."""
    if chance.one_in(4):
        shape = shape[: chance.randint(0, len(shape))]
    points = _points(chance, math.prod(shape)) if shape else (2,)
    pes = _integers(chance, int(chance.one_in(3)), 2, points)
    return pes, [
        integer(chance, n)
        if chance.one_in(5)
        else _along(chance, n, chance.narrowed(points) if chance.one_in(6) else points)
        for n in shape
    ]
