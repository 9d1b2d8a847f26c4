"""The sections on the sweep of collectives and on whole programs, against mpi4py."""

import itertools
import statistics
from functools import partial
from typing import NamedTuple

from pgasrun.hosts.cores import in_binding_order

from . import peers
from .figures import Report, Runs, Score, show_bytes, show_median, show_number, table
from .races import geometric_mean, race
from .running import BENCHMARKS, Command, pgasrun
from .section import Makers, Program, Section, Settings

PROGRAMS = ("conjugate gradient", "transposed FFT", "k-means")
_QUICK = ["--divide", 1000]


class Layout(NamedTuple):
    where: str
    n_pes: int
    ours: Command
    theirs: Command
    divisor: int  # of the sweep's repeats


_ONE_NODE = Layout("one node", 2, [], peers.MPI_MEMORY, 1)
_TCP = Layout("over TCP", 2, ["--virtual-nodes", 2, "--transport", "ucx"], peers.MPI_TCP, 4)
_CROWDED = Layout("6 PEs on 2 cores", 6, [], [*peers.MPI_MEMORY, *peers.MPI_CROWDED], 10)


def _makers(script: str, layout: Layout, arguments: Command) -> Makers:
    two_cores = ["taskset", "--cpu-list", ",".join(map(str, in_binding_order()[:2]))]
    pinned = two_cores if layout is _CROWDED else []
    ours, theirs = BENCHMARKS / f"pgas_{script}.py", BENCHMARKS / f"peers/mpi4py_{script}.py"
    return {
        "pgas": lambda: Program(
            [*pinned, *pgasrun(*layout.ours, ours, *arguments, n_pes=layout.n_pes)],
            software=peers.describe_python(),
        ),
        "mpi4py": lambda: Program(
            [*pinned, *peers.mpi4py(layout.theirs, layout.n_pes), theirs, *arguments],
            software=peers.describe_mpi4py(),
        ),
    }


def _sweep(layout: Layout, settings: Settings) -> Makers:
    quick = [*_QUICK, "--largest", 1 << 18]
    return _makers("sweep", layout, quick if settings.quick else ["--divide", layout.divisor])


def _report_sweep(where: str, of_mean: float, of_worst: float | None, runs: Runs) -> Report:
    """A case's name begins with its collective and its size, as in "scan, 64 bytes"."""
    cases = [*next(iter(runs.by_program.get("pgas", [])), {})]
    ratios = {case: runs.ratios("mpi4py", "pgas", case) for case in cases}
    sizes = dict.fromkeys(show_bytes(int(case.split(", ")[1].split()[0])) for case in cases)
    rows = [
        [collective, *(show_median(ratios[case], show_number) for case in its_cases)]
        for collective, its_cases in itertools.groupby(cases, lambda case: case.split(", ")[0])
    ]
    worst = min(filter(None, ratios.values()), key=statistics.median, default=[])
    scores = {
        "geometric mean": Score("", geometric_mean([*ratios.values()]), of_mean, is_race=True),
        "worst case": Score("", worst, of_worst),
    }
    verdicts = [[name, *score.cells()] for name, score in scores.items()]
    return Report(
        [
            table(["times as fast as mpi4py", *sizes], rows),
            table(["all cases", "times as fast as mpi4py", "target"], verdicts),
        ],
        [score._replace(label=f"{name} of the sweep, {where}") for name, score in scores.items()],
    )


def _sweep_section(name: str, layout: Layout, of_mean: float, of_worst: float | None) -> Section:
    report = partial(_report_sweep, layout.where, of_mean, of_worst)
    return Section(name, partial(_sweep, layout), report, rounds=3 if layout is _CROWDED else 5)


def _programs_section(name: str, layout: Layout, target: float) -> Section:
    labels, targets = {each: each for each in PROGRAMS}, dict.fromkeys(PROGRAMS, target)
    return Section(
        name,
        lambda settings: _makers("programs", layout, _QUICK if settings.quick else []),
        lambda runs: race(runs, ["pgas", "mpi4py"], labels, targets, layout.where),
    )


# The targets are times as fast as mpi4py.
SECTIONS = [
    _sweep_section("sweep", _ONE_NODE, of_mean=1.5, of_worst=0.7),
    _sweep_section("sweep-tcp", _TCP, of_mean=1, of_worst=0.4),
    _sweep_section("sweep-crowded", _CROWDED, of_mean=1.2, of_worst=None),
    _programs_section("programs", _ONE_NODE, target=1),
    _programs_section("programs-tcp", _TCP, target=0.9),
]
