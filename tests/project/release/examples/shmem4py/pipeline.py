"""Counts the paths through a lattice. Each PE has some columns, and a wave of rows passes along."""

import numpy as np
from shmem4py import shmem

ROWS, COLUMNS, MODULUS = 200, 60, 1_000_003

me, n_pes = shmem.my_pe(), shmem.n_pes()
from_left = shmem.ones(ROWS, np.int64)
rows_ready = shmem.full(1, ROWS if me == 0 else 0, np.int64)
row = np.ones(len(range(me, COLUMNS, n_pes)), np.int64)

for i in range(ROWS):
    shmem.wait_until(rows_ready, shmem.CMP_GT, i)
    row = (from_left[i] + row.cumsum()) % MODULUS
    if me < n_pes - 1:
        shmem.put(from_left[i : i + 1], row[-1:], me + 1)
        shmem.fence()
        shmem.atomic_inc(rows_ready, me + 1)

if me == n_pes - 1:
    print(f"{row[-1]} paths, modulo {MODULUS}")
