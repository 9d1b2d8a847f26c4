"""Messages and remote calls on 2 PEs: what pgas_objects.py and its mpi4py peer share.

They print one JSON object of median nanoseconds for each round trip or call.
"""

import collections
import json
from collections.abc import Awaitable, Callable

import numpy as np
from sampling import Barrier, Loop, make_parser, median_nanoseconds

SMALL = {"step": 3, "values": [1.0, 2.0]}
LARGE = {"field": np.ones(1 << 19)}


class Counter:
    def __init__(self) -> None:
        self.counts = collections.Counter[str]()

    def add(self, word: str, amount: int) -> int:
        self.counts[word] += amount
        return self.counts[word]


async def measure(
    me: int,
    barrier: Barrier,
    ping_pong: Callable[[int, object], Awaitable[None]],
    call: Loop,
    stream: Loop,
) -> None:
    divisor = make_parser(__doc__).parse_args().divide
    cases: dict[str, tuple[int, Loop]] = {
        "pingpong_small": (5000, lambda n: ping_pong(n, SMALL)),
        "pingpong_4m": (50, lambda n: ping_pong(n, LARGE)),
        "call": (5000, call),
        "call_stream": (50_000, stream),
    }
    nanoseconds = {}
    for name, (repeats, case) in cases.items():
        nanoseconds[name] = await median_nanoseconds(case, repeats // divisor, barrier)
    if me == 0:
        print(json.dumps(nanoseconds))
