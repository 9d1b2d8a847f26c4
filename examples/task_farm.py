"""A task farm. PE 0 hands each task to whichever PE is free, and one task fails."""

import asyncio
import math

import pgas

TASKS = [10, 30_000, 20, -1, 15_000, 40, 50, 25_000, 60, 70]


def count_bits(n: int) -> int:
    return math.factorial(n).bit_length()


async def main(world: pgas.World) -> None:
    worker = await world.expose(count_bits)
    if world.my_pe != 0:
        return  # it goes on serving until every PE is leaving

    waiting, results, failures = list(TASKS), {}, {}

    async def keep_busy(pe: int) -> None:
        while waiting:
            task = waiting.pop()
            try:
                results[task] = await worker.on(pe)(task)
            except ValueError as error:
                failures[task] = error

    await asyncio.gather(*map(keep_busy, range(1, world.n_pes) or [0]))
    assert results == {task: count_bits(task) for task in TASKS if task >= 0}
    assert list(failures) == [-1]
    print(f"{len(results)} tasks done; task -1 failed: {failures[-1]}")


if __name__ == "__main__":
    pgas.run(main)
