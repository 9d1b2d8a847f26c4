"""The section on ISx: its time and its peak memory over those of isx_plain.c."""

from functools import partial

from . import peers
from .figures import Figures, Report, Runs, Score, show_bytes, show_median, show_seconds, table
from .running import Command, RunError, peak_memory, pgasrun, run_for_json
from .section import Makers, Program, Section, Settings

PLAIN = "plain C"
TIME_TARGETS = {
    ("strong", "native"): 0.4,
    ("weak_iso", "native"): 0.6,
    ("strong", "numpy"): 1.5,
    ("weak_iso", "numpy"): None,
}
MEMORY_TARGET = 1


def _makers(settings: Settings) -> Makers:
    n_keys = 2**20 if settings.quick else 2**27
    max_keys = {"strong": 2 * n_keys, "weak_iso": 2 * 8192}
    first_answers: dict[str, object] = {}

    def command(scaling: str, kernels: str) -> Command:
        if kernels == PLAIN:
            return [*peers.plain_c("isx_plain"), 2, n_keys // 2, max_keys[scaling]]
        keys = n_keys if scaling == "strong" else n_keys // 2
        sizes = ["--scaling", scaling, "--keys", keys, "--max-key", max_keys[scaling]]
        return pgasrun("-m", "pgas.bench.isx", *sizes, "--kernels", kernels, "--json")

    def timed(scaling: str, kernels: str) -> Program:
        def sort(command: Command) -> Figures:
            result = run_for_json(command)
            answer = result["received"], result["checksum"]
            if answer != first_answers.setdefault(scaling, answer):
                raise RunError(f"the sorts disagree: {answer} and {first_answers[scaling]}")
            return {"seconds": result["seconds"]["total"]}

        return Program(command(scaling, kernels), sort, peers.describe_python())

    def watched(scaling: str, kernels: str) -> Program:
        return Program(
            command(scaling, kernels), lambda job: {"bytes": peak_memory(job)}, runs_once=True
        )

    sorts = [(scaling, kernels) for scaling in max_keys for kernels in (PLAIN, "native", "numpy")]
    return {
        f"{what} of {scaling}, {kernels}": partial(make, scaling, kernels)
        for what, make in (("memory", watched), ("time", timed))
        for scaling, kernels in sorts
    }


def _report(runs: Runs) -> Report:
    tables, scores = [], []
    for what, key, show in (("time", "seconds", show_seconds), ("memory", "bytes", show_bytes)):
        rows = []
        for (scaling, kernels), time_target in TIME_TARGETS.items():
            programs = [f"{what} of {scaling}, {each}" for each in (kernels, PLAIN)]
            score = Score(
                f"ISx, {scaling}, {kernels} kernels, {what} against plain C's",
                runs.ratios(programs[0], programs[1], key),
                time_target if what == "time" else MEMORY_TARGET,
                less_is_better=True,
                is_race=what == "time",
            )
            amounts = [show_median(runs.of(program, key), show) for program in programs]
            rows.append([scaling, kernels, *amounts, score.show()])
            scores.append(score)
        headings = ["scaling", "kernels", "pgas", PLAIN, f"{what} over plain C's"]
        tables.append(table(headings, rows))
    return Report(tables, scores)


ISX = Section("isx", _makers, _report)
