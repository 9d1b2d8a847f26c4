"""Rounds of a whole team: within each node, then between leaders, then within each node again."""

import itertools
import pickle
from typing import TypeAlias

from . import leaders
from .channel import Channel, Steps

# Messages, node after node, each with the number of members in a row that sent it. So members that
# all say the same cost no more than one.
_Runs: TypeAlias = list[tuple[bytes, int]]


def meet(channel: Channel) -> Steps[None]:
    """Wait until every member has come here."""
    yield from channel.meet_here()
    if channel.members.spans_nodes:
        if channel.members.my_part == 0:
            yield from leaders.combine(channel, None, lambda *_: None)
        yield from channel.meet_here()


def exchange(channel: Channel, message: bytes) -> Steps[list[bytes]]:
    """Every member's message, of any length."""
    members = channel.members
    if not members.spans_nodes:
        return (yield from channel.exchange_here(message))
    if members.n_parts == 1:
        runs = yield from leaders.combine(channel, [(message, 1)], _concatenate)
    else:
        runs = yield from _by_way_of_the_leader(channel, message)
    if len(runs) == 1:
        return [runs[0][0]] * members.n_pes
    messages = [b""] * members.n_pes
    in_order = itertools.chain.from_iterable(itertools.starmap(itertools.repeat, runs))
    for pe, theirs in zip(members.by_node.tolist(), in_order, strict=True):
        messages[pe] = theirs
    return messages


def _by_way_of_the_leader(channel: Channel, message: bytes) -> Steps[_Runs]:
    here, result = (yield from channel.exchange_here(message)), b""
    if channel.members.my_part == 0:
        ours = [(theirs, len(list(alike))) for theirs, alike in itertools.groupby(here)]
        result = pickle.dumps((yield from leaders.combine(channel, ours, _concatenate)))
    runs: _Runs = pickle.loads((yield from channel.exchange_here(result))[0])
    return runs


def _concatenate(earlier: _Runs, later: _Runs) -> _Runs:
    (last, n_last), (first, n_first) = earlier[-1], later[0]
    if last != first:
        return earlier + later
    return [*earlier[:-1], (last, n_last + n_first), *later[1:]]
