"""What PE 1 uses: its peak memory, and its share of a core while PE 0 keeps it waiting.

The argument is the length of each wait, in seconds. Prints one JSON object.
"""

import asyncio
import json
import sys
import time

import numpy as np
import resident

import pgas


async def share_of_a_core(wait: pgas.Request[object]) -> float:
    began, used = time.perf_counter(), time.process_time()  # of all its threads
    await wait
    return (time.process_time() - used) / (time.perf_counter() - began)


async def main(world: pgas.World, seconds: float) -> None:
    flag, word = await world.zeros((), np.int64), await world.zeros((), np.int64)
    await word.put(await world.reduce(1), 1 - world.my_pe)
    await world.barrier()
    if world.my_pe == 0:
        await asyncio.sleep(seconds)
        await flag.atomic_set(1, 1)
        await asyncio.sleep(seconds)
        await world.barrier()
    else:
        in_wait = await share_of_a_core(flag.wait_until("==", 1))
        in_barrier = await share_of_a_core(world.barrier())
        print(json.dumps({"bytes": resident.peak(), "wait_until": in_wait, "barrier": in_barrier}))


if __name__ == "__main__":
    pgas.run(main, float(sys.argv[1]))
