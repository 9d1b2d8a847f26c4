"""Transposes a matrix of which each PE has a band of rows, by getting a tile from every PE."""

import numpy as np
from shmem4py import shmem

ORDER = 60  # a multiple of the number of PEs

me, n_pes = shmem.my_pe(), shmem.n_pes()
side = ORDER // n_pes
rows = np.arange(ORDER * ORDER, dtype=float).reshape(ORDER, ORDER)[me * side :][:side]
tiles = shmem.array(np.stack(np.hsplit(rows, n_pes)))  # each is contiguous

transposed, tile = np.empty((side, ORDER)), np.empty((side, side))
for step in range(n_pes):
    pe = (me + step) % n_pes
    shmem.get(tile, tiles[me], pe)
    transposed[:, pe * side : (pe + 1) * side] = tile.T

band, whole = shmem.array(transposed), shmem.empty((ORDER, ORDER))
shmem.fcollect(whole, band)
if me == 0:
    print("the first row starts", whole[0, :4].tolist())
    print("weighted sum:", (whole * np.arange(ORDER)).sum())
for block in (whole, band, tiles):
    shmem.free(block)
