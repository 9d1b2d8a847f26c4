"""A barrier completes no transfers that have a context.

To mend it, await `ctx.quiet()` before the barrier.
"""

import numpy as np

import pgas


async def main(world: pgas.World) -> None:
    right = (world.my_pe + 1) % world.n_pes
    inbox = await world.zeros((), np.int64)

    async with world.context() as ctx:
        inbox.put(7, right, ctx=ctx)
        await world.barrier()
        received = int(inbox.local)

    assert received == 7, "the put has not arrived"


if __name__ == "__main__":
    pgas.run(main)
