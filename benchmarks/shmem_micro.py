"""The cost of small and large operations through shmem4py's interface.

It runs unchanged on the real shmem4py and under `pgasrun --shmem4py`, on two PEs or more. Prints
one JSON object of median nanoseconds per completed operation, Python loop included. `--divide K`
runs K times fewer repeats. compare.py runs it.
"""

import numpy as np
from sampling import BlockingLoop, make_parser, parse_with_cases, time_blocking_cases
from shmem4py import shmem

MIB = 1 << 20

me, n_pes = shmem.my_pe(), shmem.n_pes()
word, flag = shmem.zeros(1, np.int64), shmem.zeros(1, np.int64)
one, old = shmem.ones(1, np.int64), shmem.zeros(1, np.int64)
block, block_out = shmem.ones(MIB // 8), shmem.zeros(MIB // 8)
row, rows, rows_out = shmem.ones(64), shmem.ones(64 * n_pes), shmem.zeros(64 * n_pes)


def put8(n: int) -> None:
    for _ in range(n):
        shmem.put(word, one, 1)
        shmem.quiet()


def get8(n: int) -> None:
    for _ in range(n):
        shmem.get(old, word, 1)


def fetch_add(n: int) -> None:
    for _ in range(n):
        shmem.atomic_fetch_add(word, 1, 1)


def put1m(n: int) -> None:
    for _ in range(n):
        shmem.put(block_out, block, 1)
        shmem.quiet()


def barrier(n: int) -> None:
    for _ in range(n):
        shmem.barrier_all()


def pingpong(n: int) -> None:
    for i in range(1, n + 1):
        if me == 0:
            shmem.atomic_set(flag, i, 1)
            shmem.wait_until(flag, shmem.CMP_EQ, i)
        elif me == 1:
            shmem.wait_until(flag, shmem.CMP_EQ, i)
            shmem.atomic_set(flag, i, 0)
    flag[0] = 0


def reduce8(n: int) -> None:
    for _ in range(n):
        shmem.sum_reduce(old, one)


def reduce1m(n: int) -> None:
    for _ in range(n):
        shmem.sum_reduce(block_out, block)


def broadcast8(n: int) -> None:
    for _ in range(n):
        shmem.broadcast(old, one, 0)


def broadcast1m(n: int) -> None:
    for _ in range(n):
        shmem.broadcast(block_out, block, 0)


def fcollect512(n: int) -> None:
    for _ in range(n):
        shmem.fcollect(rows_out, row)


def collect512(n: int) -> None:
    for _ in range(n):
        shmem.collect(rows_out, row)


def alltoall512(n: int) -> None:
    for _ in range(n):
        shmem.alltoall(rows_out, rows)


def alltoall1m(n: int) -> None:
    for _ in range(n):
        shmem.alltoall(block_out, block, len(block) // n_pes)


ONE_SIDED: dict[BlockingLoop, int] = {put8: 50_000, get8: 50_000, fetch_add: 50_000, put1m: 1000}
TOGETHER: dict[BlockingLoop, int] = {
    barrier: 50_000,
    pingpong: 20_000,
    reduce8: 20_000,
    reduce1m: 200,
}
TOGETHER |= dict.fromkeys([broadcast8, fcollect512, collect512, alltoall512], 10_000)
TOGETHER |= {broadcast1m: 200, alltoall1m: 200}

options = parse_with_cases(make_parser(__doc__), [case.__name__ for case in ONE_SIDED | TOGETHER])
time_blocking_cases(options, me, shmem.barrier_all, ONE_SIDED, TOGETHER)
