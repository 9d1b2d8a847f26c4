"""Times statements by turns, in batches so short that the machine's drift hits them alike."""

import statistics
import time
from collections.abc import Awaitable, Callable
from typing import Any

BATCH = 300_000  # nanoseconds
ROUNDS, FEWEST_ROUNDS = 9, 3
PATIENCE = 100_000_000  # nanoseconds, after which the fewest rounds will do

Loop = Callable[[int], Awaitable[int]]

_LOOP = """
async def loop(n):
    repeats = range(n)
    began = clock()
    for _ in repeats:
        {}
    return clock() - began
"""


def compile_loop(statement: str, names: dict[str, Any]) -> Loop:
    """It gives the nanoseconds for n repeats, with no call of a function around each."""
    scope: dict[str, Any] = names | {"clock": time.perf_counter_ns}
    exec(_LOOP.format(statement), scope)
    loop: Loop = scope["loop"]
    return loop


async def _repeats(loop: Loop) -> int:
    n = 1
    # The lesser of two, since the first is cold and either may be interrupted.
    while (spent := min(await loop(n), await loop(n))) < BATCH / 8:
        n *= 8
    return max(1, n * BATCH // spent)


async def by_turns(loops: list[Loop]) -> list[float]:
    """The median nanoseconds for one repeat of each."""
    repeats = [await _repeats(loop) for loop in loops]
    samples: list[list[float]] = [[] for _ in loops]
    began = time.perf_counter_ns()
    for done in range(ROUNDS):
        if done >= FEWEST_ROUNDS and time.perf_counter_ns() - began > PATIENCE:
            break
        for loop, n, each in zip(loops, repeats, samples, strict=True):
            each.append(await loop(n) / n)
    return [statistics.median(each) for each in samples]
