"""Kernels search a random graph breadth first, and claim vertices by remote compare-and-swap.

Vertex v is on PE v % n, at index v // n. It needs Numba.
"""

import numba
import numpy as np
from numpy.typing import NDArray

import pgas
from pgas import jit

VERTICES_PER_PE, DEGREE = 500, 4
UNSEEN, FAR = -1, 2**62


@numba.njit(nogil=True, cache=True)
def search(
    world: pgas.World,
    neighbours: NDArray[np.int64],
    distance: pgas.SymmetricArray,
    queue: pgas.SymmetricArray,
    tail: pgas.SymmetricArray,
) -> int:
    """From vertex 0. Gives the number of levels."""

    def visit(vertex: int, level: int) -> None:
        pe, index = vertex % world.n_pes, vertex // world.n_pes
        # Of all the PEs that find a vertex, one wins it, and adds it to its owner's queue.
        if jit.atomic_compare_swap(distance, UNSEEN, level, pe, index) == UNSEEN:
            jit.put(queue, index, pe, jit.atomic_fetch_add(tail, 1, pe))

    if world.my_pe == 0:
        visit(0, 0)
    level = start = 0
    while True:
        jit.barrier(world)
        stop = jit.atomic_fetch(tail, world.my_pe)
        if jit.reduce(world, stop - start) == 0:  # nobody adds more until all have read their tails
            return level
        level += 1
        for index in queue.local[start:stop]:
            for vertex in neighbours[index]:
                visit(vertex, level)
        start = stop


async def main(world: pgas.World) -> None:
    n = world.n_pes
    rng = np.random.default_rng(world.my_pe)
    neighbours = rng.integers(n * VERTICES_PER_PE, size=(VERTICES_PER_PE, DEGREE))
    distance = await world.full(VERTICES_PER_PE, UNSEEN, np.int64)
    queue, tail = await world.empty(VERTICES_PER_PE, np.int64), await world.zeros((), np.int64)

    levels = search(world, neighbours, distance, queue, tail)

    # The distances are right if each is one more than the smallest that has an edge to it.
    best = np.full(n * VERTICES_PER_PE, FAR)
    seen = distance.local != UNSEEN
    np.minimum.at(best, neighbours[seen], distance.local[seen, np.newaxis] + 1)
    best[0] = 0
    best = await world.reduce(best, "min")
    assert np.array_equal(distance.local, np.where(best < FAR, best, UNSEEN)[world.my_pe :: n])
    if world.my_pe == 0:
        print(f"reached {np.sum(best < FAR)} of {len(best)} vertices in {levels} levels")


if __name__ == "__main__":
    pgas.run(main)
