"""Collectives. A call is checked here before it takes its turn, and first completes transfers.

OpenSHMEM does not promise the latter, but on one node it comes free, and programs count on it.
"""

import numpy as np

import pgas

from .. import MismatchError
from .._internal import Array, as_member, show
from ._arguments import (
    ANY,
    REAL,
    SUMMED,
    UNSIGNED,
    Integer,
    as_count,
    as_integer,
    as_pair,
    as_stride,
    as_word,
    cut_to,
    first,
)
from ._blocks import locate
from ._constants import OP, OP_SUM
from ._errors import SizeError, operation
from ._handles import Team, as_team, quiet
from ._session import world

_REDUCED = {
    OP.AND: UNSIGNED,
    OP.OR: UNSIGNED,
    OP.XOR: UNSIGNED,
    OP.MAX: REAL,
    OP.MIN: REAL,
    OP.SUM: SUMMED,
    OP.PROD: SUMMED,
}
_PYTHON_TYPES = {"l": int, "q": int, "d": float}  # that reduce just as these dtypes do


@operation
def barrier_all() -> None:
    """`quiet`, and then wait for all PEs."""
    world().barrier().wait()


@operation
def sync_all() -> None:
    """Wait for all PEs."""
    world().barrier().wait()


@operation
def sync(team: Team | None = None) -> None:
    """Wait for all members."""
    as_team(team).barrier().wait()


def _prepare(
    target: Array, source: Array, team: Team | None, dtypes: str = ANY
) -> tuple[Array, Array, pgas.Team]:
    into, out_of = as_pair(target, source, dtypes)
    locate(into, "target")
    locate(out_of, "source")
    members = as_team(team)
    quiet()
    return into, out_of, members


def _contribution(source: Array, size: Integer | None) -> Array:
    return source if size is None else first(source, as_count(size, "size"), "source")


@operation
def broadcast(
    target: Array,
    source: Array,
    root: Integer,
    size: Integer | None = None,
    team: Team | None = None,
) -> None:
    """Copy the root's `source` to every member's `target`, the root's own too."""
    into, out_of, members = _prepare(target, source, team)
    into, out_of = cut_to(size, into, out_of)
    sender = as_member(members, as_integer(root, "root"), "root")
    members.broadcast(out_of, sender, out=into).wait()


@operation
def collect(
    target: Array, source: Array, size: Integer | None = None, team: Team | None = None
) -> None:
    """Join all members' `source` in `target`. Their sizes may differ."""
    into, out_of, members = _prepare(target, source, team)
    mine = _contribution(out_of, size)
    first(into, mine.size, "target")
    joined = members.collect(mine).wait()
    first(into, joined.size, "target")[...] = joined


@operation
def fcollect(
    target: Array, source: Array, size: Integer | None = None, team: Team | None = None
) -> None:
    """`collect`, with the same size on all members."""
    into, out_of, members = _prepare(target, source, team)
    mine = _contribution(out_of, size)
    rows = first(into, members.n_pes * mine.size, "target").reshape(members.n_pes, mine.size)
    members.collect(mine[np.newaxis], out=rows).wait()  # as rows, the sizes must agree


@operation
def alltoall(
    target: Array, source: Array, size: Integer | None = None, team: Team | None = None
) -> None:
    """Send block `j` of `source`, of `size` elements, to member `j`."""
    _exchange(*_prepare(target, source, team), size)


@operation
def alltoalls(
    target: Array,
    source: Array,
    tst: Integer = 1,
    sst: Integer = 1,
    size: Integer | None = None,
    team: Team | None = None,
) -> None:
    """`alltoall`, from every `sst`-th element of `source` to every `tst`-th of `target`."""
    into, out_of, members = _prepare(target, source, team)
    _exchange(into[:: as_stride(tst, "tst")], out_of[:: as_stride(sst, "sst")], members, size)


def _exchange(into: Array, out_of: Array, members: pgas.Team, size: Integer | None) -> None:
    total = None if size is None else as_count(size, "size") * members.n_pes
    into, out_of = cut_to(total, into, out_of)
    if into.size % members.n_pes:
        raise SizeError(f"{into.size} elements do not make {members.n_pes} equal blocks; give size")
    members.alltoall(out_of, out=into).wait()


@operation
def reduce(
    target: Array,
    source: Array,
    op: str = OP_SUM,
    size: Integer | None = None,
    team: Team | None = None,
) -> None:
    """Combine all members' `source`, element by element, in every member's `target`."""
    _reduce(target, source, as_word(op, OP), size, team)


def _reduce(target: Array, source: Array, op: OP, size: Integer | None, team: Team | None) -> None:
    into, out_of, members = _prepare(target, source, team, _REDUCED[op])
    into, out_of = cut_to(size, into, out_of)
    python_type = _PYTHON_TYPES.get(into.dtype.char)
    if into.size != 1 or python_type is None:
        members.reduce(out_of, op.value, out=into).wait()
        return
    total = members.reduce(out_of.item(), op.value).wait()  # the binder does that itself
    if type(total) is not python_type:
        raise MismatchError(f"this PE has {into.dtype}, but the members' result is {show(total)}")
    into[0] = total


@operation
def and_reduce(
    target: Array, source: Array, size: Integer | None = None, team: Team | None = None
) -> None:
    """`reduce` with OP_AND."""
    _reduce(target, source, OP.AND, size, team)


@operation
def or_reduce(
    target: Array, source: Array, size: Integer | None = None, team: Team | None = None
) -> None:
    """`reduce` with OP_OR."""
    _reduce(target, source, OP.OR, size, team)


@operation
def xor_reduce(
    target: Array, source: Array, size: Integer | None = None, team: Team | None = None
) -> None:
    """`reduce` with OP_XOR."""
    _reduce(target, source, OP.XOR, size, team)


@operation
def max_reduce(
    target: Array, source: Array, size: Integer | None = None, team: Team | None = None
) -> None:
    """`reduce` with OP_MAX."""
    _reduce(target, source, OP.MAX, size, team)


@operation
def min_reduce(
    target: Array, source: Array, size: Integer | None = None, team: Team | None = None
) -> None:
    """`reduce` with OP_MIN."""
    _reduce(target, source, OP.MIN, size, team)


@operation
def sum_reduce(
    target: Array, source: Array, size: Integer | None = None, team: Team | None = None
) -> None:
    """`reduce` with OP_SUM."""
    _reduce(target, source, OP.SUM, size, team)


@operation
def prod_reduce(
    target: Array, source: Array, size: Integer | None = None, team: Team | None = None
) -> None:
    """`reduce` with OP_PROD."""
    _reduce(target, source, OP.PROD, size, team)
