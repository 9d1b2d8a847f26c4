"""Two puts land in any order, even in the same place.

To mend it, call `world.fence()` between them.
"""

import pgas


async def main(world: pgas.World) -> None:
    right = (world.my_pe + 1) % world.n_pes
    data = await world.full(100, -1)

    data.put(0, right)  # clear it all,
    data.put(7, right, index=slice(0, 10))  # and then fill the start
    await world.barrier()

    assert data.local[0] == 7, "the first put landed last"


if __name__ == "__main__":
    pgas.run(main)
