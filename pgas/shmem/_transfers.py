"""Puts and gets.

What goes from one PE to another takes effect in the order of the calls. So a put need not wait
until it has arrived, but only until its source is free again.
"""

from typing import Any

import numpy as np

from .._arguments.values import Array
from .._binding import UNDER_CHAOS, Request
from ._arguments import ANY, REAL, Integer, as_pair, as_stride, cut_to, fast_door
from ._blocks import find_bytes, locate
from ._errors import operation
from ._handles import Ctx, world_pe

_LARGEST_COPIED = 32 << 10  # bytes; a copy of so many takes less time than a round trip


def keep_in_order(request: Request[Any]) -> None:
    """For a blocking call. Programs rely on their order, which only chaos would break."""
    if UNDER_CHAOS:
        request.wait()


def start_put(
    target: Array,
    source: Array,
    pe: Integer,
    size: Integer | None,
    ctx: Ctx | None,
    *,
    frees_source: bool,
    **signal: Any,
) -> None:
    """`signal` has the keywords of `SymmetricArray.put_signal`, if there is one."""
    into, out_of = cut_to(size, *as_pair(target, source))
    (array, index), data = find_bytes(into, "target"), out_of.view(np.uint8)
    is_copied = frees_source and data.size <= _LARGEST_COPIED
    send: Any = array.put_signal if signal else array.put
    request = send(data.copy() if is_copied else data, world_pe(pe, ctx), index=index, **signal)
    if frees_source and not is_copied:
        request.wait()
    elif frees_source:
        keep_in_order(request)


def _start_get(
    target: Array, source: Array, pe: Integer, size: Integer | None, ctx: Ctx | None
) -> Request[object]:
    into, out_of = cut_to(size, *as_pair(target, source))
    array, index = find_bytes(out_of, "source")
    return array.get(world_pe(pe, ctx), index=index, out=into.view(np.uint8))


@fast_door(ANY)
def put(
    target: Array, source: Array, pe: Integer, size: Integer | None = None, ctx: Ctx | None = None
) -> None:
    """Copy `source` to the symmetric `target` on `pe`. On return, `source` is free again."""
    start_put(target, source, pe, size, ctx, frees_source=True)


@fast_door(ANY)
def put_nbi(
    target: Array, source: Array, pe: Integer, size: Integer | None = None, ctx: Ctx | None = None
) -> None:
    """`put`, but `source` is free only after `quiet`."""
    start_put(target, source, pe, size, ctx, frees_source=False)


@fast_door(ANY)
def get(
    target: Array, source: Array, pe: Integer, size: Integer | None = None, ctx: Ctx | None = None
) -> None:
    """Copy the symmetric `source` on `pe` to `target`."""
    _start_get(target, source, pe, size, ctx).wait()


@fast_door(ANY)
def get_nbi(
    target: Array, source: Array, pe: Integer, size: Integer | None = None, ctx: Ctx | None = None
) -> None:
    """`get`, but the data is there only after `quiet`."""
    _start_get(target, source, pe, size, ctx)


def _strided(
    target: Array, source: Array, tst: Integer, sst: Integer, size: Integer | None
) -> tuple[Array, Array]:
    into, out_of = as_pair(target, source, REAL)
    return cut_to(size, into[:: as_stride(tst, "tst")], out_of[:: as_stride(sst, "sst")])


@operation
def iput(
    target: Array,
    source: Array,
    pe: Integer,
    tst: Integer = 1,
    sst: Integer = 1,
    size: Integer | None = None,
    ctx: Ctx | None = None,
) -> None:
    """`put` of every `sst`-th element of `source` to every `tst`-th of `target`."""
    into, out_of = _strided(target, source, tst, sst, size)
    keep_in_order(locate(target, "target")[0].share(into).put(out_of.copy(), world_pe(pe, ctx)))


@operation
def iget(
    target: Array,
    source: Array,
    pe: Integer,
    tst: Integer = 1,
    sst: Integer = 1,
    size: Integer | None = None,
    ctx: Ctx | None = None,
) -> None:
    """`get` of every `sst`-th element of `source` to every `tst`-th of `target`."""
    into, out_of = _strided(target, source, tst, sst, size)
    locate(source, "source")[0].share(out_of).get(world_pe(pe, ctx), out=into).wait()
