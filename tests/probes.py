"""Asking a running process about itself."""

import contextlib
import signal
import subprocess
import time
from pathlib import Path

from harness import DEADLINE, PGASRUN, options_for, read_until

MIB, GIB = 1 << 20, 1 << 30


def private_nbytes():
    [line] = [x for x in Path("/proc/self/status").read_text().splitlines() if "RssAnon" in x]
    return int(line.split()[1]) * 1024


async def heap_nbytes(world):
    """What the node's heap file really holds, once every PE has got here."""
    await world.barrier()
    [heap] = [fd for fd in Path("/proc/self/fd").iterdir() if "pgas-heap" in str(fd.resolve())]
    nbytes = heap.stat().st_blocks * 512
    await world.barrier()
    return nbytes


def status_of(layout, code, expected):
    """Asks until the PEs have got where they are going. Asking never ends the job."""
    command = [*PGASRUN, *options_for(layout), "--stall", "0", "-c", code]
    expected = [f"pgasrun:   {line}" for line in expected]
    with contextlib.ExitStack() as stack:
        job = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGQUIT, signal.SIG_DFL),
        )
        stack.enter_context(job)
        stack.callback(job.kill)
        job.stdout.readline()
        deadline = time.monotonic() + DEADLINE / 6  # so that the lines show, not a timeout
        while True:
            job.send_signal(signal.SIGQUIT)
            heading, *lines = read_until(job.stderr.fileno(), b"\n").decode().splitlines()
            assert (heading, job.poll()) == ("pgasrun: status:", None)
            if lines == expected or time.monotonic() > deadline:
                return lines, expected
