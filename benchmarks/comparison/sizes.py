"""The section on latency and bandwidth by size, from pgas.bench.micro. Its report is a plot."""

import statistics
from functools import partial

from . import peers
from .figures import Figures, Report, Runs
from .running import Command, pgasrun, run_for_json
from .section import Makers, Program, Section, Settings

LAYOUTS = {"one node": 1, "two nodes, TCP": 2}
CASES = ("put", "get", "pingpong", "reduce")


def _flattened(command: Command) -> Figures:
    return {
        f"{case} {quantity} {row['bytes']}": value
        for case, rows in run_for_json(command)["cases"].items()
        for row in rows
        for quantity, value in row.items()
        if quantity != "bytes"
    }


def curve(runs: Runs, layout: str, case: str, quantity: str) -> dict[int, float]:
    """The median at each size."""
    prefix = f"{case} {quantity} "
    return {
        int(key.removeprefix(prefix)): statistics.median(runs.of(layout, key))
        for key in runs.by_program.get(layout, [{}])[0]
        if key.startswith(prefix)
    }


def _makers(settings: Settings) -> Makers:
    def program(n_nodes: int) -> Program:
        options = ["--json", "--max-size", 64 if settings.quick else "4M", "--cases", *CASES]
        command = pgasrun("--virtual-nodes", n_nodes, "-m", "pgas.bench.micro", *options)
        return Program(command, _flattened, peers.describe_python())

    return {layout: partial(program, n_nodes) for layout, n_nodes in LAYOUTS.items()}


SIZES = Section("sizes", _makers, lambda _: Report([], []), rounds=3)
