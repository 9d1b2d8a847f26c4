"""How many bytes a call moves, and to whom. Asked before the call, which may overwrite an index.

Arguments are unchecked here, so these may raise anything. The call itself then says what is wrong.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._array import SymmetricArray
from ..._runtime.targets import find_targets
from ..._team import Team


class Volume(NamedTuple):
    nbytes: int = -1
    peer: int = -1  # the one target, or the root; in the world's numbers, as all PEs here
    n_peers: int = 0
    shares: Sequence[tuple[int, int]] = ()  # each target, and its bytes


NOTHING = Volume()


def of_transfer(array: SymmetricArray, given: Mapping[str, Any]) -> Volume:
    pe, index, members = given["pe"], given.get("index", ...), array._allocation.members
    nbytes = _plain_nbytes(array, index) if type(pe) is int else None
    if nbytes is None:
        targets = find_targets(array._allocation, array._local_part(), pe, index)
        pe, nbytes = targets.pes, math.prod(targets.shape) * targets.dtype.itemsize
    if isinstance(pe, int):
        target = members.world_pes[pe]
        return Volume(nbytes, target, 0, ((target, nbytes),))
    if pe.size == 0 or pe.max() >= members.n_pes:
        return Volume(0)
    # Broadcasting repeats every element of `pe` equally often.
    shares = _shares(array.team, np.bincount(pe.ravel()), nbytes // pe.size)
    return Volume(nbytes, shares[0][0] if len(shares) == 1 else -1, len(shares), shares)


def _plain_nbytes(array: SymmetricArray, index: Any) -> int | None:
    """For the commonest indices, which the general way would slow down severalfold."""
    if index is ...:
        return array.nbytes
    if type(index) is int:
        return array.nbytes // len(array)
    if type(index) is slice and len(array):
        return array.nbytes // len(array) * len(range(len(array))[index])
    return None


def of_collective(team: Team, given: Mapping[str, Any]) -> Volume:
    root = given.get("root")
    peer = -1 if root is None else team._members.world_pes[root]
    return Volume(_nbytes_of(given.get("value")), peer, team.n_pes)


def of_broadcast(team: Team, given: Mapping[str, Any]) -> Volume:
    return of_collective(team, {"root": 0, **given})


def of_exchange(team: Team, given: Mapping[str, Any]) -> Volume:
    """Of the collectives, only alltoall and alltoallv say what goes to whom."""
    volume = of_collective(team, given)
    if volume.nbytes <= 0:
        return volume
    counts = given.get("counts", [1] * team.n_pes)
    counts = np.asarray(counts.local if isinstance(counts, SymmetricArray) else counts)
    return volume._replace(shares=_shares(team, counts, volume.nbytes // int(counts.sum())))


def of_free(array: SymmetricArray, _given: Mapping[str, Any]) -> Volume:
    return Volume(n_peers=array.team.n_pes)


def of_nothing(_self: object, _given: Mapping[str, Any]) -> Volume:
    return NOTHING


def _shares(team: Team, counts: Any, nbytes_each: int) -> list[tuple[int, int]]:
    pes = np.flatnonzero(counts).tolist()
    return [(team._members.world_pes[pe], int(counts[pe]) * nbytes_each) for pe in pes]


def _nbytes_of(value: Any) -> int:
    if isinstance(value, np.ndarray | np.generic | SymmetricArray):
        return int(value.nbytes)
    return np.asarray(value).nbytes if isinstance(value, int | float | complex | list) else -1
