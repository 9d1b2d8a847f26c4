"""The mpi4py side of ../programs.py. Prints one JSON object of median nanoseconds per solution.

It uses the calls on buffers throughout, which are faster than those on objects.
"""

import asyncio
import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from programs import ITERATIONS, N_CLUSTERS, measure, nearest, tally

comm = MPI.COMM_WORLD
number = np.zeros(1)


def total(term):
    number[0] = term
    comm.Allreduce(MPI.IN_PLACE, number)
    return number[0]


async def conjugate_gradient(rows, right_side):
    x, r, p = np.zeros_like(right_side), right_side.copy(), right_side.copy()
    whole = np.empty(rows.shape[1])
    norm = total(r @ r)
    for _ in range(ITERATIONS):
        comm.Allgather(p, whole)
        q = rows @ whole
        step = norm / total(p @ q)
        x += step * p
        r -= step * q
        previous, norm = norm, total(r @ r)
        p = r + norm / previous * p
    return x


async def transposed_fft(rows):
    n_rows = len(rows)
    blocks = np.fft.fft(rows).reshape(n_rows, comm.size, n_rows).swapaxes(0, 1).copy()
    columns = np.empty_like(blocks)
    comm.Alltoall(blocks, columns)
    return np.fft.fft(columns.reshape(-1, n_rows).T)


async def k_means(points):
    centres = points[:N_CLUSTERS].copy()
    comm.Bcast(centres)
    for _ in range(ITERATIONS):
        sums, counts = tally(points, centres)
        comm.Allreduce(MPI.IN_PLACE, sums)
        comm.Allreduce(MPI.IN_PLACE, counts)
        centres = sums / counts[:, None]
    return nearest(points, centres)


async def barrier():
    comm.Barrier()


asyncio.run(measure([conjugate_gradient, transposed_fft, k_means], (comm.rank, comm.size), barrier))
