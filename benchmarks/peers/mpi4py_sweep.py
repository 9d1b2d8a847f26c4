"""The mpi4py side of ../sweep.py. Prints one JSON object of median nanoseconds per call."""

import asyncio
import sys
from pathlib import Path

from mpi4py import MPI

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import sweep

comm = MPI.COMM_WORLD


async def barrier():
    comm.Barrier()


names, options = {"MPI": MPI, "comm": comm}, sweep.parse_options(__doc__)
asyncio.run(sweep.measure("mpi4py", names, (comm.rank, comm.size), barrier, options))
