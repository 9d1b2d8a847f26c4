"""Runs each program of examples/mistakes with each seed given, and prints those that fail."""

import functools
import os
import runpy
import sys
from pathlib import Path

import pgas

PROGRAMS = sorted((Path(__file__).parents[3] / "examples/mistakes").glob("*.py"))


async def attempt(program, seed, world):
    try:
        await runpy.run_path(program)["main"](world)
    except AssertionError:
        has_failed = True
    except pgas.PgasError as error:
        has_failed = f"{program.name}:" in str(error)
    else:
        has_failed = False
    if await world.reduce(has_failed) and world.my_pe == 0:
        print(program.stem, seed)


for seed in sys.argv[1:] or [""]:
    os.environ["PGAS_CHAOS"] = seed  # it is read on joining
    for program in PROGRAMS:
        pgas.run(functools.partial(attempt, program, seed))
