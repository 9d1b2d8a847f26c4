"""The exchanges of ../pgas_global_arrays.py, with derived types, on two ranks."""

import asyncio
import json
import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from global_timing import BLOCK, Timer

comm, timer = MPI.COMM_WORLD, Timer(__doc__)


async def barrier():
    comm.Barrier()


def slab(array, axis, start, length):
    lengths, starts = list(array.shape), [0, 0]
    lengths[axis], starts[axis] = length, start
    return MPI.DOUBLE.Create_subarray(array.shape, lengths, starts).Commit()


async def main():
    for axis, cut in enumerate(("rows", "columns")):
        padded = np.zeros((BLOCK + 2, BLOCK) if axis == 0 else (BLOCK, BLOCK + 2))
        edge, halo = (1, 0) if comm.rank else (BLOCK, BLOCK + 1)
        names = {"comm": comm, "other": 1 - comm.rank}
        names["edge"], names["halo"] = ([padded, 1, slab(padded, axis, i, 1)] for i in (edge, halo))
        statement = "comm.Sendrecv(edge, other, 0, halo, other)"
        await timer.time(f"halo {cut}", statement, names, barrier)

    height, width = (length // 2 for length in timer.redistributed)
    rows, columns = np.ones((height, 2 * width)), np.ones((2 * height, width))
    names = {
        "comm": comm,
        "sent": [rows, [1, 1], [0, 0], [slab(rows, 1, i * width, width) for i in range(2)]],
        "received": [columns, [height * width] * 2, [0, 8 * height * width], [MPI.DOUBLE] * 2],
    }
    await timer.time("redistribute", "comm.Alltoallw(sent, received)", names, barrier)
    if comm.rank == 0:
        print(json.dumps(timer.figures))


asyncio.run(main())
