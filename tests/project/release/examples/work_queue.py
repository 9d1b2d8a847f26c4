"""PEs take jobs from a shared counter, while another task on PE 0 draws a progress bar."""

import asyncio
import math

import numpy as np
from tqdm import tqdm

import pgas

JOBS, JOB_SIZE = 100, 100_000
PRIMES_BELOW_TEN_MILLION = 664_579


def count_primes(job: int) -> int:
    low = job * JOB_SIZE
    is_prime = np.arange(low, low + JOB_SIZE) > 1
    for factor in range(2, math.isqrt(low + JOB_SIZE) + 1):
        is_prime[max(factor * factor - low, -low % factor) :: factor] = False
    return int(is_prime.sum())


async def show_progress(finished: pgas.SymmetricArray) -> None:
    with tqdm(total=JOBS, unit="job", disable=None) as bar:  # drawn only on a terminal
        shown = 0
        while shown < JOBS:
            count = await finished.wait_until(">", shown)
            bar.update(count - shown)
            shown = count


async def main(world: pgas.World) -> None:
    taken, finished = await world.zeros((), np.int64), await world.zeros((), np.int64)
    primes = 0
    async with asyncio.TaskGroup() as tasks:
        if world.my_pe == 0:
            tasks.create_task(show_progress(finished))
        while (job := await taken.atomic_fetch_add(1, pe=0)) < JOBS:
            primes += count_primes(job)
            finished.atomic_add(1, pe=0)

    total = await world.reduce(primes)
    assert total == PRIMES_BELOW_TEN_MILLION
    if world.my_pe == 0:
        print(f"there are {total} primes below {JOBS * JOB_SIZE}")


if __name__ == "__main__":
    pgas.run(main)
