"""Moves money between accounts on all PEs. A lock keeps each get, sum and put together."""

import numpy as np
from shmem4py import shmem

PAYMENTS = 120

me, n_pes = shmem.my_pe(), shmem.n_pes()
account, n_paid = shmem.full(1, 1000, np.int64), shmem.zeros(1, np.int64)
lock, balance = shmem.Lock(), np.empty(1, np.int64)

while (payment := shmem.atomic_fetch_inc(n_paid, 0)) < PAYMENTS:
    with lock:
        for pe, amount in ((payment % n_pes, -payment), (payment // 7 % n_pes, payment)):
            shmem.get(balance, account, pe)
            shmem.put(account, balance + amount, pe)
            shmem.quiet()
shmem.barrier_all()
lock.destroy()

if me == 0:
    for pe in range(n_pes):
        print(f"PE {pe} has {shmem.atomic_fetch(account, pe)}")
