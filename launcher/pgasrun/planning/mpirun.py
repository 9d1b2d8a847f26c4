"""Command lines that were written for Open MPI's, Hydra's or Intel's mpirun, or for srun.

Their options are named here without dashes, since most take either one or two.
"""

import re
from collections.abc import Container

from ..errors import LaunchError, complain

_SYNONYMS = {
    "ntasks": "-n",
    "npernode": "-N",
    "perhost": "-N",
    "ntasks-per-node": "-N",
    "machine": "--hostfile",
    "default-hostfile": "--hostfile",
    "wd": "--wdir",
    "chdir": "--wdir",
    "iface": "--interface",
    "cpu-bind": "--bind-to",
    "launcher-exec": "--rsh",
    "bootstrap-exec": "--rsh",
    "l": "--tag-output",
    "label": "--tag-output",
    "prepend-rank": "--tag-output",
    "V": "--version",
}
# Those without a value. For the empty ones, pgasrun does the same unasked.
_SWITCHES: dict[str, list[str]] = {
    "pernode": ["-N=1"],
    "bind-to-core": ["--bind-to=core"],
    "bind-to-none": ["--bind-to=none"],
    "envall": ["-x=*"],
    "genvall": ["-x=*"],
    "oversubscribe": [],
    "allow-run-as-root": [],
    "use-hwthread-cpus": [],
    "byslot": [],
    "bycore": [],
    "noprefix": [],
    "get-stack-traces": [],
    "report-state-on-timeout": [],
    "K": [],
    "kill-on-bad-exit": [],
    "q": [],
    "quiet": [],
}
# The job is the same without these. Each has its number of values, and the reason.
_IGNORED = {
    **dict.fromkeys(
        ["mca", "gmca", "omca", "prtemca", "pmixmca"],
        (2, "pgas uses no MPI; see --transport, --interface and --rsh"),
    ),
    **dict.fromkeys(["prefix", "tune", "am"], (1, "pgas uses no MPI")),
    **dict.fromkeys(
        ["report-bindings", "display-map", "display-allocation", "print-rank-map", "v", "verbose"],
        (0, "`pgasrun -m pgas.bench.check` shows the hosts, their PEs and their cores"),
    ),
}
_SPREAD = "a host's PEs have consecutive numbers; write -N with the PEs for each host"
_THREADS = "write -N with the PEs for each host, and -x OMP_NUM_THREADS=... for their threads"
_ONE_PROGRAM = "all PEs run one program, so have it choose by world.my_pe"
_ADVICE = {
    name: advice
    for names, advice in {
        "bynode rr npersocket ppr loadbalance rankfile rf nodes": _SPREAD,
        "cpus-per-proc cpus-per-rank cpus-per-task depth d": _THREADS,
        "bind-to-socket binding membind": "write --bind-to core or --bind-to none",
        "cpu-set cpu-list": "start pgasrun under `taskset -c`, and add --bind-to core",
        "nolocal skip-launch-node": "name the other hosts with -H or --hostfile",
        "nooversubscribe": "leave out -n, or give max_slots in a hostfile",
        "launcher bootstrap launch-agent rmk": "write --rsh with the command that reaches a host",
        "app configfile": _ONE_PROGRAM,
        "output-filename outfile-pattern errfile-pattern output prepend-pattern": (
            "write --tag-output, and redirect the output of pgasrun"
        ),
        "merge-stderr-to-stdout": "write 2>&1",
        "envnone genvnone": "other hosts get few variables as it is; here, use `env -i pgasrun`",
        "path": "write -x PATH=...",
        "s preload-binary preload-files": "nothing is copied to hosts; for the input, see --stdin",
        "mpi": "leave it out",
        "u O OO B X W": "Python's options go to Python, as in `python -O -m pgasrun program.py`",
    }.items()
    for name in names.split()
}
_STARTS_A_PROGRAM = r"--?(n\d*|np|N|H|hosts?|hostfile|x|env|wdir)(=.*)?"


def translate(word: str, rest: list[str], own_flags: Container[str]) -> list[str]:
    """The option and all that follows it, with the option in pgasrun's words. Else LaunchError."""
    flag, equals, value = word.partition("=")
    name = flag.removeprefix("-").removeprefix("-")
    own = next((each for each in (f"--{name}", f"-{name}") if each in own_flags), None)
    if own := own or _SYNONYMS.get(name):
        return [own + equals + value, *rest]
    if name in _SWITCHES and not equals:
        return [*_SWITCHES[name], *rest]
    if name in _ADVICE:
        raise LaunchError(f"there is no {flag} here: {_ADVICE[name]}")
    rest = [value, *rest] if equals else rest
    if name in ("env", "genv"):
        values, rest = _take(flag, 1 if rest and "=" in rest[0] else 2, rest)
        return ["-x=" + "=".join(values), *rest]
    if name in ("envlist", "genvlist"):
        [names], rest = _take(flag, 1, rest)
        return [*(f"-x={each}" for each in names.split(",")), *rest]
    if name in ("map-by", "rank-by"):
        [policy], rest = _take(flag, 1, rest)
        return [*_mapping(flag, policy), *rest]
    if name in _IGNORED:
        count, reason = _IGNORED[name]
        values, rest = _take(flag, count, rest)
        if values and values[0] in ("plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent"):
            return [f"--rsh={values[1]}", *rest]
        complain(f"{' '.join([flag, *values])} is ignored: {reason}")
        return rest
    raise LaunchError(f"unknown option {word!r}; see pgasrun --help")


def _take(flag: str, count: int, words: list[str]) -> tuple[list[str], list[str]]:
    if len(words) < count:
        raise LaunchError(f"{flag} needs {'a value' if count == 1 else 'a name and a value'}")
    return words[:count], words[count:]


def _mapping(flag: str, policy: str) -> list[str]:
    match [part for part in policy.lower().split(":") if part not in ("", "oversubscribe", "pe=1")]:
        case [] | ["slot" | "core" | "hwthread"]:
            return []
        case ["ppr", count, "node"]:
            return [f"-N={count}"]
    advice = _THREADS if "pe=" in policy.lower() else _SPREAD
    raise LaunchError(f"there is no {flag} {policy} here: {advice}")


def check_program(program: list[str]) -> None:
    """What mpirun would have taken for its own must not go to the program in silence."""
    if program[0] == "-c" and program[1].isdigit() and program[2:]:
        raise LaunchError(f"-c runs Python code here; for {program[1]} PEs, write -n {program[1]}")
    escape = "if the colon is the program's own argument, put -- before the program"
    for i, word in enumerate(program[:-1]):
        if word != ":":
            continue
        following = program[i + 1]
        n_words = 1 if re.search(r"[=\d]", following) else 2  # of an option with its value
        if re.fullmatch(_STARTS_A_PROGRAM, following) and program[i + 1 + n_words :]:
            raise LaunchError(f"':' cannot start a second program: {_ONE_PROGRAM}; {escape}")
        if any(later.endswith(".py") for later in program[i + 1 :]):
            complain(f"': {following}' starts no second program: {_ONE_PROGRAM}; {escape}")
