"""A transfer that takes all it needs from its call, so that it can start later."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self, cast

import numpy as np

from ..._arguments import values
from ..._binding import Request, ffi, lib
from ..._context import Context
from ..._runtime.flights import Sequences
from ..._runtime.targets import ManyTargets, Targets
from ..._runtime.transfers import Transfer
from .parcel import Cargo, Leg
from .witness import witness_of


class LateTransfer(Transfer):
    def __init__(
        self, targets: Targets, op: int, operands: Sequence[Any] = (), ctx: Context | None = None
    ) -> None:
        if op == lib.PGAS_COMPARE_SWAP:
            value, expected = operands
            operands = value, values.convert(expected, targets.dtype).copy()
        self._allocation = targets.allocation
        super().__init__(_detached(targets), op, operands, ctx)
        self._witness = witness_of(operands[0]) if operands else None

    def _condensed(self) -> Transfer:
        return self  # adding up would read the value now

    def _start(
        self, name: str, transfers: list[Transfer], deliver: Callable[[], Any]
    ) -> Request[Any]:
        self.check()
        targets, op, signals = self._targets, self._core.op, transfers[1:]
        members, backlog = targets.allocation.members, targets.allocation.runtime.flights.backlog
        assert backlog is not None
        pes = [targets.pes] if isinstance(targets.pes, int) else np.unique(targets.pes).tolist()
        writes = op not in (lib.PGAS_GET, lib.PGAS_FETCH)
        is_many = isinstance(targets, ManyTargets)
        length = targets.core_shape[0] if targets.core_shape else 1
        is_small = all(n == 1 for n in targets.core_shape[is_many:])

        def legs(torn: bool) -> list[Leg]:
            for transfer in transfers:  # another thread may have freed it meanwhile
                cast(LateTransfer, transfer)._allocation.pin()
            if torn:
                last, rest = range(length - 1, length), range(length - 1)
                return [self._part(last)._leg(), self._part(rest)._leg()]
            if is_many and length > 1:
                return [self._part(range(length - 1, -1, -1))._leg(*signals)]
            return [self._leg(*signals)]

        arrays = [*self._attached, *(targets._columns if isinstance(targets, ManyTargets) else ())]
        cargo = Cargo(
            name=name,
            ctx=self._ctx,
            array=targets.allocation.id,
            pes=frozenset(members.world_pes[pe] for pe in pes),
            nbytes=sum(array.nbytes for array in arrays),
            obeys_fence=op != lib.PGAS_GET,
            may_be_flag=writes and (is_small or bool(signals)),
            may_tear=op == lib.PGAS_PUT and length > 1 and not (is_many or signals),
        )
        return backlog.hold(cargo, legs, self._witness, deliver)

    def _leg(self, *signals: Transfer) -> Leg:
        def launch() -> Sequences:
            flight = self._launch([self, *signals], lambda: None)
            return {} if flight is None else flight.sequences

        return launch

    def _part(self, rows: range) -> Self:
        """The same for some of the core's axis 0, which is a list's targets or a view's rows."""
        part = copy.copy(self)
        part._core = core = ffi.new("pgas_transfer_t *", self._core[0])
        core.shape[0] = len(rows)
        core.offset += rows.start * core.strides[0]
        core.strides[0] *= rows.step
        for buffer in (core.value, core.expected, core.result):
            if buffer.data:
                buffer.data += rows.start * buffer.strides[0]
                buffer.strides[0] *= rows.step
        part._targets = targets = copy.copy(self._targets)
        targets.offset = core.offset
        if isinstance(targets, ManyTargets):
            picked = slice(rows.start, None, rows.step)
            targets._columns = [column[picked] for column in targets._columns]
        return part


def _detached(targets: Targets) -> Targets:
    """Targets that neither a later change to the index arrays can touch, nor a later `free`."""
    targets.allocation = allocation = copy.copy(targets.allocation)
    allocation.core = ffi.new("pgas_allocation_t *", allocation.core[0])
    if isinstance(targets, ManyTargets):
        targets._columns = [column.copy() for column in targets._columns]
    return targets
