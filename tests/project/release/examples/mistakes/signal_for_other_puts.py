"""A signal vouches for the data of its own call, and for no other.

To mend it, call `world.fence()` before `put_signal`.
"""

import numpy as np

import pgas


async def main(world: pgas.World) -> None:
    right = (world.my_pe + 1) % world.n_pes
    header, body = await world.zeros((), np.int64), await world.zeros(100, np.int64)
    arrived = await world.zeros((), np.int64)

    body.put(7, right)
    header.put_signal(100, right, signal=arrived)

    await arrived.wait_until("==", 1)
    assert (body.local == 7).all(), "the header came before the body"


if __name__ == "__main__":
    pgas.run(main)
