"""A fence orders puts and atomics, but no gets.

To mend it, await the put, or `world.quiet()`.
"""

import numpy as np

import pgas


async def main(world: pgas.World) -> None:
    right = (world.my_pe + 1) % world.n_pes
    cell = await world.zeros((), np.int64)

    cell.put(7, right)
    world.fence()

    assert await cell.get(right) == 7, "the get overtook the put"


if __name__ == "__main__":
    pgas.run(main)
