"""What the leaders of a team's nodes do among themselves, by recursive doubling.

With K leaders it takes floor(log2 K) steps, and two more unless K is a power of two: the surplus
leaders hand their value to a neighbour at the start, and get the result from it at the end.
"""

import functools
import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from .._placement import Members

if TYPE_CHECKING:
    from .channel import Channel, Steps

T = TypeVar("T")


class Plan(NamedTuple):
    """One leader's part. PEs are the team's."""

    proxy: int | None = None  # who stands in for this leader
    guest: int | None = None  # for whom this leader stands in
    partners: tuple[tuple[int, bool], ...] = ()  # and whether each has the earlier nodes

    def contacts(self) -> list[int]:
        pes = (self.proxy, self.guest, *(pe for pe, _ in self.partners))
        return [pe for pe in pes if pe is not None]


def plan_for(members: Members) -> Plan:
    if not members.spans_nodes or members.my_part != 0:
        return Plan()
    leaders = members.leaders
    n_steps = len(leaders).bit_length() - 1
    n_paired, me = 2 * (len(leaders) - (1 << n_steps)), leaders.index(members.my_pe)
    if me < n_paired and me % 2:
        return Plan(proxy=leaders[me - 1])
    active = leaders[:n_paired:2] + leaders[n_paired:]
    rank = active.index(members.my_pe)
    partners = tuple((active[rank ^ 1 << step], bool(rank >> step & 1)) for step in range(n_steps))
    return Plan(guest=leaders[me + 1] if me < n_paired else None, partners=partners)


def combine(channel: "Channel", value: T, join: Callable[[T, T], T]) -> "Steps[T]":
    """All leaders' values, joined in the order of their nodes and bracketed alike on each."""
    plan, encode = channel.plan, functools.partial(pickle.dumps, protocol=pickle.HIGHEST_PROTOCOL)
    if plan.proxy is not None:
        channel.tell(plan.proxy, encode(value))
        result: T = pickle.loads((yield from channel.hear(plan.proxy)))
        return result
    if plan.guest is not None:
        value = join(value, pickle.loads((yield from channel.hear(plan.guest))))
    for partner, is_earlier in plan.partners:
        channel.tell(partner, encode(value))
        theirs = pickle.loads((yield from channel.hear(partner)))
        value = join(theirs, value) if is_earlier else join(value, theirs)
    if plan.guest is not None:
        channel.tell(plan.guest, encode(value))
    return value
