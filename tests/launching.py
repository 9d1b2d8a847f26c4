"""Calling `pgas.launch`, here or in another Python, under a deadline."""

import functools
import subprocess
import sys

import pgas
from harness import DEADLINE

launch = functools.partial(pgas.launch, n_pes=2, timeout=DEADLINE)
launch_async = functools.partial(pgas.launch_async, n_pes=2, timeout=DEADLINE)


def python(*arguments, **how):
    command = [sys.executable, *map(str, arguments)]
    how = {"capture_output": True, "text": True, "timeout": DEADLINE} | how
    return subprocess.run(command, check=False, **how)
