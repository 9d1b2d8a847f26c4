"""Heat spreads over a plate that is cut into blocks. The halo travels while the PEs compute.

pgasrun -n 4 heat.py [picture.png]        (a picture needs Matplotlib)
"""

import sys

import numpy as np
from numpy.typing import NDArray

import pgas

SIZE, STEPS = 256, 500
Plate = NDArray[np.float64]


def relaxed(p: Plate) -> Plate:
    """For each cell but the outermost, the mean of its four neighbours."""
    return (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]) / 4


def first_plate() -> Plate:
    """A hot ring."""
    y, x = np.indices((SIZE, SIZE)) / SIZE
    return np.where(abs(np.hypot(x - 0.5, y - 0.5) - 0.25) < 0.05, 100.0, 0.0)


async def main(world: pgas.World) -> None:
    # Beyond the plate's edges the halo stays zero, which is the cold border.
    plate = await pgas.GlobalArray.zeros(world, (SIZE, SIZE), grid=(-1, -1), halo=1)
    plate.local[...] = first_plate()[plate.slices()]
    padded, new = plate.padded, np.empty_like(plate.local)

    for _ in range(STEPS):
        halo = plate.update_halo()
        new[1:-1, 1:-1] = relaxed(plate.local)  # the inner cells do not need it
        await halo
        new[:1], new[-1:] = relaxed(padded[:3]), relaxed(padded[-3:])
        new[:, :1], new[:, -1:] = relaxed(padded[:, :3]), relaxed(padded[:, -3:])
        plate.local[...] = new

    await world.barrier()
    if world.my_pe == 0:
        check_and_show(await plate[...].get())


def check_and_show(plate: Plate) -> None:
    expected = first_plate()
    for _ in range(STEPS):
        expected = relaxed(np.pad(expected, 1))
    assert np.array_equal(plate, expected)
    print(f"after {STEPS} steps the hottest cell is at {plate.max():.2f} degrees")
    if len(sys.argv) > 1:
        from matplotlib.image import imsave  # noqa: PLC0415

        imsave(sys.argv[1], plate, cmap="inferno")


if __name__ == "__main__":
    pgas.run(main)
