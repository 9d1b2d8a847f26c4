"""How benchmarks/compare.py judges and writes its figures. Nothing here is timed."""

import sys

from harness import ROOT

sys.path.insert(0, str(ROOT / "benchmarks"))

import everyday
import pgas_waiters
import sweep
from cliffs import calls
from compare import SECTIONS
from comparison import everyday as everyday_sections
from comparison import page, waiters
from comparison.figures import Runs, Score
from comparison.running import NotInstalledError
from comparison.section import Program, Section, Settings


def test_the_page_has_a_place_for_every_section_even_if_nothing_ran():
    text = page.PAGE.read_text()
    for section in SECTIONS:
        part = page.section_text(section, {"conditions": "On a toaster.", "runs": {}, "failed": []})
        text = page.replace_part(text, section.name, part)
    text = page.replace_part(text, page.SUMMARY, "In short.")
    assert text.count("On a toaster.") == len(SECTIONS)
    assert text.partition("## Method")[2] == page.PAGE.read_text().partition("## Method")[2]


def test_a_ratio_is_the_median_of_the_rounds_ratios():
    times = {"pgas": [100, 400, 200], "mpi4py": [90, 380, 800]}
    runs = Runs({name: [{"barrier": time} for time in each] for name, each in times.items()})
    [crowded] = (section for section in SECTIONS if section.name == "crowded")
    [table], _ = crowded.report(runs)
    assert "| barrier | 200 ns | 380 ns | 0.950 (0.900 to 4.00) | 1, **missed** |" in table


def test_the_tables_have_every_case_of_their_programs():
    assert [*everyday_sections.ONE_SIDED] == [*everyday.ONE_SIDED]
    assert [*everyday_sections.COLLECTIVES] == [*everyday.TOGETHER]
    assert [*waiters.CASES] == [*pgas_waiters.CASES]


def test_the_geometric_mean_is_of_the_one_sided_calls_alone():
    ours = dict.fromkeys(everyday.CASES, 100)
    theirs = ours | {"lock": 100 * 2**8, "scan8": 1}
    report = everyday_sections.ONE_NODE.report(Runs({"pgas": [ours], "mpi4py": [theirs]}))
    assert "| geometric mean |  |  | 2.00 | 2" in report.tables[0]
    assert sum(score.target is not None for score in report.scores) == len(everyday.CASES) + 2


def test_the_sweep_is_judged_by_its_mean_and_its_worst_case():
    cases = [str(case) for case in sweep.draw(0, 2)]
    ours = dict.fromkeys(cases, 100)
    theirs = ours | {cases[-1]: 50, cases[0]: 200 * 2 ** len(cases)}
    [section] = (section for section in SECTIONS if section.name == "sweep")
    (grid, verdicts), _ = section.report(Runs({"pgas": [ours], "mpi4py": [theirs]}))
    assert len(grid.splitlines()) == 2 + len(sweep.COLLECTIVES)
    assert grid.endswith(f"| alltoallv |{' 1.00 |' * (len(sweep.SIZES) - 1)} 0.500 |")
    assert "| geometric mean | 2.00 | 1.5 |\n| worst case | 0.500 | 0.7, **missed** |" in verdicts


def test_a_random_call_depends_only_on_its_seed_and_number():
    drawn = [calls.draw(0, number) for number in range(200)]
    assert [calls.draw(0, number) for number in reversed(range(200))] == drawn[::-1]
    assert [calls.draw(1, number) for number in range(200)] != drawn


def test_the_summary_has_the_misses_the_losses_and_what_did_not_run():
    summary = page.shortfalls(
        [
            Score("won", [3], 2, is_race=True),
            Score("missed", [0.5], 0.4, less_is_better=True, is_race=True),
            Score("lost", [1.25], 1.5, less_is_better=True, is_race=True),
            Score("absent", [], 1),
        ]
    ).splitlines()
    assert summary[0] == "Targets met: 2 of 4."
    assert summary[4:] == [
        "| missed | 0.500 | 0.4 or less | misses its target |",
        "| lost | 1.25 | 1.5 or less | takes 1.25 times as long as its peer |",
        "| absent | not run | 1 |  |",
    ]


def test_the_others_go_on_when_a_program_fails_or_is_missing(capsys):
    def missing():
        raise NotInstalledError("get it there")

    makers = {
        "broken": lambda: Program(["sh", "-c", "echo the cause >&2; exit 3"]),
        "missing": missing,
        "sound": lambda: Program(["echo", '{"x": 1}']),
    }
    result = Section("trial", lambda _: makers, None).measure(Settings(True, ""), rounds=2)
    assert (result["runs"], result["failed"]) == ({"sound": [{"x": 1}] * 2}, ["broken"])
    errors = capsys.readouterr().err
    assert "missing is left out: get it there" in errors
    assert "exited with 3\n    the cause" in errors
