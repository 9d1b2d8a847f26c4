"""A table of cases in which one program is timed against another."""

import statistics
from collections.abc import Mapping

from .figures import Report, Runs, Score, show_median, show_nanoseconds, table


def row(runs: Runs, case: str, label: str, programs: list[str], score: Score) -> list[str]:
    times = [show_median(runs.of(program, case), show_nanoseconds) for program in programs]
    return [label, *times, score.show()]


def geometric_mean(cases: list[list[float]]) -> list[float]:
    """Of the cases' ratios, round by round."""
    return [statistics.geometric_mean(ratios) for ratios in zip(*cases, strict=True)]


def race(
    runs: Runs,
    programs: list[str],
    labels: Mapping[str, str],
    targets: Mapping[str, float],
    where: str,
) -> Report:
    """The first program against the second. Any others are only shown."""
    ours, theirs, *_ = programs
    rows, scores = [], []
    for case, label in labels.items():
        ratios = runs.ratios(theirs, ours, case)
        scores.append(Score(f"{label}, {where}", ratios, targets.get(case), is_race=True))
        rows.append(row(runs, case, label, programs, scores[-1]))
    headings = ["case", *programs, f"times as fast as {theirs}"]
    return Report([table(headings, rows)], scores)
