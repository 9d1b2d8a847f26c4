"""Heat spreads through a plate. Each PE has a band of rows, and sends its edges next door."""

import numpy as np
from shmem4py import shmem

ROWS, COLUMNS, STEPS = 60, 32, 50

me, n_pes = shmem.my_pe(), shmem.n_pes()
tallest = -(-ROWS // n_pes)
height = len(range(ROWS)[me * tallest :][:tallest])
grid = shmem.zeros((tallest + 2, COLUMNS), np.int64)  # integers, so that any layout gives one sum
grid[1 : height + 1, 0] = 1_000_000
if me == 0:
    grid[0] = 500_000

for _ in range(STEPS):
    shmem.barrier_all()
    if me > 0:
        shmem.put(grid[tallest + 1], grid[1], me - 1)
    if me < n_pes - 1:
        shmem.put(grid[0], grid[height], me + 1)
    shmem.barrier_all()
    band = grid[: height + 2]
    band[1:-1, 1:-1] = (band[:-2, 1:-1] + band[2:, 1:-1] + band[1:-1, :-2] + band[1:-1, 2:]) // 4

mine, total = shmem.full(1, grid[1 : height + 1].sum()), shmem.zeros(1, np.int64)
shmem.sum_reduce(total, mine)
if me == 0:
    print(f"after {STEPS} steps the plate holds {total[0]}")
