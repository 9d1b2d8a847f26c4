"""The section on growth: what an item costs among ten times as many."""

from functools import partial
from typing import NamedTuple

from . import peers
from .figures import Report, Runs, Score, show_bytes, show_median, show_seconds, table
from .running import BENCHMARKS, pgasrun
from .section import Makers, Program, Section, Settings

# A cost that grows with the number of items gives 10. Falling out of a cache stays below this.
FLAT = 2


class Items(NamedTuple):
    label: str
    n_items: int  # per PE, in the smaller run
    n_nodes: int = 1


KINDS = {
    "keys": Items("ISx keys", 4_000_000),
    "updates": Items("histogram updates", 1_000_000),
    "arrays": Items("arrays", 500),
    "gets": Items("pending gets over TCP", 10_000, n_nodes=2),
}


def _makers(settings: Settings) -> Makers:
    def program(kind: str, factor: int) -> Program:
        _, n_items, n_nodes = KINDS[kind]
        words = [
            BENCHMARKS / "pgas_scaling.py",
            kind,
            n_items * factor // (50 if settings.quick else 1),
        ]
        return Program(
            pgasrun("--virtual-nodes", n_nodes, *words), software=peers.describe_python()
        )

    return {f"{kind} x{n}": partial(program, kind, n) for kind in KINDS for n in (1, 10)}


def _report(runs: Runs) -> Report:
    rows, scores = [], []
    for what, key, show in (("time", "seconds", show_seconds), ("memory", "bytes", show_bytes)):
        for kind, items in KINDS.items():
            few, many = f"{kind} x1", f"{kind} x10"
            label = f"{what} per item at ten times the {items.label}"
            scores.append(Score(label, runs.ratios(many, few, key), FLAT, less_is_better=True))
            costs = [show_median(runs.of(program, key), show) for program in (few, many)]
            rows.append([items.label, f"{items.n_items:,}", what, *costs, scores[-1].show()])
    headings = ["items", "N", "per item", "at N", "at 10 N", "ratio"]
    return Report([table(headings, rows)], scores)


SCALING = Section("scaling", _makers, _report, rounds=3)
