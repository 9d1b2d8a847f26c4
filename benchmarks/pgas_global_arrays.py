"""Global arrays on two PEs: exchanges, selections or files.

Prints one JSON object of median nanoseconds for each call, and of bytes for "memory".
"""

import json
import tempfile
from typing import Any

import numpy as np
import resident
from global_timing import BLOCK, Timer

import pgas

GRIDS = {"rows": (2, 1), "columns": (1, 2)}
# On a global array; and the same on a symmetric one, whose parts are its blocks
SELECTIONS = {
    "small put": ("await g[70, 3].put(1.0)", "await a.put(1.0, 1, index=(6, 3))"),
    "small add": (
        "await g[70, 3].atomic_fetch_add(1.0)",
        "await a.atomic_fetch_add(1.0, 1, index=(6, 3))",
    ),
    "small get": (
        "await g[64:72, :8].get(out=tile)",
        "await a.get(1, index=(slice(8), slice(8)), out=tile)",
    ),
    "scattered put": ("await table[keys].put(ones)", "await parts.put(ones, pes, index=slots)"),
    "scattered add": (
        "await table[keys].atomic_add(ones)",
        "await parts.atomic_add(ones, pes, index=slots)",
    ),
}


async def exchanges(world: pgas.World, timer: Timer) -> None:
    for cut, grid in GRIDS.items():
        shape = (grid[0] * BLOCK, grid[1] * BLOCK)
        halo = (grid[0] - 1, grid[1] - 1)
        g = await pgas.GlobalArray.zeros(world, shape, grid=grid, halo=halo)
        await timer.time(f"halo {cut}", "await g.update_halo()", {"g": g}, world.barrier)
    names = {
        cut: await pgas.GlobalArray.zeros(world, timer.redistributed, grid=grid)
        for cut, grid in GRIDS.items()
    }
    await timer.time("redistribute", "await rows.redistribute(out=columns)", names, world.barrier)


async def selections(world: pgas.World, timer: Timer) -> None:
    part = timer.n_updates
    keys = np.random.default_rng(0).integers(0, 2 * part, timer.n_updates)
    names = {
        "g": await pgas.GlobalArray.zeros(world, (2 * BLOCK, BLOCK)),
        "a": await world.zeros((BLOCK, BLOCK)),
        "table": await pgas.GlobalArray.zeros(world, 2 * part, np.int64),
        "parts": await world.zeros(part, np.int64),
        "tile": np.zeros((8, 8)),
        "keys": keys,
        "pes": keys // part,
        "slots": keys % part,
        "ones": np.ones_like(keys),
    }
    for case, statements in SELECTIONS.items():
        statement = statements[timer.options.symmetric] if world.my_pe == 0 else "pass"
        await timer.time(case, statement, names, world.barrier)


async def files(world: pgas.World, timer: Timer) -> None:
    growths = []
    loaded: list[pgas.GlobalArray] = []

    async def free_the_last() -> None:
        await (loaded.pop().free() if loaded else world.barrier())

    with tempfile.TemporaryDirectory() as folder:
        path = await world.broadcast_object(f"{folder}/array.npy")
        for cut, grid in GRIDS.items():
            g = await pgas.GlobalArray.zeros(world, timer.saved, grid=grid)
            g.local[...] = 1
            names: dict[str, Any] = {"pgas": pgas, "world": world, "g": g, "loaded": loaded}
            names |= {"path": path, "grid": grid}
            resident.forget_peak()
            with_one_block = resident.peak()
            await timer.time(f"file save {cut}", "await g.save(path)", names, world.barrier)
            await g.free()
            load = "loaded.append(await pgas.GlobalArray.load(world, path, grid=grid))"
            await timer.time(f"file load {cut}", load, names, free_the_last)
            await free_the_last()
            growths.append(resident.peak() - with_one_block)
    timer.figures["memory"] = await world.reduce(max(growths), "max")


async def main(world: pgas.World, timer: Timer) -> None:
    groups = {"exchanges": exchanges, "selections": selections, "files": files}
    await groups[timer.options.group](world, timer)
    if world.my_pe == 0:
        print(json.dumps(timer.figures))


if __name__ == "__main__":
    pgas.run(main, Timer(__doc__))
