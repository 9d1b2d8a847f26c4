"""The small cases of peers/oshmem_micro.c as Numba kernels, timed in the same way.

Prints one JSON object of median nanoseconds per operation. `--divide K` runs K times fewer repeats.
Name cases to run only those.
"""

import json

import numba
import numpy as np
from sampling import MICRO_SAMPLES, make_parser, median_nanoseconds, parse_with_cases

import pgas
from pgas import SymmetricArray, World, jit

N_WORDS = 1 << 16


@numba.njit(nogil=True)
def put8(world: World, words: SymmetricArray, n: int) -> None:
    for _ in range(n):
        jit.put(words, 1, 1, 0)
        jit.quiet(world)


@numba.njit(nogil=True)
def get8(world: World, words: SymmetricArray, n: int) -> None:
    for _ in range(n):
        jit.get(words, 1, 0)


@numba.njit(nogil=True)
def fetch_add(world: World, words: SymmetricArray, n: int) -> None:
    for _ in range(n):
        jit.atomic_fetch_add(words, 1, 1, 0)


@numba.njit(nogil=True)
def add_stream(world: World, words: SymmetricArray, n: int) -> None:
    for i in range(n):
        jit.atomic_add(words, 1, 1, i % N_WORDS)
    jit.quiet(world)


@numba.njit(nogil=True)
def barrier(world: World, words: SymmetricArray, n: int) -> None:
    for _ in range(n):
        jit.barrier(world)


@numba.njit(nogil=True)
def pingpong(world: World, words: SymmetricArray, n: int) -> None:
    for i in range(1, n + 1):
        if world.my_pe == 0:
            jit.atomic_set(words, i, 1, 0)
            jit.wait_until(words, "==", i, 0)
        elif world.my_pe == 1:
            jit.wait_until(words, "==", i, 0)
            jit.atomic_set(words, i, 0, 0)


@numba.njit(nogil=True)
def reduce8(world: World, words: SymmetricArray, n: int) -> None:
    for _ in range(n):
        jit.reduce(world, 1)


ONE_SIDED = {put8: 50_000, get8: 50_000, fetch_add: 50_000, add_stream: 4_000_000}
TOGETHER = {barrier: 50_000, pingpong: 20_000, reduce8: 20_000}
CASES = {kernel.__name__: (kernel, n) for kernel, n in (ONE_SIDED | TOGETHER).items()}


async def measure(world: World, words: SymmetricArray, name: str, divisor: int) -> float:
    kernel, repeats = CASES[name]
    kernel(world, words, 0)  # compiles it

    async def reset() -> None:
        await world.barrier()
        words.local[0] = 0
        await world.barrier()

    async def loop(n: int) -> None:
        if world.my_pe == 0 or kernel in TOGETHER:
            kernel(world, words, n)

    return await median_nanoseconds(loop, repeats // divisor, reset, n_samples=MICRO_SAMPLES)


async def main(world: World, divisor: int, names: list[str]) -> None:
    words = await world.zeros(N_WORDS, np.int64)
    nanoseconds = {name: await measure(world, words, name, divisor) for name in names}
    if world.my_pe == 0:
        print(json.dumps(nanoseconds))


if __name__ == "__main__":
    options = parse_with_cases(make_parser(__doc__), CASES)
    pgas.run(main, options.divide, options.cases)
