"""The pgas side of programs.py. Prints one JSON object of median nanoseconds per solution."""

from functools import partial

import numpy as np
from programs import ITERATIONS, N_CLUSTERS, Array, Solver, measure, nearest, tally

import pgas


async def conjugate_gradient(world: pgas.World, rows: Array, right_side: Array) -> Array:
    x, r, p = np.zeros_like(right_side), right_side.copy(), right_side.copy()
    norm = await world.reduce(r @ r)
    for _ in range(ITERATIONS):
        q = rows @ await world.collect(p)
        step = norm / await world.reduce(p @ q)
        x += step * p
        r -= step * q
        previous, norm = norm, await world.reduce(r @ r)
        p = r + norm / previous * p
    return x


async def transposed_fft(world: pgas.World, rows: Array) -> Array:
    n_rows = len(rows)
    blocks = np.fft.fft(rows).reshape(n_rows, world.n_pes, n_rows).swapaxes(0, 1)
    columns = await world.alltoall(blocks)
    return np.fft.fft(columns.reshape(-1, n_rows).T)


async def k_means(world: pgas.World, points: Array) -> Array:
    centres = await world.broadcast(points[:N_CLUSTERS])
    for _ in range(ITERATIONS):
        sums, counts = tally(points, centres)
        centres = await world.reduce(sums) / (await world.reduce(counts))[:, None]
    return nearest(points, centres)


async def main(world: pgas.World) -> None:
    solvers: list[Solver] = [
        partial(conjugate_gradient, world),
        partial(transposed_fft, world),
        partial(k_means, world),
    ]
    await measure(solvers, (world.my_pe, world.n_pes), world.barrier)


if __name__ == "__main__":
    pgas.run(main)
