"""Every PE draws a ticket from a counter on PE 0, and tells all the others which it got."""

import numpy as np

import pgas


async def main(world: pgas.World) -> None:
    inbox = await world.zeros(world.n_pes, np.int64)  # one such array on every PE
    tickets = await world.zeros((), np.int64)

    ticket = await tickets.atomic_fetch_add(1, pe=0)  # awaited: done at the target
    for pe in range(world.n_pes):
        inbox.put(ticket, pe, index=world.my_pe)  # not awaited: under way
    await world.barrier()  # completes them, then waits for every PE

    print(world.my_pe, inbox.local)
    assert sorted(inbox.local) == list(range(world.n_pes))


if __name__ == "__main__":
    pgas.run(main)
