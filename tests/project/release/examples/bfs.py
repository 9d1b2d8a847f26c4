"""Breadth-first search of a random graph. Vertex v is on PE v % n, at index v // n."""

import numpy as np

import pgas

VERTICES_PER_PE, DEGREE = 50_000, 4
UNSEEN = np.iinfo(np.int32).max


async def main(world: pgas.World) -> None:
    n = world.n_pes
    rng = np.random.default_rng(world.my_pe)
    neighbours = rng.integers(n * VERTICES_PER_PE, size=(VERTICES_PER_PE, DEGREE))
    distance = await world.full(VERTICES_PER_PE, UNSEEN, np.int32)

    level, reached = 0, np.array([0])
    while await world.reduce(reached.size):
        distance.atomic_min(level, reached % n, index=reached // n)
        await world.barrier()
        reached = neighbours[distance.local == level]
        level += 1

    # The distances are right if each is one more than the smallest that has an edge to it.
    best = np.full(n * VERTICES_PER_PE, UNSEEN)
    seen = distance.local != UNSEEN
    np.minimum.at(best, neighbours[seen], distance.local[seen, np.newaxis] + 1)
    best[0] = 0
    best = await world.reduce(best, "min")
    assert np.array_equal(distance.local, best[world.my_pe :: n])
    if world.my_pe == 0:
        print(f"reached {np.sum(best != UNSEEN)} of {len(best)} vertices in {level - 1} levels")


if __name__ == "__main__":
    pgas.run(main)
