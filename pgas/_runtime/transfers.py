"""The Python path of puts, gets and atomics: from arguments to the core's descriptor."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._arguments import values
from .._arguments.fields import field_runs, has_gaps
from .._arguments.values import Array, DType
from .._binding import CData, Request, fast, ffi, lib
from .._context import Context
from .._errors import DTypeError
from .flights import Flight
from .targets import ManyTargets, Targets


def core_type(dtype: DType, op: int) -> CData:
    """The dtype as the core names it, if the operation has it."""
    described = ffi.new("pgas_type_t *", (dtype.kind.encode(), dtype.itemsize))[0]
    if not lib.pgas_type_supports(described, op):
        others = "" if op >= lib.PGAS_AND else ", float32 and float64"
        raise DTypeError(f"it takes integers of 1, 2, 4 and 8 bytes{others}, not {dtype}")
    return described


class Transfer:
    """A transfer whose operands have been checked. Nothing is written before `write` or `fetch`."""

    def __init__(
        self, targets: Targets, op: int, operands: Sequence[Any] = (), ctx: Context | None = None
    ) -> None:
        """`operands` are the value and then, for a compare-and-swap, what is expected."""
        self._targets, self._ctx = targets, ctx
        self._core = core = ffi.new("pgas_transfer_t *")
        core.op, core.type, core.offset = op, core_type(targets.dtype, op), targets.offset
        core.ndim = len(targets.core_shape)
        core.shape, core.strides = targets.core_shape, targets.core_strides
        self._attached: list[Array] = []
        for buffer, operand in zip((core.value, core.expected), operands, strict=False):
            array = values.convert(operand, targets.dtype)
            if targets.overlap(array) or isinstance(operand, np.void):  # a scalar, yet a view
                array = array.copy()
            self._attach(buffer, values.broadcast(array, targets.shape))

    def _attach(self, buffer: CData, array: Array) -> None:
        array = self._targets.for_core(array)
        buffer.data, buffer.strides = ffi.cast("char *", fast.address_of(array)), array.strides
        self._attached.append(array)

    def check(self) -> None:
        self._targets.submit(self._core, only_check=True)

    def write(self, name: str, signal: "Transfer | None" = None) -> Request[None]:
        transfers = [self._condensed()] if signal is None else [self, signal]
        return transfers[0]._start(name, transfers, lambda: None)

    def _condensed(self) -> "Transfer":
        """A histogram needs one atomic for each bin, and not one for each update.

        That is the order in which a target's updates come back to back. Floats would round
        differently from every order.
        """
        targets = self._targets
        is_integer_sum = self._core.op == lib.PGAS_ADD and targets.dtype.kind in "iu"
        if not (is_integer_sum and isinstance(targets, ManyTargets) and targets.are_crowded()):
            return self
        distinct, sums = targets.add_up(self._core)
        return Transfer(distinct, lib.PGAS_ADD, (sums,), self._ctx)

    def fetch(self, name: str, out: Any) -> Request[Any]:
        targets = self._targets
        destination = None if out is None else values.as_out(out)
        if destination is not None:
            values.check_out(destination, targets.shape, targets.dtype)
        if destination is not None and self._can_fill(destination):
            result = destination
        else:
            result = targets.new_result()
        self._attach(self._core.result, result)

        def deliver() -> Any:
            if destination is None:
                return values.as_result(result)
            if destination is not result:
                destination[...] = result
            return out

        return self._start(name, [self], deliver)

    def _start(
        self, name: str, transfers: list["Transfer"], deliver: Callable[[], Any]
    ) -> Request[Any]:
        flight = self._launch(transfers, deliver)
        if flight is None:
            return fast.finished(deliver())
        return self._targets.allocation.runtime.flights.follow(name, flight)

    def _launch(self, transfers: list["Transfer"], deliver: Callable[[], Any]) -> Flight | None:
        """None if they are complete already."""
        parts = ((transfer, core) for transfer in transfers for core in transfer._pieces())
        to_send = (part for part in parts if not part[0]._targets.submit(part[1], only_check=False))
        first = next(to_send, None)
        if first is None:
            return None

        flights = self._targets.allocation.runtime.flights
        flights.make_room()
        # Kept before anything is sent, since a signal handler may raise at any line.
        flight, borrows = Flight({}, self._attached, deliver), False
        flight.is_sending = True
        flights.keep(flight)
        try:
            for transfer, core in itertools.chain([first], to_send):
                more_follows = transfer is not transfers[-1]
                sending = ffi.new("pgas_sending_t *", (self._ctx is not None, more_follows))
                flight.sequences |= transfer._targets.send(core, sending)
                borrows |= sending.borrows
        except BaseException:
            flight.sequences, flight.deliver = flights.unfinished(lib.PGAS_FOR_FREE), lambda: None
            self._end_sending(flight)
            raise
        self._end_sending(flight)
        if not borrows:
            flights.let_go(flight)
        return flight

    def _end_sending(self, flight: Flight) -> None:
        if self._ctx is not None:
            self._ctx._include(flight.sequences)
        flight.is_sending = False

    def _pieces(self) -> Iterator[CData]:
        """A put to some fields of a record must spare those between them."""
        targets, core = self._targets, self._core
        if core.op != lib.PGAS_PUT or not targets.allocation.has_data_in_gaps(targets.dtype):
            yield core
            return
        value = core.value.data
        for run in field_runs(targets.dtype):  # whatever is refused, is refused for the first
            core.offset, core.type.size = targets.offset + run.start, len(run)
            core.value.data = value + run.start
            yield core

    def _can_fill(self, out: Array) -> bool:
        targets = self._targets
        return (
            out.dtype == targets.dtype
            and not has_gaps(out.dtype)
            and targets.is_viewable(out)
            and not targets.overlap(out)
            and not any(np.may_share_memory(out, operand) for operand in self._attached)
        )
