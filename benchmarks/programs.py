"""What both sides of the whole programs share: their problems, their checks and the timing.

The problems are small, so that communication is a good part of the time.
"""

import json
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sampling import Barrier, compile_loop, make_parser, median_nanoseconds

Array: TypeAlias = NDArray[Any]
# Takes this PE's rows of each of the problem's arrays, and gives its rows of the answer.
Solver: TypeAlias = Callable[..., Awaitable[Array]]

ITERATIONS = 40
N_CLUSTERS = 8


class Problem(NamedTuple):
    repeats: int
    inputs: list[Array]
    answer: Array


def nearest(points: Array, centres: Array) -> Array:
    scores: Array = points @ centres.T - (centres**2).sum(axis=1) / 2
    return np.argmax(scores, axis=1)  # type: ignore[no-any-return]


def tally(points: Array, centres: Array) -> tuple[Array, Array]:
    """The sum, and the number, of the points that are nearest to each centre."""
    belongs = np.eye(len(centres))[nearest(points, centres)]
    return belongs.T @ points, belongs.sum(axis=0)


def _problems() -> dict[str, Problem]:
    rng = np.random.default_rng(0)
    noise, right_side = rng.normal(size=(240, 240)), rng.normal(size=240)
    matrix = noise @ noise.T / 240 + np.eye(240)
    image = rng.normal(size=(240, 240)) + 0j
    points = rng.normal(size=(1200, 4))
    centres = points[:N_CLUSTERS]
    for _ in range(ITERATIONS):
        sums, counts = tally(points, centres)
        centres = sums / counts[:, None]
    return {
        "conjugate gradient": Problem(
            50, [matrix, right_side], np.linalg.solve(matrix, right_side)
        ),
        "transposed FFT": Problem(100, [image], np.fft.fft2(image).T),
        "k-means": Problem(30, [points], nearest(points, centres)),
    }


async def measure(solvers: list[Solver], place: tuple[int, int], barrier: Barrier) -> None:
    divisor, (me, n_pes), nanoseconds = make_parser(__doc__).parse_args().divide, place, {}
    for (name, problem), solve in zip(_problems().items(), solvers, strict=True):
        inputs = [np.split(each, n_pes)[me].copy() for each in problem.inputs]
        answer = np.split(problem.answer, n_pes)[me]
        np.testing.assert_allclose(await solve(*inputs), answer, atol=1e-8, err_msg=name)
        loop = compile_loop("await solve(*inputs)", {"solve": solve, "inputs": inputs})
        repeats = problem.repeats // divisor
        nanoseconds[name] = await median_nanoseconds(loop, repeats, barrier, after=barrier)
    if me == 0:
        print(json.dumps(nanoseconds))
