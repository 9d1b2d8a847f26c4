"""Times a hello by `pgas.launch`: a process's first, which loads cloudpickle, and a later one."""

import contextlib
import io
import json
import time

import pgas


async def main(world: pgas.World) -> None:
    print("hello from", world.my_pe)


def seconds_of_a_launch() -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        began = time.perf_counter()
        pgas.launch(main, n_pes=2)
        return time.perf_counter() - began


print(json.dumps({"first": seconds_of_a_launch(), "later": seconds_of_a_launch()}))
