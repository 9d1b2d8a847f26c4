"""Makes a drawn call's arrays, checks that its two statements agree, and times them."""

from typing import Any, NamedTuple

import numpy as np

import pgas

from . import timing
from .calls import Call
from .materials import Array, data, evaluate


class Times(NamedTuple):
    pgas: float  # nanoseconds
    numpy: float
    plain_put: float

    @property
    def ratio(self) -> float:
        return self.pgas / (self.numpy + self.plain_put)


class WrongDataError(Exception):
    pass


def _private(call: Call, parts: Array, view: str) -> Array:
    """What NumPy indexes in place of the symmetric array."""
    if not call.has_many_pes:
        part: Array = evaluate(f"a{view}", a=parts[1, ...])
        return part
    first = evaluate(f"a{view}", a=parts[0, ...])
    shape, strides = (2, *first.shape), (parts.nbytes // 2, *first.strides)
    return np.ndarray(shape, first.dtype, parts, first.ctypes.data - parts.ctypes.data, strides)


def _forget_contested(call: Call, parts: Array, names: dict[str, Any]) -> None:
    """Clears the elements that a put names more than once, since any of the values may win."""
    a = _private(call, parts, call.early_view + call.late_view)
    index = evaluate(f"np.s_[{call.subscript}]", **names)
    if not isinstance(index, str) and not (isinstance(index, list) and isinstance(index[0], str)):
        named = np.arange(a.size).reshape(a.shape)[index]
        counts = np.bincount(named.ravel(), minlength=a.size).reshape(a.shape)
        a[counts > 1] = np.zeros((), a.dtype)


def _are_equal(got: Any, wanted: Any) -> bool:
    if np.shape(got) != np.shape(wanted):
        return False
    # A put through an integer view can make a NaN.
    return bool(np.all((got == wanted) | ((got != got) & (wanted != wanted))))


def _put_in_numpy(call: Call, parts: Array, names: dict[str, Any]) -> Array:
    """The parts as they should be afterwards."""
    wanted = parts.copy()
    exec(call.theirs, names)
    view = call.early_view + call.late_view
    target, written = _private(call, wanted, view), _private(call, parts, view)
    if not target.dtype.names:
        return parts
    # With an advanced index, NumPy also overwrites the fields that a view leaves out.
    for name in target.dtype.names:
        target[name] = written[name]
    return wanted


async def _check(
    call: Call,
    whole: pgas.SymmetricArray,
    parts: Array,
    ours: dict[str, Any],
    theirs: dict[str, Any],
) -> None:
    result = await evaluate(call.ours.removeprefix("await "), **ours)
    if "v" in call.operands:
        got, wanted = np.empty_like(parts), _put_in_numpy(call, parts, theirs)
        for pe in range(2):
            await whole.get(pe, out=got[pe, ...])
        if not _are_equal(got, wanted):
            for each in (got, wanted):
                _forget_contested(call, each, theirs)
    elif "out" in call.operands:
        exec(call.theirs, theirs)
        got, wanted = getattr(ours["out"], "local", ours["out"]), theirs["out"]
    else:
        got, wanted = result, evaluate(call.theirs, **theirs)
    if not _are_equal(got, wanted):
        raise WrongDataError("the data differ from NumPy's")


async def run(
    world: pgas.World, call: Call, ctx: pgas.Context, plain_put: timing.Loop
) -> Times | Exception | None:
    """Collective. PE 0 makes the call and gives its times, or what went wrong."""
    parts = data((2, *call.shape), evaluate(call.dtype), seed=1)
    whole = await world.array(parts[world.my_pe, ...])
    allocated = [whole]
    ours: dict[str, Any] = {"ctx": ctx}
    theirs: dict[str, Any] = {"a": _private(call, parts, call.early_view)}
    for name, (text, is_symmetric) in call.operands.items():
        if is_symmetric:
            allocated.append(await world.array(evaluate(text)))
        if world.my_pe == 0:
            ours[name] = allocated[-1] if is_symmetric else evaluate(text)
            theirs[name] = evaluate(text)
    await world.barrier()

    outcome: Times | Exception | None = None
    if world.my_pe == 0:
        try:
            ours["a"] = evaluate(f"a{call.early_view}", a=whole)
            await _check(call, whole, parts, ours, theirs)
        except (pgas.PgasError, WrongDataError) as error:
            outcome = error
        else:
            loops = timing.compile_loop(call.ours, ours), timing.compile_loop(call.theirs, theirs)
            outcome = Times(*await timing.by_turns([*loops, plain_put]))
    await world.barrier()
    for array in allocated:
        await array.free()
    return outcome
