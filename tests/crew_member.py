"""One PE of a harness.Crew."""

import asyncio
import base64
import importlib
import pickle
import sys
import warnings

import pgas
from harness import DONE, TESTS

# Some tests drop requests on purpose, and are run under --chaos too.
warnings.filterwarnings("ignore", ".* was never awaited, so the program")
# As pytest does, which knows a test module by its bare name.
sys.path += sorted({str(path.parent) for path in TESTS.rglob("test_*.py")})


async def on_this_loop(body, parameters):
    async with pgas.init() as world:
        await body(world, **parameters)


def obey(module, name, loop, parameters):
    body = getattr(importlib.import_module(module), name).body
    if loop == "uvloop":
        pgas.run(lambda world: body(world, **parameters))
    elif loop == "asyncio":
        asyncio.run(on_this_loop(body, parameters))
    else:
        with pgas.init() as world:
            body(world, **parameters)


has_obeyed = False
while True:
    with pgas.init() as world:
        line = None
        if world.my_pe == 0:
            if has_obeyed:
                print(DONE)
            line = sys.stdin.readline()
        line = world.broadcast_object(line).wait()
    if not line:
        break
    obey(*pickle.loads(base64.b64decode(line)))
    has_obeyed = True
