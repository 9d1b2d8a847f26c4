"""Messages and remote calls on 2 PEs: what pgas_objects.py and its mpi4py peer share.

They print one JSON object of median nanoseconds for each round trip or call.
"""

import argparse
import collections
import json
import statistics
import time
from collections.abc import Awaitable, Callable

import numpy as np

SMALL = {"step": 3, "values": [1.0, 2.0]}
LARGE = {"field": np.ones(1 << 19)}
_N_SAMPLES = 5


class Counter:
    def __init__(self) -> None:
        self.counts = collections.Counter[str]()

    def add(self, word: str, amount: int) -> int:
        self.counts[word] += amount
        return self.counts[word]


async def measure(
    me: int,
    barrier: Callable[[], Awaitable[object]],
    ping_pong: Callable[[int, object], Awaitable[None]],
    call: Callable[[int], Awaitable[None]],
    stream: Callable[[int], Awaitable[None]],
) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--divide", type=int, default=1, help="run so many times fewer repeats")
    divisor = parser.parse_args().divide
    cases: dict[str, tuple[int, Callable[[int], Awaitable[None]]]] = {
        "pingpong_small": (5000, lambda n: ping_pong(n, SMALL)),
        "pingpong_4m": (50, lambda n: ping_pong(n, LARGE)),
        "call": (5000, call),
        "call_stream": (50_000, stream),
    }
    nanoseconds = {}
    for name, (repeats, case) in cases.items():
        n, samples = max(1, repeats // divisor), []
        for _ in range(_N_SAMPLES):
            await barrier()
            began = time.perf_counter_ns()
            await case(n)
            samples.append((time.perf_counter_ns() - began) / n)
        nanoseconds[name] = round(statistics.median(samples))
    if me == 0:
        print(json.dumps(nanoseconds))
