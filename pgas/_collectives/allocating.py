"""Collective allocation: either every member gets the memory, or every member raises."""

import contextlib
import struct
import threading
from typing import Any

import numpy as np

from .._arguments import normal_forms, values
from .._arguments.array_spec import ArraySpec, as_array_spec
from .._arguments.values import Array
from .._arguments.wording import show
from .._binding import engine, lib
from .._bootstrap.placement import Members
from .._errors import OutOfMemoryError
from .._runtime.allocation import Allocation
from .._runtime.heap import CACHE_LINE, Extent, Pin, round_up
from . import pieces
from .calls import Call, announce
from .queue import CollectiveQueue, Steps

_EXTENT = struct.Struct("=5q")
_FINE, _REFUSED = b"+", b"-"
_SLICE_NBYTES = 4 << 20  # backed or filled between two chances for other tasks to run


def allocate(
    queue: CollectiveQueue,
    call: Call,
    members: Members,
    nbytes: int,
    subject: str,
    *,
    align: int = CACHE_LINE,
    contents: Array | None = None,
) -> Steps[Allocation]:
    """A part of zeros, or of `contents`, for each of `members`.

    They are the team's own or, in a split, some of them; the first on each node finds the extent.
    """
    heap, stride = queue.runtime.heap, round_up(nbytes, max(align, CACHE_LINE))
    with contextlib.ExitStack() as until_agreed:
        verdict = _FINE
        try:
            if members.my_part == 0:
                n_elsewhere = (members.n_pes - members.n_parts) * members.placement.is_virtual
                reserving = heap.reserve(members.n_parts, stride, align, n_elsewhere)
                extent = until_agreed.enter_context(reserving)
                verdict += _EXTENT.pack(*extent)
        except OutOfMemoryError as error:
            verdict = _REFUSED + str(error).encode()
        offers = yield from _vote(queue, call, verdict)
        here, first = (_offer_of(queue, members, pe, offers) for pe in (members.neighbours[0], 0))
        extent = here._replace(id=first.id)

        with contextlib.ExitStack() as on_failure:
            verdict = _FINE
            try:
                allocation = Allocation(queue.runtime, members, extent, stride, nbytes, subject)
                on_failure.callback(allocation.release)
                allocation.count_toward_cap()
                yield from _prepare_own_part(queue, allocation, nbytes, contents)
            except OutOfMemoryError as error:
                me = members.world_pes[members.my_pe]
                verdict = _REFUSED + f"PE {me} {error}".encode()
            yield from _vote(queue, Call(call.name), verdict)
            on_failure.pop_all()
    return allocation


def _offer_of(queue: CollectiveQueue, members: Members, pe: int, offers: list[bytes]) -> Extent:
    voter = pe if members is queue.members else queue.members.find(members.world_pes[pe])
    assert voter is not None
    return Extent(*_EXTENT.unpack(offers[voter]))


def stand_by(queue: CollectiveQueue, call: Call) -> Steps[None]:
    """Keep in step with an `allocate` that leaves this member out."""
    yield from _vote(queue, call, _FINE)
    yield from _vote(queue, Call(call.name), _FINE)


def _vote(queue: CollectiveQueue, call: Call, verdict: bytes) -> Steps[list[bytes]]:
    _, verdicts = yield from announce(queue, call, verdict)
    for theirs in verdicts:
        if theirs.startswith(_REFUSED):
            raise OutOfMemoryError(theirs[1:].decode())
    return [theirs[1:] for theirs in verdicts]


def _prepare_own_part(
    queue: CollectiveQueue, allocation: Allocation, nbytes: int, contents: Array | None
) -> Steps[None]:
    """Each member backs its own part, so that the pages are near the core that uses them most."""
    own_start = allocation.own_start
    for start in range(0, nbytes, _SLICE_NBYTES):
        yield from queue.breathe()
        allocation.back(own_start + start, min(_SLICE_NBYTES, nbytes - start))
    if contents is not None:
        step = max(1, _SLICE_NBYTES // contents.itemsize)
        for start in range(0, contents.size, step):
            yield from queue.breathe()
            local = np.ndarray(contents.size, contents.dtype, allocation.pin(), own_start)
            pieces.read(contents, start, local[start : start + step])


def release(queue: CollectiveQueue, pins: dict[Allocation, Pin], call: Call) -> Steps[None]:
    """Drop closed allocations' pins, and wait until all members have. Nothing else holds them."""
    transfers = engine.complete("free", lib.PGAS_FOR_FREE)

    def steps() -> Steps[None]:
        yield from queue.reach(transfers)
        if not queue.members.spans_nodes:
            yield from _drop(queue, pins)
            yield from announce(queue, call)
            return
        yield from announce(queue, call)  # until then, other nodes may use the memory
        for allocation in pins:
            allocation.release()
        yield from _drop(queue, pins)
        yield from queue.meet_here()

    return steps()


def _drop(queue: CollectiveQueue, memories: dict[Allocation, Pin]) -> Steps[None]:
    if sum(map(len, memories.values())) > _SLICE_NBYTES:
        # The kernel takes a tenth of a second or more for each GiB, and tasks should run meanwhile.
        dropped = threading.Event()

        def drop() -> None:
            memories.clear()
            dropped.set()
            lib.pgas_bell_ring_own(queue.allocation.node.core, queue.topics)

        try:
            threading.Thread(target=drop, name="pgas-free").start()
        except RuntimeError:  # no room for a thread, which is a common reason to free
            drop()
        while not dropped.is_set():
            yield False
    memories.clear()


def allocate_array(
    queue: CollectiveQueue, name: str, spec: ArraySpec, contents: Array | None
) -> Steps[Allocation]:
    shape = f"({', '.join(map(show, spec.shape))}{',' * (len(spec.shape) == 1)})"
    call = Call(name, f"shape={shape}, dtype={spec.dtype}, align={spec.align}")
    members, nbytes = queue.members, spec.nbytes
    allocation = yield from allocate(
        queue, call, members, nbytes, "array", align=spec.align, contents=contents
    )
    allocation.dtype = spec.dtype
    return allocation


def initial_value(value: Any, dtype: Any) -> Array:
    """The contents of a new array. A dtype that is asked for is meant, so all goes by value."""
    value = values.unwrap(value)
    if isinstance(value, np.ndarray):
        array = np.asarray(value)
    elif dtype is not None:
        return engine.convert(value, engine.as_dtype(dtype).base)
    elif isinstance(value, (int, float, complex, bytes, *values.SEQUENCES)):
        array = normal_forms.from_python(value)
    else:
        array = engine.as_array(value)
    if dtype is None:
        array = normal_forms.narrow_integers(array)
        dtype = array.dtype if array.dtype.hasobject else array.dtype.newbyteorder("=")
    return engine.convert_by_value(array, engine.as_dtype(dtype).base)


def plan_full(shape: Any, fill: Any, dtype: Any, align: Any) -> tuple[ArraySpec, Array | None]:
    value = initial_value(fill, dtype).copy()  # unlike a `value`, it is read at the call
    spec = as_array_spec(shape, value.dtype if dtype is None else dtype, align)
    if spec.nbytes > np.iinfo(np.intp).max:
        return spec, None  # NumPy cannot even describe it, and the heap will refuse it
    return spec, engine.broadcast(value, spec.shape)


def plan_array(value: Any, dtype: Any, align: Any) -> tuple[ArraySpec, Array]:
    contents = initial_value(value, dtype)
    return as_array_spec(contents.shape, contents.dtype, align), contents
