"""What a halo update sends to whom. native/python/global_array/halo.c carries it out."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from .._arguments.values import Shape
from .._binding import engine, lib
from .._bootstrap.placement import Members
from .._errors import PgasError
from .._runtime.heap import CACHE_LINE, round_up
from . import errors
from .blocks import Blocks
from .layout import Layout


class _Stretch(NamedTuple):
    """Along one axis, what a padded block has of one block. Starts count in padded blocks."""

    other: int  # the block at the far end of the message
    start: int  # at this end
    length: int
    is_halo: bool  # for the receiver


def _overlaps(layout: Layout, axis: int, receiver: int, sender: int) -> Iterator[Shape]:
    """Each one's start for the receiver, its start for the sender, and its length; in order."""
    period, halo = layout.shape[axis], layout.halo[axis]
    own, theirs = layout.span(axis, receiver), layout.span(axis, sender)
    n_turns = -(-halo // period) if layout.periodic[axis] and theirs else 0
    for shift in (turn * period for turn in range(-n_turns, n_turns + 1)):
        start = max(own.start - halo, theirs.start + shift)
        if (length := min(own.stop + halo, theirs.stop + shift) - start) > 0:
            yield start - own.start + halo, start - shift - theirs.start + halo, length


def _stretches(layout: Layout, axis: int, own: int, sends: bool) -> Iterator[_Stretch]:
    for other in range(layout.grid[axis]) if layout.halo[axis] else [own]:
        ends = (other, own) if sends else (own, other)
        for there, here, length in _overlaps(layout, axis, *ends):
            is_halo = other != own or there != here
            yield _Stretch(other, here if sends else there, length, is_halo)


def _boxes(layout: Layout, pe: int, sends: bool) -> dict[int, list[Shape]]:
    """By the member at the far end, which lists them in the same order. Each is starts, lengths."""
    axes = [_stretches(layout, *each, sends) for each in enumerate(layout.place_of(pe))]
    boxes = defaultdict(list)
    for stretches in itertools.product(*axes):
        place, starts, lengths, are_halo = zip(*stretches, strict=True)
        if any(are_halo):
            boxes[layout.pe_at(place)].append(starts + lengths)
    return boxes


class Plan:
    """One member's. Its inboxes count from the end of the largest padded block."""

    def __init__(self, layout: Layout, itemsize: int, members: Members) -> None:
        self._ndim, self._itemsize = len(layout.shape), itemsize
        self._sent = _boxes(layout, members.my_pe, sends=True)
        self._received = _boxes(layout, members.my_pe, sends=False)
        self.neighbours = sorted({*self._sent, *self._received})
        self.inboxes: dict[int, int] = {}
        self.inbox_nbytes = 0
        for pe in self.neighbours:
            if members.parts[pe] >= 0:
                self.inboxes[pe] = self.inbox_nbytes
                self.inbox_nbytes += 2 * self._slot_nbytes(self._received[pe])

    def for_the_engine(self, start: int, outboxes: Mapping[int, int]) -> tuple[object, ...]:
        """`outboxes` has this member's inbox at each neighbour on its node."""
        return tuple(
            (
                pe,
                self._message(self._sent[pe], start + outboxes.get(pe, 0)),
                self._message(self._received[pe], start + self.inboxes.get(pe, 0)),
            )
            for pe in self.neighbours
        )

    def _message(self, boxes: list[Shape], inbox: int) -> tuple[object, ...]:
        table = np.array(boxes, np.int64)
        return table, self._nbytes(boxes), inbox, inbox + self._slot_nbytes(boxes)

    def _nbytes(self, boxes: Iterable[Shape]) -> int:
        return self._itemsize * sum(math.prod(box[self._ndim :]) for box in boxes)

    def _slot_nbytes(self, boxes: Iterable[Shape]) -> int:
        return round_up(engine.SLOT_HEADER_NBYTES + self._nbytes(boxes), CACHE_LINE)


class Exchange(engine.HaloBase):
    """A member *departs* when it will send no more, so that its neighbours raise and do not hang.

    Its reason is the team's; or else it is negative, and names the PE that has freed the array.
    """

    def __init__(self, array: Blocks, _plan: tuple[object, ...]) -> None:
        self._allocation = array._storage._allocation  # by which a hang report names it
        self._team_queue = array.team._queue
        self._team_queue.on_depart.add(self.depart)
        self._freed_by: int | None = None

    def close(self) -> None:
        self._team_queue.on_depart.discard(self.depart)
        self.depart(~self._team_queue.members.placement.my_pe)

    # For the engine

    def _give_up(self, why: int) -> PgasError:
        if why > 0:
            return self._team_queue._give_up(lib.PGAS_MEMBER_GONE, why)
        self._freed_by = ~why
        self.depart(why)
        return self._why_over()

    def _why_over(self) -> PgasError:
        if self._freed_by is not None:
            return errors.neighbour_has_freed(self._freed_by)
        if self._team_queue._is_broken:
            return self._team_queue._why_broken()
        return self._team_queue.allocation.node.error_for(self._team_queue.state, "team")
