"""The loop that times a case, in pgas and in mpi4py alike."""

import statistics
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

SAMPLES = 5

Barrier: TypeAlias = Callable[[], Awaitable[None]]
Loop: TypeAlias = Callable[[int], Awaitable[None]]  # takes the number of repeats


def compile_loop(statement: str, names: dict[str, Any], local: str = "") -> Loop:
    """So that no call of a function is timed with it. It may assign to the name `local`."""
    parameters = f"n, {local}={local}" if local else "n"
    exec(f"async def loop({parameters}):\n    for _ in range(n):\n        {statement}", names)
    loop: Loop = names["loop"]
    return loop


async def median_nanoseconds(loop: Loop | None, repeats: int, barrier: Barrier) -> int:
    """For each repeat, until all PEs are done. One with no loop only waits for the others."""
    repeats, samples = max(1, repeats), []
    for _ in range(SAMPLES):
        await barrier()
        began = time.perf_counter_ns()
        if loop is not None:
            await loop(repeats)
        await barrier()
        samples.append((time.perf_counter_ns() - began) / repeats)
    return round(statistics.median(samples))
