"""Conjugate gradients for Poisson's equation, with a checkpoint that any number of PEs can resume.

pgasrun -n 4 conjugate_gradient.py state.npy --steps 60      stops early
pgasrun -n 3 conjugate_gradient.py state.npy                 goes on from there
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import pgas

SIZE, TOLERANCE, BETWEEN_CHECKPOINTS = 96, 1e-9, 50
Field = NDArray[np.float64]


def poisson(p: Field) -> Field:
    """The matrix times a field that has a halo."""
    return 4 * p[1:-1, 1:-1] - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]


async def main(world: pgas.World, checkpoint: Path | None, most_steps: int) -> None:
    answer = np.random.default_rng(0).random((SIZE, SIZE))

    # The solution, the residual and the direction share an array, so one file has all of a step.
    grid, halo = (1, -1, -1), (0, 1, 1)
    if checkpoint and await world.broadcast(checkpoint.exists()):
        state = await pgas.GlobalArray.load(world, checkpoint, grid=grid, halo=halo)
    else:
        state = await pgas.GlobalArray.zeros(world, (3, SIZE, SIZE), grid=grid, halo=halo)
        state.local[1:] = poisson(np.pad(answer, 1))[state.slices()[1:]]
    x, r, p = state.local

    steps, rr = 0, await world.reduce(np.vdot(r, r))
    while rr > TOLERANCE**2 and steps < most_steps:
        await state.update_halo()
        q = poisson(state.padded[2])
        alpha = rr / await world.reduce(np.vdot(p, q))
        x += alpha * p
        r -= alpha * q
        rr, earlier = await world.reduce(np.vdot(r, r)), rr
        p[...] = r + rr / earlier * p
        steps += 1
        if checkpoint and (steps % BETWEEN_CHECKPOINTS == 0 or steps == most_steps):
            await state.save(checkpoint)

    is_solved = rr <= TOLERANCE**2
    assert not is_solved or np.allclose(x, answer[state.slices()[1:]], rtol=0, atol=1e-6)
    if world.my_pe == 0:
        print(f"{'solved' if is_solved else 'stopped'} after {steps} steps, residual {rr**0.5:.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoint", type=Path, nargs="?", help="a .npy file to resume and save")
    parser.add_argument("--steps", type=int, default=10_000, help="stop after so many")
    options = parser.parse_args()
    pgas.run(main, options.checkpoint, options.steps)
