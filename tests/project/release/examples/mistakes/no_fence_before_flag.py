"""A flag may overtake the data that it announces.

To mend it, call `world.fence()` between the two, or use `put_signal`.
"""

import numpy as np

import pgas


async def main(world: pgas.World) -> None:
    right = (world.my_pe + 1) % world.n_pes
    data, flag = await world.zeros(100, np.int64), await world.zeros((), np.int64)

    data.put(7, right)
    flag.atomic_set(1, right)

    await flag.wait_until("==", 1)
    assert (data.local == 7).all(), "the flag came before the data"


if __name__ == "__main__":
    pgas.run(main)
