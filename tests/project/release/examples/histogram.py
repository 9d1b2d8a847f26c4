"""A million random updates from each PE to a table that is dealt over all PEs, in one call."""

import numpy as np

import pgas

BINS_PER_PE, UPDATES = 10_000, 1_000_000


async def main(world: pgas.World) -> None:
    n = world.n_pes
    table = await world.zeros(BINS_PER_PE, np.int64)  # bin b is on PE b % n, at index b // n
    bins = np.random.default_rng(world.my_pe).integers(n * BINS_PER_PE, size=UPDATES)

    table.atomic_add(1, pe=bins % n, index=bins // n)
    await world.barrier()

    expected = await world.reduce(np.bincount(bins, minlength=n * BINS_PER_PE))
    assert np.array_equal(table.local, expected[world.my_pe :: n])
    fullest = await world.reduce(table.local.max(), "max")
    if world.my_pe == 0:
        print(f"{n * UPDATES} updates; the fullest bin has {fullest}")


if __name__ == "__main__":
    pgas.run(main)
