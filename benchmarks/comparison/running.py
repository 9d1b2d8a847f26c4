"""Runs one program under a deadline, for its output, its time or its peak memory."""

import contextlib
import json
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pgas_protocol.statuses import TIMED_OUT
from pgasrun.hosts.cores import in_binding_order

BENCHMARKS = Path(__file__).resolve().parent.parent
ROOT = BENCHMARKS.parent
_DEADLINE = 120  # seconds

Command = Sequence[object]


class RunError(Exception):
    pass


class NotInstalledError(Exception):
    """Says how to get what is missing."""


def pgasrun(*options: object, n_pes: int = 2, python: object = sys.executable) -> Command:
    return [python, "-m", "pgasrun", "-n", n_pes, *options]


def on_two_cores() -> Command:
    """To put before a command."""
    return ["taskset", "--cpu-list", ",".join(map(str, in_binding_order()[:2]))]


def _start(command: Command, deadline: int) -> subprocess.Popen[str]:
    # Unlike subprocess's timeout, this asks first, so that a launcher can end its processes.
    words = ["timeout", "--foreground", "--kill-after=10", deadline, *command]
    return subprocess.Popen(
        [str(word) for word in words],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    )


def _finish(job: subprocess.Popen[str], command: Command) -> str:
    output, errors = job.communicate()
    if job.returncode != 0:
        end = "timed out" if job.returncode == TIMED_OUT else f"exited with {job.returncode}"
        last_words = "".join(f"\n    {line}" for line in errors.splitlines()[-12:])
        raise RunError(f"`{shlex.join(map(str, command))}` {end}{last_words}")
    return output


def run(command: Command, deadline: int = _DEADLINE) -> str:
    with _start(command, deadline) as job:
        return _finish(job, command)


def run_for_json(command: Command) -> dict[str, Any]:
    output = run(command)
    try:
        result: dict[str, Any] = json.loads(output)
    except ValueError:
        raise RunError(f"`{shlex.join(map(str, command))}` printed {output!r}") from None
    return result


def wall_seconds(command: Command) -> float:
    began = time.perf_counter()
    run(command)
    return time.perf_counter() - began


def peak_memory(command: Command) -> int:
    """Bytes, of all its processes, with a shared page counted once. Watching slows the job."""
    peak = 0
    with _start(command, _DEADLINE) as job, ThreadPoolExecutor(1) as pool:
        finished = pool.submit(_finish, job, command)
        while not finished.done():
            peak = max(peak, sum(map(_proportional_set, _descendants(job.pid))))
            time.sleep(0.002)
        finished.result()
    if peak == 0:
        raise RunError("/proc gave no sizes for the job's processes")
    return peak


def _descendants(pid: int) -> Iterator[int]:
    children = []
    with contextlib.suppress(OSError):  # it has just ended
        for thread in Path(f"/proc/{pid}/task").iterdir():
            children += (thread / "children").read_text().split()
    for child in map(int, children):
        yield child
        yield from _descendants(child)


def _proportional_set(pid: int) -> int:
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
            if line.startswith("Pss:"):
                return int(line.split()[1]) * 1024
    return 0
