"""A 3-D FFT by pencils: transform the axis that each PE has whole, and then cut the array anew.

pgasrun -n 4 fft.py
"""

import numpy as np

import pgas

SHAPE = (48, 40, 36)


async def main(world: pgas.World) -> None:
    signal = np.random.default_rng(0).standard_normal(SHAPE)
    along_z = await pgas.GlobalArray.zeros(world, SHAPE, complex, grid=(-1, -1, 1))
    along_z.local[...] = signal[along_z.slices()]

    along_z.local[...] = np.fft.fft(along_z.local, axis=2)
    along_y = await along_z.redistribute(grid=(-1, 1, -1))  # in a loop, reuse it with out=
    along_y.local[...] = np.fft.fft(along_y.local, axis=1)
    spectrum = await along_y.redistribute(grid=(1, -1, -1))
    spectrum.local[...] = np.fft.fft(spectrum.local, axis=0)

    assert np.allclose(spectrum.local, np.fft.fftn(signal)[spectrum.slices()])
    await world.barrier()
    if world.my_pe == 0:
        mean = (await spectrum[0, 0, 0].get()).real / spectrum.size
        print(f"transformed {SHAPE} on a grid of {spectrum.grid}; the mean is {mean:.5f}")


if __name__ == "__main__":
    pgas.run(main)
