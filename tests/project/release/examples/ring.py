"""A token goes round a ring of PEs, and each adds its number on the way."""

import numpy as np

import pgas

LAPS = 100


async def main(world: pgas.World) -> None:
    token = await world.zeros((), np.int64)
    arrivals = await world.zeros((), np.int64)
    right = (world.my_pe + 1) % world.n_pes

    for lap in range(1, LAPS + 1):
        if world.my_pe != 0:
            await arrivals.wait_until("==", lap)
        token.put_signal(token.local + world.my_pe, right, signal=arrivals)
        if world.my_pe == 0:
            await arrivals.wait_until("==", lap)

    if world.my_pe == 0:
        print(f"after {LAPS} laps the token is {token.local}")
        assert token.local == LAPS * sum(range(world.n_pes))


if __name__ == "__main__":
    pgas.run(main)
