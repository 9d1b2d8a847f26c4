"""Runs test bodies and programs on real PEs, under a deadline."""

import base64
import contextlib
import functools
import inspect
import os
import pickle
import select
import signal
import subprocess
import sys
import termios
import textwrap
import time
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
ROOT = TESTS.parent
PGASRUN = [sys.executable, "-m", "pgasrun"]
DEADLINE = 180
HOST = os.uname().nodename
BOTH_LOOPS = ("uvloop", "asyncio")
DONE = "--- the test body has returned on every PE ---"

# With `pytest --between-nodes`, every job of several PEs is dealt into nodes of these sizes.
NODES_FOR = {2: "1+1", 3: "2+1", 4: "2+2", 5: "2+1+2", 6: "3+3", 8: "3+2+2+1"}
between_nodes = False
SECOND_PASS = "TESTS_SECOND_PASS"  # a variable, so that PEs see it too
MIXED_LAYOUTS = ("2+2", "1+1+1+1", "3+3", "3+1")

# For a PE that is to be interrupted. CPython misses a signal that comes just before a sleep.
DOZE = "while True: time.sleep(0.01)"

PRELUDE = """\
import asyncio, os, signal, sys, threading, time
import numpy as np
import pgas
"""


def options_for(layout):
    """A layout is a number of PEs, or the sizes of several nodes, as in "3+1"."""
    if between_nodes:
        layout = NODES_FOR.get(layout, layout)
    if isinstance(layout, int):
        return ["-n", str(layout)]
    return ["-n", str(sum(map(int, layout.split("+")))), "--virtual-nodes", layout]


def launch(*arguments, timeout=DEADLINE, text=True, env=None, **options):
    """Run pgasrun to its end. If the deadline kills it, its PEs die with it."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run(
        [*PGASRUN, *map(str, arguments)],
        capture_output=True,
        text=text,
        timeout=timeout,
        env={**os.environ, **(env or {})},
        check=False,
        **options,
    )


def program(source):
    """Code for `-c`. If it defines `main` and does not run it, that is added."""
    source = PRELUDE + textwrap.dedent(source)
    runs_itself = "def main(" not in source or "run(main" in source
    return source if runs_itself else source + "\npgas.run(main)\n"


def run_program(layout, source, **options):
    return launch(*options_for(layout), "-c", program(source), **options)


def read_until(fd, marker, data=b""):
    """What comes from a descriptor up to the marker, the end of input or the deadline."""
    deadline = time.monotonic() + DEADLINE
    while (
        marker not in data and select.select([fd], [], [], max(0, deadline - time.monotonic()))[0]
    ):
        chunk = b""
        with contextlib.suppress(OSError):  # a closed terminal
            chunk = os.read(fd, 1 << 16)
        if not chunk:
            break
        data += chunk
    return data


class Crew:
    """A job that runs one test body after another, each in an `init` of its own."""

    def __init__(self, layout):
        self._job = subprocess.Popen(
            [*PGASRUN, *options_for(layout), str(TESTS / "crew_member.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "PYTHONWARNINGS": "error"},
        )

    def run(self, order):
        """All that the PEs printed."""
        self._job.stdin.write(base64.b64encode(pickle.dumps(order)) + b"\n")
        self._job.stdin.flush()
        return read_until(self._job.stdout.fileno(), f"{DONE}\n".encode()).decode()

    def dismiss(self):
        with self._job:
            self._job.kill()


crews = {}
LARGEST_CREW_KEPT = 8


def _run_on_crew(layout, order):
    crew, output = crews.pop(layout, None) or Crew(layout), None
    try:
        output = crew.run(order)
    finally:
        if output == f"{DONE}\n" and int(options_for(layout)[1]) <= LARGEST_CREW_KEPT:
            crews[layout] = crew
        else:
            crew.dismiss()
    if output != f"{DONE}\n":
        pytest.fail(output or f"the PEs did not finish within {DEADLINE} s", pytrace=False)


def on_pes(*sizes, loops=None):
    """Run a test as `body(world, **parameters)` in each layout; it must print nothing.

    An async body runs on uvloop and the standard loop by turns, or on all of `loops`. A plain one
    runs with no loop.
    """
    sizes = sizes or (1, 2, 5)

    def decorate(body):
        if not inspect.iscoroutinefunction(body):
            layouts = [(n, "no_loop") for n in sizes]
        elif loops:
            layouts = [(n, loop) for n in sizes for loop in loops]
        else:
            layouts = [(n, BOTH_LOOPS[i % 2]) for i, n in enumerate(sizes)]

        @functools.wraps(body)
        def test(layout, loop, **parameters):
            _run_on_crew(layout, (body.__module__, body.__name__, loop, parameters))

        names = ["layout", "loop", *list(inspect.signature(body).parameters)[1:]]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        test.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
        test.body = body
        del test.__wrapped__
        return pytest.mark.parametrize(("layout", "loop"), layouts)(test)

    return decorate


def right_of(team):
    return (team.my_pe + 1) % team.n_pes


def neighbours_of(world):
    """The PEs on this PE's node."""
    return [world.node.translate(pe, world) for pe in range(world.node.n_pes)]


def left_of(team):
    return (team.my_pe - 1) % team.n_pes


class Terminal:
    """pgasrun as the foreground job of a pseudo-terminal."""

    def __init__(self, *arguments):
        self._fd, theirs = os.openpty()
        termios.tcsetwinsize(self._fd, (24, 80))
        self.screen = b""

        def log_in():
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.signal(signal.SIGQUIT, signal.SIG_DFL)
            os.login_tty(theirs)

        self._job = subprocess.Popen(
            [*PGASRUN, *map(str, arguments)], preexec_fn=log_in, close_fds=False
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._job:
            self._job.kill()
        os.close(self._fd)

    def expect(self, text):
        self.screen = read_until(self._fd, text.encode(), self.screen)
        assert text.encode() in self.screen, self.screen

    def type(self, text):
        os.write(self._fd, text.encode())

    def status(self):
        read_until(self._fd, b"\0")
        return self._job.wait(DEADLINE)


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        threads = list(Path(f"/proc/{pid}/task").iterdir())
        while any("stopped" not in (thread / "status").read_text() for thread in threads):
            time.sleep(0.001)
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
