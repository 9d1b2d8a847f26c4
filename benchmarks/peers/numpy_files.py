"""The files of ../pgas_global_arrays.py, by np.save and np.load of the whole in one process."""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from global_timing import Timer

timer, loaded = Timer(__doc__), []


async def drop_the_last():
    loaded.clear()


async def main(path):
    names = {"np": np, "path": path, "whole": np.ones(timer.saved), "loaded": loaded}
    for cut in ("rows", "columns"):
        await timer.time(f"file save {cut}", "np.save(path, whole)", names, drop_the_last)
        await timer.time(f"file load {cut}", "loaded.append(np.load(path))", names, drop_the_last)
    print(json.dumps(timer.figures))


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(f"{folder}/array.npy"))
