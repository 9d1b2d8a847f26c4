"""The cases of peers/mpi4py_micro.py in pgas, timed in the same way.

Prints one JSON object of median nanoseconds per completed operation, Python loop included.
An argument K runs K times fewer repeats.
"""

import json
import statistics
import sys
import time

import numpy as np

import pgas

MIB = 1 << 20
TABLE, UPDATES = 10_000, 1_000_000
SAMPLES = 7


async def main(world: pgas.World, divisor: int) -> None:
    me = world.my_pe
    words, window = await world.zeros(MIB // 8, np.int64), await world.zeros(MIB // 8)
    flag, table = await world.zeros((), np.int64), await world.zeros(TABLE, np.int64)
    block, block_out = np.ones(MIB // 8), np.zeros(MIB // 8)
    owner, slot = np.random.default_rng(me).integers([[world.n_pes], [TABLE]], size=(2, UPDATES))

    async def put8(n: int) -> None:
        for _ in range(n):
            await words.put(1, 1, index=0)

    async def get8(n: int) -> None:
        for _ in range(n):
            await words.get(1, index=0)

    async def fetch_add(n: int) -> None:
        for _ in range(n):
            await words.atomic_fetch_add(1, 1, index=0)

    async def put1m(n: int) -> None:
        for _ in range(n):
            await window.put(block, 1)

    async def barrier(n: int) -> None:
        for _ in range(n):
            await world.barrier()

    async def pingpong(n: int) -> None:
        for i in range(1, n + 1):
            if me == 0:
                flag.atomic_set(i, 1)
                await flag.wait_until("==", i)
            elif me == 1:
                await flag.wait_until("==", i)
                flag.atomic_set(i, 0)

    async def reduce8(n: int) -> None:
        for _ in range(n):
            await world.reduce(1)

    async def reduce1m(n: int) -> None:
        for _ in range(n):
            await world.reduce(block, out=block_out)

    async def histogram1m(n: int) -> None:
        for _ in range(n):
            table.atomic_add(1, pe=owner, index=slot)
            await world.barrier()

    one_sided = {put8: 50_000, get8: 50_000, fetch_add: 50_000, put1m: 1000}
    together = {barrier: 50_000, pingpong: 20_000, reduce8: 20_000, reduce1m: 200, histogram1m: 3}
    nanoseconds = {}
    for case, most in (one_sided | together).items():
        repeats, samples = max(1, most // divisor), []
        for _ in range(SAMPLES):
            await world.barrier()
            began = time.perf_counter_ns()
            if me == 0 or case in together:
                await case(repeats)
            samples.append((time.perf_counter_ns() - began) / repeats)
        nanoseconds[case.__name__] = round(statistics.median(samples))
    if me == 0:
        print(json.dumps(nanoseconds))


if __name__ == "__main__":
    pgas.run(main, int(sys.argv[1]) if sys.argv[1:] else 1)
