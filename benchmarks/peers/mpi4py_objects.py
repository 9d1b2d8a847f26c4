"""The mpi4py side of ../objects.py. For a call, it receives, dispatches and replies."""

import asyncio
import sys
from pathlib import Path

from mpi4py import MPI
from mpi4py.util import pkl5

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import objects

comm, counter = MPI.COMM_WORLD, objects.Counter()
me, out_of_band = comm.rank, pkl5.Intracomm(comm)


def serve():
    name, arguments = comm.recv(source=1 - me)
    return getattr(counter, name)(*arguments)


async def ping_pong(n, obj):
    fastest = comm if obj is objects.SMALL else out_of_band
    for _ in range(n):
        fastest.send(fastest.recv(source=0) if me else obj, 1 - me)
        if me == 0:
            fastest.recv(source=1)


async def call(n):
    for _ in range(n):
        comm.send(serve() if me else ("add", ("word", 1)), 1 - me)
        if me == 0:
            comm.recv(source=1)


async def stream(n):
    for _ in range(n):
        sent = comm.isend(("add", ("word", 1)), 1 - me)
        serve()
        sent.wait()


async def barrier():
    comm.Barrier()


asyncio.run(objects.measure(me, barrier, ping_pong, call, stream))
