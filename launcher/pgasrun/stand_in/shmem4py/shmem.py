"""`shmem4py.shmem` is `pgas.shmem` itself."""

import sys

import pgas.shmem

sys.modules[__name__] = pgas.shmem
