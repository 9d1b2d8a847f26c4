"""Making a global array: agreeing on its layout, allocating it, and handing it to its team."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from .._arguments.array_spec import as_array_spec
from .._arguments.values import DType, Shape
from .._collectives.allocating import Allocating, Order, in_the_making
from .._collectives.procedure import Done, Script, Undo, script_of
from .._runtime.allocation import Allocation
from .._runtime.heap import CACHE_LINE, round_up
from .._team import Team
from .blocks import Blocks
from .halo import Exchange, Plan
from .layout import Layout, Wishes
from .together import at_once, check_same, together

B = TypeVar("B", bound=Blocks)

# This PE's handle to each array that has not been freed
handles: dict[Allocation, Blocks] = {}


class _Offer(NamedTuple):
    layout: Layout
    inbox_nbytes: int
    inboxes: dict[int, int]


def make(
    kind: type[B],
    team: Team,
    undo: Undo,
    shape: Shape,
    dtype: DType,
    wishes: Wishes,
    fill: Callable[[Blocks], Script[None]] | None = None,
) -> Script[B]:
    """No member has the array before every member's `fill` has succeeded."""
    members, plans = team._members, []

    def offer() -> _Offer:
        layout = wishes.layout_for(shape, team.n_pes)
        as_array_spec(layout.padded_shape_of(0), dtype, CACHE_LINE)  # the heap passes any empty one
        plans.append(plan := Plan(layout, dtype.itemsize, members))
        return _Offer(layout, plan.inbox_nbytes, plan.inboxes)

    offers = yield from together(at_once(offer))
    layout, [plan] = check_same(team, "the layout", [each.layout for each in offers]), plans
    nbytes = math.prod(layout.padded_shape_of(0)) * dtype.itemsize
    inbox_start = round_up(nbytes, CACHE_LINE)
    if inbox_nbytes := max(each.inbox_nbytes for each in offers):
        nbytes = inbox_start + inbox_nbytes
    allocating = Allocating(team._queue.allocation, undo, Order(members, nbytes, "array"), Done)
    allocation: Allocation = yield from script_of(allocating.offer)
    allocation.dtype = dtype
    in_the_making[allocation.id] = team._queue.allocation  # for a message that is early
    array = kind._over(team, allocation, dtype, layout)
    if fill is not None:
        yield from together(fill(array))

    for pe in plan.neighbours:
        if pe not in plan.inboxes:
            allocation.network.introduce(members.world_pes[pe])
    outboxes = {pe: offers[pe].inboxes[team.my_pe] for pe in plan.inboxes}
    _hand_over(array, Exchange(array, plan.for_the_engine(inbox_start, outboxes)))
    return array


def _hand_over(array: Blocks, exchange: Exchange) -> None:
    allocation = array._storage._allocation

    def on_close(_state: int) -> None:
        del handles[allocation]
        exchange.close()

    with array.team._progress.lock:
        handles[allocation], allocation.on_close = array, on_close
        array.team._holdings.add(allocation, array._storage)
        del in_the_making[allocation.id]
