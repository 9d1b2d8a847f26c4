"""The cases of peers/mpi4py_micro.py in pgas, timed in the same way.

Prints one JSON object of median nanoseconds per completed operation, Python loop included.
`--divide K` runs K times fewer repeats. Name cases to run only those; put8_stream, which the peers
lack, runs only when named.
"""

import json

import numpy as np
from sampling import MICRO_SAMPLES, make_parser, median_nanoseconds, parse_with_cases

import pgas

MIB = 1 << 20
TABLE, UPDATES = 10_000, 1_000_000
ONE_SIDED = {"put8": 50_000, "get8": 50_000, "fetch_add": 50_000, "put1m": 1000}
TOGETHER = {
    "barrier": 50_000,
    "pingpong": 20_000,
    "reduce8": 20_000,
    "reduce64": 2000,
    "reduce1m": 200,
    "histogram1m": 3,
}
REPEATS = ONE_SIDED | TOGETHER | {"put8_stream": 400_000}


async def main(world: pgas.World, divisor: int, names: list[str]) -> None:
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

    async def reduce64(n: int) -> None:
        few, few_out = block[:8], block_out[:8]
        for _ in range(n):
            await world.reduce(few, out=few_out)

    async def reduce1m(n: int) -> None:
        for _ in range(n):
            await world.reduce(block, out=block_out)

    async def histogram1m(n: int) -> None:
        for _ in range(n):
            table.atomic_add(1, pe=owner, index=slot)
            await world.barrier()

    async def put8_stream(n: int) -> None:
        for i in range(n):
            words.put(1, 1, index=i & 0xFFFF)
        await world.quiet()

    one_sided = [put8, get8, fetch_add, put1m, put8_stream]
    together = [barrier, pingpong, reduce8, reduce64, reduce1m, histogram1m]
    cases = {case.__name__: case for case in one_sided + together}
    nanoseconds = {}
    for name in names:
        loop = cases[name] if me == 0 or name in TOGETHER else None
        nanoseconds[name] = await median_nanoseconds(
            loop, REPEATS[name] // divisor, world.barrier, n_samples=MICRO_SAMPLES
        )
    if me == 0:
        print(json.dumps(nanoseconds))


if __name__ == "__main__":
    options = parse_with_cases(make_parser(__doc__), REPEATS, default=ONE_SIDED | TOGETHER)
    pgas.run(main, options.divide, options.cases)
