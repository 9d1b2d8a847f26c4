"""The pgas side of sweep.py. Prints one JSON object of median nanoseconds per call."""

import argparse

import sweep

import pgas


async def main(world: pgas.World, options: argparse.Namespace) -> None:
    place = world.my_pe, world.n_pes
    await sweep.measure("pgas", {"world": world}, place, world.barrier, options)


if __name__ == "__main__":
    pgas.run(main, sweep.parse_options(__doc__))
