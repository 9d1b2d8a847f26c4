"""What one of N items costs PE 0, in time and in the growth of its peak memory.

The arguments are the kind of item and N, which is per PE. Prints one JSON object.
"""

import contextlib
import io
import json
import sys
import time

import numpy as np
import resident

import pgas
from pgas.bench.isx.__main__ import main as isx

TABLE = 10_000


async def keys(world: pgas.World, n: int) -> float:
    """Under weak_iso, since the histogram of the other modes outweighs the keys."""
    sys.argv[1:] = ["--scaling", "weak_iso", "--keys", str(n), "--json"]
    with contextlib.redirect_stdout(io.StringIO()) as report:
        await isx(world)
    return float(json.loads(report.getvalue())["seconds"]["total"]) if world.my_pe == 0 else 0.0


async def updates(world: pgas.World, n: int) -> float:
    table = await world.zeros(TABLE, np.int64)
    generator = np.random.default_rng(world.my_pe)
    owner, slot = generator.integers(world.n_pes, size=n), generator.integers(TABLE, size=n)
    await world.barrier()
    began = time.perf_counter()
    table.atomic_add(1, pe=owner, index=slot)
    await world.barrier()
    return time.perf_counter() - began


async def arrays(world: pgas.World, n: int) -> float:
    began = time.perf_counter()
    for array in [await world.full(8, 1) for _ in range(n)]:
        await array.free()
    return time.perf_counter() - began


async def gets(world: pgas.World, n: int) -> float:
    table, other = await world.zeros(TABLE, np.int64), 1 - world.my_pe
    began = time.perf_counter()
    for request in [table.get(other, index=i % TABLE) for i in range(n)]:
        await request
    return time.perf_counter() - began


KINDS = {kind.__name__: kind for kind in (keys, updates, arrays, gets)}


async def main(world: pgas.World, kind: str, n: int) -> None:
    await KINDS[kind](world, 10)  # imports and connections are no cost of the items
    await world.barrier()
    resident.forget_peak()
    before = resident.peak()
    seconds = await KINDS[kind](world, n)
    if world.my_pe == 0:
        print(json.dumps({"seconds": seconds / n, "bytes": (resident.peak() - before) / n}))


if __name__ == "__main__":
    pgas.run(main, sys.argv[1], int(sys.argv[2]))
