"""The section on `pgas.launch`: a hello from Python, beside the same one under pgasrun."""

import sys

from . import peers
from .figures import Figures, Report, Runs, Score, show_median, show_seconds, table
from .running import BENCHMARKS, Command, pgasrun, wall_seconds
from .section import Makers, Program, Section, Settings

TARGET = 1.3  # of the time of pgasrun's hello
OURS, PEER = "pgas.launch", "pgasrun"
CALLS = ("first", "later")


def _whole_run(command: Command) -> Figures:
    return dict.fromkeys(CALLS, wall_seconds(command))


def _makers(_: Settings) -> Makers:
    return {
        OURS: lambda: Program(
            [sys.executable, BENCHMARKS / "pgas_launch.py"], software=peers.describe_python()
        ),
        PEER: lambda: Program(pgasrun(BENCHMARKS / "pgas_hello.py"), _whole_run),
    }


def _report(runs: Runs) -> Report:
    rows, scores = [], []
    for call in CALLS:
        label = f"a 2-PE hello by a {call} `launch`, time over pgasrun's"
        times = (show_median(runs.of(each, call), show_seconds) for each in (OURS, PEER))
        ratios = runs.ratios(OURS, PEER, call)
        scores.append(Score(label, ratios, TARGET, less_is_better=True))
        rows.append([label, " over ".join(times), scores[-1].show()])
    return Report([table(["what", "from", "result"], rows)], scores)


LAUNCH = Section("launch", _makers, _report)
