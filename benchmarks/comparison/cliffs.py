"""The section on random puts and gets, each against the same statement in NumPy."""

from . import peers
from .figures import Report, Runs, Score, table
from .running import BENCHMARKS, pgasrun
from .section import Makers, Program, Section, Settings

WITHIN_TARGET = 90  # percent of the calls
WORST_TARGET = 5


def _makers(settings: Settings) -> Makers:
    calls = ["--calls", 30] if settings.quick else []
    command = pgasrun(BENCHMARKS / "pgas_cliffs.py", "--json", "--worst", 0, *calls)
    return {"pgas": lambda: Program(command, software=peers.describe_python())}


def _report(runs: Runs) -> Report:
    percent = [100 * share for share in runs.of("pgas", "within_2")]
    figures = {
        "the median call": Score("", runs.of("pgas", "median"), less_is_better=True),
        "calls within 2": Score("", percent, WITHIN_TARGET, unit="%"),
        "the worst call": Score("", runs.of("pgas", "worst"), WORST_TARGET, less_is_better=True),
    }
    what = "time over NumPy's plus a plain put's"
    rows = [[name, score.show()] for name, score in figures.items()]
    scores = [score._replace(label=f"{what}, {name}") for name, score in figures.items()]
    return Report([table([what, "result"], rows)], scores)


CLIFFS = Section("cliffs", _makers, _report, rounds=3)
