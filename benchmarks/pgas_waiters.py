"""What a task costs among N and among 10 N that are parked on PE 0, and woken one by one.

The cost is that of parking it and of waking it. In a case that ends in _remote, PE 1 does the
waking, and a round trip is included. pingpong is the time of a round trip that has nothing to do
with the parked waits. Name cases to run only those. Run it on 2 PEs.
"""

import argparse
import asyncio
import json
import random
import statistics
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sampling import parse_with_cases

import pgas
from pgas_protocol.option_types import count_up_to

WIDTH = 4  # of a view in wait_until_any
ROUND_TRIPS = 2000
SAMPLES = 3  # at 10 N, and ten times as many at N
STOP = 1 << 62


class Stage(NamedTuple):
    """What one sample runs on."""

    world: pgas.World
    flags: pgas.SymmetricArray
    ball: pgas.SymmetricArray
    lock: pgas.Lock
    order: list[int]  # of parking, shuffled, since the oldest wait is the easiest to find
    seconds: float  # for waking, which would take minutes if each wake-up scanned every wait


class Kind(NamedTuple):
    wait: Callable[[pgas.SymmetricArray, int], Awaitable[object]]
    wake: Callable[[pgas.SymmetricArray, int], object]


DISTINCT = Kind(
    lambda flags, i: flags.wait_until("==", 1, index=i),
    lambda flags, i: flags.atomic_set(1, 0, index=i),
)
THRESHOLDS = Kind(
    lambda flags, i: flags.wait_until(">=", i + 1, index=0),
    lambda flags, i: flags.atomic_set(i + 1, 0, index=0),
)
ANY = Kind(
    lambda flags, i: flags[WIDTH * i : WIDTH * (i + 1)].wait_until_any("==", 1),
    lambda flags, i: flags.atomic_set(1, 0, index=WIDTH * i + i % WIDTH),
)


async def park(
    order: list[int], wait: Callable[[int], Awaitable[object]]
) -> list[asyncio.Task[None]]:
    """Task i is in `wait(i)`."""

    async def waiter(i: int) -> None:
        await wait(i)

    tasks = {i: asyncio.create_task(waiter(i)) for i in order}
    await asyncio.sleep(0)
    return [tasks[i] for i in range(len(order))]


async def dismiss(tasks: list[asyncio.Task[None]]) -> None:
    for task in reversed(tasks):  # or a lock would pass down its whole queue
        task.cancel()
    await asyncio.wait(tasks)


async def time_steps(n: int, step: Callable[[int], Awaitable[object]], seconds: float) -> float:
    """The mean of n steps, or of those that there is time for."""
    began = time.perf_counter()
    for i in range(n):
        await step(i)
        if (spent := time.perf_counter() - began) > seconds:
            break
    return spent / (i + 1)


async def serve(stage: Stage, answer: Callable[[int], object]) -> float:
    """PE 1 answers each step that PE 0 announces."""
    i = 0
    while await stage.ball.wait_until(">", i) != STOP:
        answer(i)
        i += 1
    return 0.0


async def waits(kind: Kind, is_remote: bool, stage: Stage) -> float:
    flags, n = stage.flags, len(stage.order)
    if stage.world.my_pe == 1:
        return await serve(stage, partial(kind.wake, flags))

    def step(i: int) -> Awaitable[None]:
        if is_remote:
            stage.ball.atomic_set(i + 1, 1)
        else:
            kind.wake(flags, i)
        return tasks[i]

    began = time.perf_counter()
    tasks = await park(stage.order, partial(kind.wait, flags))
    parking = (time.perf_counter() - began) / n
    waking = await time_steps(n, step, stage.seconds)
    await dismiss(tasks)
    return parking + waking


async def lock_queue(stage: Stage) -> float:
    n = len(stage.order)
    if stage.world.my_pe == 1:
        return 0.0

    async def take_a_turn(_: int) -> None:
        async with stage.lock:
            await asyncio.sleep(0)

    async with stage.lock:
        began = time.perf_counter()
        tasks = await park(list(range(n)), take_a_turn)
        parking = (time.perf_counter() - began) / n
    waking = await time_steps(n, tasks.__getitem__, stage.seconds)
    await dismiss(tasks)
    return parking + waking


async def pingpong(stage: Stage) -> float:
    ball = stage.ball
    if stage.world.my_pe == 1:
        return await serve(stage, lambda i: ball.atomic_set(i + 1, 0))

    def step(i: int) -> Awaitable[object]:
        ball.atomic_set(i + 1, 1)
        return ball.wait_until("==", i + 1)

    tasks = await park(stage.order, partial(DISTINCT.wait, stage.flags))
    round_trip = await time_steps(ROUND_TRIPS, step, stage.seconds)
    await dismiss(tasks)
    return round_trip


Case = Callable[[Stage], Awaitable[float]]
CASES: dict[str, Case] = {
    "distinct": partial(waits, DISTINCT, False),
    "distinct_remote": partial(waits, DISTINCT, True),
    "thresholds": partial(waits, THRESHOLDS, False),
    "thresholds_remote": partial(waits, THRESHOLDS, True),
    "any": partial(waits, ANY, False),
    "any_remote": partial(waits, ANY, True),
    "lock": lock_queue,
    "pingpong": pingpong,
}


async def sample(world: pgas.World, case: Case, n: int, seconds: float) -> float:
    flags, ball = await world.zeros(WIDTH * n, np.int64), await world.zeros((), np.int64)
    lock, order = await world.lock(), random.Random(0).sample(range(n), n)
    flags.local[:] = 0  # its pages are no cost of the waits
    await world.barrier()
    cost = await case(Stage(world, flags, ball, lock, order, seconds))
    if world.my_pe == 0:
        ball.atomic_set(STOP, 1)
    await world.barrier()
    for each in (flags, ball, lock):
        await each.free()
    return cost


async def main(world: pgas.World, options: argparse.Namespace) -> None:
    if world.n_pes != 2:
        raise SystemExit("run it on 2 PEs")
    nanoseconds: dict[str, int] = {}
    for name in options.cases:
        samples: dict[int, list[float]] = {1: [], 10: []}
        for factor in ([1] * 10 + [10]) * SAMPLES:
            n, seconds = options.tasks * factor, options.seconds * factor / 10
            samples[factor].append(await sample(world, CASES[name], n, seconds))
        few, many = (round(1e9 * statistics.median(each)) for each in samples.values())
        nanoseconds |= {f"{name} x1": few, f"{name} x10": many}
        if world.my_pe == 0 and not options.json:
            print(
                f"{name:17} {few:11,} ns among {options.tasks:,}, "
                f"{many:11,} ns among {10 * options.tasks:,}: ratio {many / few:.2f}",
                flush=True,
            )
    if world.my_pe == 0 and options.json:
        print(json.dumps(nanoseconds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", metavar="N", type=count_up_to(10**6), default=1000)
    parser.add_argument(
        "--seconds",
        type=float,
        default=0.5,
        help="stop waking a sample's 10 N tasks after this long, and its N after a tenth of it",
    )
    parser.add_argument("--json", action="store_true", help="print one object of nanoseconds")
    pgas.run(main, parse_with_cases(parser, CASES))
