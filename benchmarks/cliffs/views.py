"""Draws views, as text to follow an array's name. It means the same to NumPy and to pgas."""

from . import indices
from .chance import Chance
from .materials import Array, evaluate


def _sliced(chance: Chance, a: Array) -> str:
    items = []
    for n in a.shape[: chance.randint(1, a.ndim)]:
        if chance.one_in(3):
            items.append(str(chance.randrange(-n, n)))
        else:
            ends = ("" if each is None else str(each) for each in indices.bounds(chance, n))
            items.append(":".join(ends).removesuffix(":"))
    if chance.one_in(12):
        items.insert(chance.randint(0, len(items)), "None")
    # NumPy would give a scalar, and no view.
    if len(items) == a.ndim and not any(":" in item for item in items):
        items.append("...")
    return f"[{', '.join(items)}]"


def _transposed(chance: Chance, a: Array) -> str:
    return ".T"


def _reshaped(chance: Chance, a: Array) -> str:
    length = chance.choice([n for n in (1, 2, 3, 4, 5, 8, *a.shape) if a.size % n == 0])
    return f".reshape({chance.choice([-1, (length, -1), (a.size // length, length)])})"


def _reinterpreted(chance: Chance, a: Array) -> str:
    sizes = [a.itemsize]
    if a.ndim and a.flags.c_contiguous:
        sizes += [size for size in (1, 2, 4, 8) if a.itemsize % size == 0]
    size = chance.choice(sizes)
    dtype = "f4" if size == 4 and a.dtype.kind == "c" else f"{chance.choice('iu')}{size}"
    return f".view({dtype!r})"


def _field(chance: Chance, a: Array) -> str:
    return f"[{indices.fields(chance, a.dtype)}]"


def draw(chance: Chance, a: Array) -> str:
    text = ""
    for _ in range(chance.weighted({1: 6, 2: 3, 3: 1})):
        forms = {
            _sliced: 5 * (a.ndim > 0),
            _transposed: 2 if a.ndim > 1 else 0.1,
            _reshaped: 1.5 * a.flags.c_contiguous,
            _reinterpreted: 1.5 * (a.dtype.kind in "iufcMm" and a.itemsize <= 8),
            _field: 8 * bool(a.dtype.names),
        }
        step = chance.weighted(forms)(chance, a)
        text, a = text + step, evaluate(f"a{step}", a=a)
    return text
