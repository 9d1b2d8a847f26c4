"""Heat spreads over a plate whose rows are dealt to the PEs. The halo travels while they compute.

pgasrun -n 4 heat.py [picture.png]        (a picture needs Matplotlib)
"""

import sys

import numpy as np
from numpy.typing import NDArray

import pgas

SIZE, STEPS = 256, 500
Plate = NDArray[np.float64]


def relax(old: Plate, new: Plate, top: int, end: int) -> None:
    """Set each cell of the rows from `top` to `end` to the mean of its four neighbours."""
    above, level, below = old[top - 1 : end - 1], old[top:end], old[top + 1 : end + 1]
    new[top:end, 1:-1] = (above[:, 1:-1] + below[:, 1:-1] + level[:, :-2] + level[:, 2:]) / 4


def first_plate() -> Plate:
    """A hot ring, inside a cold border."""
    y, x = np.indices((SIZE + 2, SIZE + 2)) / SIZE
    return np.where(abs(np.hypot(x - 0.5, y - 0.5) - 0.25) < 0.05, 100.0, 0.0)


async def main(world: pgas.World) -> None:
    me = world.my_pe
    edges = np.linspace(0, SIZE, world.n_pes + 1, dtype=int)
    heights = np.diff(edges)
    last = heights[me]

    # The old and the new plate take turns. Rows 0 and last + 1 are the halo.
    plates = await world.zeros((2, heights.max() + 2, SIZE + 2))
    halos_in = await world.zeros(2, np.int64)  # counts those from above, and from below
    plates.local[0, : last + 2] = first_plate()[edges[me] : edges[me + 1] + 2]
    has_above, has_below = me > 0, me < world.n_pes - 1

    for step in range(1, STEPS + 1):
        old, new = plates.local[1 - step % 2], plates[step % 2]
        relax(old, new.local, 1, 2)
        relax(old, new.local, last, last + 1)
        if has_above:
            new.put_signal(new[1], me - 1, index=heights[me - 1] + 1, signal=halos_in[1])
        if has_below:
            new.put_signal(new[last], me + 1, index=0, signal=halos_in[0])
        world.fence()  # or the next step's halo could be counted before this one
        relax(old, new.local, 2, last)
        await halos_in.wait_until_all(">=", step, where=[has_above, has_below])

    plate = await world.collect(plates[STEPS % 2, 1 : last + 1], root=0)
    if me == 0:
        check_and_show(plate)


def check_and_show(plate: Plate) -> None:
    old, new = first_plate(), first_plate()
    for _ in range(STEPS):
        relax(old, new, 1, SIZE + 1)
        old, new = new, old
    assert np.array_equal(plate, old[1:-1])
    print(f"after {STEPS} steps the hottest cell is at {plate.max():.2f} degrees")
    if len(sys.argv) > 1:
        from matplotlib.image import imsave  # noqa: PLC0415

        imsave(sys.argv[1], plate[:, 1:-1], cmap="inferno")


if __name__ == "__main__":
    pgas.run(main)
