"""A million random reads by each PE from a table that is dealt over all PEs, in one call."""

import numpy as np

import pgas

ENTRIES_PER_PE, READS = 10_000, 1_000_000


async def main(world: pgas.World) -> None:
    n = world.n_pes
    mine = np.arange(world.my_pe, n * ENTRIES_PER_PE, n)  # entry e is on PE e % n, at index e // n
    squares = await world.array(mine**2)
    wanted = np.random.default_rng(world.my_pe).integers(n * ENTRIES_PER_PE, size=READS)

    found = await squares.get(wanted % n, index=wanted // n)

    assert np.array_equal(found, wanted**2)
    if world.my_pe == 0:
        print(f"the squares of {wanted[:3]} are {found[:3]}")


if __name__ == "__main__":
    pgas.run(main)
