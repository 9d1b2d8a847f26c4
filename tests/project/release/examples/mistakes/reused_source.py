"""A put may read its `value` at any time until it is complete.

To mend it, await the put before filling the buffer again.
"""

import numpy as np

import pgas


async def main(world: pgas.World) -> None:
    right = (world.my_pe + 1) % world.n_pes
    rows = await world.zeros((2, 100), np.int64)

    buffer = np.empty(100, np.int64)
    for i in range(2):
        buffer[:] = i
        rows.put(buffer, right, index=i)
    await world.barrier()

    assert rows.local[:, 0].tolist() == [0, 1], "a row has another row's data"


if __name__ == "__main__":
    pgas.run(main)
