"""A get may fill its `out` at any time until it is complete.

To mend it, await the get, or `world.quiet()`.
"""

import numpy as np

import pgas


async def main(world: pgas.World) -> None:
    right = (world.my_pe + 1) % world.n_pes
    data = await world.full(100, 7)

    copy = np.zeros(100, np.int64)
    data.get(right, out=copy)

    assert (copy == 7).all(), "the data has not come yet"


if __name__ == "__main__":
    pgas.run(main)
