"""The section on parked tasks: what one costs among ten times as many."""

from functools import partial

from . import peers
from .figures import Report, Runs, Score, divide, show_median, show_nanoseconds, table
from .running import BENCHMARKS, pgasrun
from .scaling import FLAT
from .section import Makers, Program, Section, Settings

N_TASKS = 1000
CASES = {
    "distinct": "a wait on its own element",
    "distinct_remote": "a wait on its own element, woken by the other PE",
    "thresholds": "a wait for a threshold of one element",
    "thresholds_remote": "a wait for a threshold of one element, woken by the other PE",
    "any": "`wait_until_any` on a small view",
    "any_remote": "`wait_until_any` on a small view, woken by the other PE",
    "lock": "a task in a lock's queue",
    "pingpong": "a ping-pong beside the waits",
}


def _makers(settings: Settings) -> Makers:
    sizes = ["--tasks", 10, "--seconds", 0.05] if settings.quick else ["--tasks", N_TASKS]

    def program(case: str) -> Program:
        command = pgasrun(BENCHMARKS / "pgas_waiters.py", "--json", *sizes, case)
        return Program(command, software=peers.describe_python())

    return {case: partial(program, case) for case in CASES}


def _report(runs: Runs) -> Report:
    rows, scores = [], []
    for case, name in CASES.items():
        few, many = runs.of(case, f"{case} x1"), runs.of(case, f"{case} x10")
        label = f"{name}, time at ten times the parked tasks"
        scores.append(Score(label, divide(many, few), FLAT, less_is_better=True))
        costs = [show_median(each, show_nanoseconds) for each in (few, many)]
        rows.append([name, *costs, scores[-1].show()])
    headings = ["time for", f"{N_TASKS:,} parked", f"{10 * N_TASKS:,} parked", "ratio"]
    return Report([table(headings, rows)], scores)


WAITERS = Section("waiters", _makers, _report, rounds=3)
