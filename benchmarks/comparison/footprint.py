"""The section on what a job costs when it does nothing: its start, its memory and its waiting."""

import sys

from . import peers
from .figures import Figures, Report, Runs, Score, show_bytes, show_median, show_seconds, table
from .running import BENCHMARKS, Command, pgasrun, wall_seconds
from .section import Makers, Program, Section, Settings

HELLO_TARGET = 1.15  # of the time of an mpi4py program that imports NumPy too
MEMORY_TARGET = 16  # MiB
WAITING_TARGET = 2  # percent of a core
OURS = "pgas hello"
LAYOUTS = {"one node": 1, "two nodes": 2}


def _whole_run(command: Command) -> Figures:
    return {"seconds": wall_seconds(command)}


def _makers(settings: Settings) -> Makers:
    def idle(layout: str) -> Program:
        program = [BENCHMARKS / "pgas_footprint.py", 0.05 if settings.quick else 1]
        return Program(pgasrun("--virtual-nodes", LAYOUTS[layout], *program))

    return {
        OURS: lambda: Program(
            pgasrun(BENCHMARKS / "pgas_hello.py"), _whole_run, peers.describe_python()
        ),
        "mpi4py hello": lambda: Program(
            [*peers.mpi4py(peers.MPI_MEMORY), BENCHMARKS / "peers/mpi4py_hello.py"],
            _whole_run,
            peers.describe_mpi4py(),
        ),
        "mpi4py hello with NumPy": lambda: Program(
            [*peers.mpi4py(peers.MPI_MEMORY), "-c", "import numpy, mpi4py.MPI"], _whole_run
        ),
        "NumPy alone": lambda: Program([sys.executable, BENCHMARKS / "resident.py"]),
        "one node": lambda: idle("one node"),
        "two nodes": lambda: idle("two nodes"),
    }


def _report(runs: Runs) -> Report:
    rows, scores = [], []

    def add(label: str, source: str, values: list[float], target: float | None, unit: str) -> None:
        scores.append(Score(label, values, target, less_is_better=True, unit=unit))
        rows.append([label, source, scores[-1].show()])

    for peer, whose, target in [
        ("mpi4py hello", "mpi4py's", None),
        ("mpi4py hello with NumPy", "mpi4py's with NumPy", HELLO_TARGET),
    ]:
        label, ratios = f"a 2-PE hello, against {whose}", runs.ratios(OURS, peer, "seconds")
        scores.append(Score(label, ratios, target, less_is_better=True, is_race=True))
        times = (show_median(runs.of(each, "seconds"), show_seconds) for each in (OURS, peer))
        rows.append([f"a 2-PE hello, time over {whose}", " over ".join(times), scores[-1].show()])
    for layout in LAYOUTS:
        sizes = runs.of(layout, "bytes"), runs.of("NumPy alone", "bytes")
        add(
            f"a PE's memory beyond Python and NumPy, {layout}",
            " less ".join(show_median(each, show_bytes) for each in sizes),
            [(whole - base) / 2**20 for whole, base in zip(*sizes, strict=False)],
            MEMORY_TARGET if layout == "one node" else None,
            " MiB",
        )
    for layout in LAYOUTS:
        for call in ("wait_until", "barrier"):
            percent = [100 * share for share in runs.of(layout, call)]
            add(f"share of a core in `{call}`, {layout}", "", percent, WAITING_TARGET, "%")
    return Report([table(["what", "from", "result"], rows)], scores)


FOOTPRINT = Section("footprint", _makers, _report)
