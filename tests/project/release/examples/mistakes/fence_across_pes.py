"""A fence orders what goes to one PE, and not what goes to two.

To mend it, await `world.quiet()` instead.
"""

import numpy as np

import pgas


async def main(world: pgas.World) -> None:
    right = (world.my_pe + 1) % world.n_pes
    left = (world.my_pe - 1) % world.n_pes
    outbox, ready = await world.zeros((), np.int64), await world.zeros((), np.int64)

    outbox.put(7, world.my_pe)
    world.fence()
    ready.atomic_set(1, right)

    await ready.wait_until("==", 1)
    assert await outbox.get(left) == 7, "the flag came before the data"


if __name__ == "__main__":
    pgas.run(main)
