"""The three ways to split a team. Each gives the new teams' allocations."""

import pickle
from collections.abc import Sequence

import numpy as np

from .._arguments.wording import show
from .._binding import engine, lib
from .._bootstrap.placement import Members
from .._errors import ArgumentError
from .._runtime.allocation import Allocation
from .allocating import allocate, stand_by
from .calls import Call, announce
from .queue import CollectiveQueue, Steps


def split(queue: CollectiveQueue, color: object, key: object) -> Steps[Allocation | None]:
    if isinstance(color, bool | np.bool_):  # as in split(my_pe < 2)
        color = int(color)
    wish = (
        None if color is None else engine.as_integer(color, "color"),
        engine.as_integer(key, "key"),
    )

    def steps() -> Steps[Allocation | None]:
        _, payloads = yield from announce(queue, Call("split"), pickle.dumps(wish))
        wishes = enumerate(map(pickle.loads, payloads))
        ranked = sorted((key, pe) for pe, (color, key) in wishes if color == wish[0])
        pes = [] if wish[0] is None else [pe for _, pe in ranked]
        return (yield from _form(queue, Call("split"), pes))

    return steps()


def split_strided(
    queue: CollectiveQueue, start: object, stride: object, size: object
) -> Steps[Allocation | None]:
    first = queue.allocation.as_pe(start, "start")
    step, count = engine.as_integer(stride, "stride"), engine.as_integer(size, "size")
    if count < 1:
        raise ArgumentError(f"a team has at least one member, so size cannot be {show(count)}")
    if step == 0 and count > 1:
        raise ArgumentError(f"stride=0 would name PE {first} {show(count)} times")
    queue.allocation.as_pe(first + (count - 1) * step, "start + (size - 1) * stride")
    call = Call("split_strided", f"start={first}, stride={show(step)}, size={count}")
    return _form(queue, call, [first + i * step for i in range(count)])


def split_2d(queue: CollectiveQueue, n_columns: object) -> Steps[tuple[Allocation, Allocation]]:
    width = engine.as_integer(n_columns, "n_columns")
    if width < 1:
        raise ArgumentError(f"n_columns must be at least 1, not {show(width)}")
    call = Call("split_2d", f"n_columns={show(width)}")
    pes = range(queue.members.n_pes)
    y, x = divmod(queue.members.my_pe, width)

    def steps() -> Steps[tuple[Allocation, Allocation]]:
        row = yield from _join(queue, call, pes[y * width : (y + 1) * width])
        try:
            return row, (yield from _join(queue, call, pes[x::width]))
        except BaseException:
            row.release()
            raise

    return steps()


def _form(queue: CollectiveQueue, call: Call, pes: Sequence[int]) -> Steps[Allocation | None]:
    if queue.members.my_pe in pes:
        return (yield from _join(queue, call, pes))
    yield from stand_by(queue, call)
    return None


def _join(queue: CollectiveQueue, call: Call, pes: Sequence[int]) -> Steps[Allocation]:
    world_pes = queue.members.world_pes
    members = Members(queue.members.placement, [world_pes[pe] for pe in pes])
    return allocate(queue, call, members, lib.pgas_team_part_nbytes(), "team")
