"""`quiet` only gives a request. Nothing is complete until that is.

To mend it, await it.
"""

import numpy as np

import pgas


async def main(world: pgas.World) -> None:
    right = (world.my_pe + 1) % world.n_pes
    inbox = await world.zeros((), np.int64)

    inbox.put(7, right)
    world.quiet()
    await world.sync()

    assert inbox.local == 7, "the put has not arrived"


if __name__ == "__main__":
    pgas.run(main)
