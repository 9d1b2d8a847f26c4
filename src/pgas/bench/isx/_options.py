"""ISx's command line."""

import argparse
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from pgasrun.options import count_up_to

from ..._arguments import show_size
from ..._memory import available_memory
from ._problem import DEFAULT_MAX_KEY, ISO_BUCKET_WIDTH, LARGEST_MAX_KEY, Problem

_DEFAULT_KEYS = 2**23
_MOST_KEYS = 2**48
_MOST_ITERATIONS = 10**6


class UsageError(Exception):
    pass


class Options(NamedTuple):
    problem: Problem
    iterations: int
    kernels: str
    log: Path | None
    json: bool


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


_count = functools.partial(count_up_to, subject="must be a whole number")


def _make_parser() -> _Parser:
    parser = _Parser(
        prog="pgasrun -m pgas.bench.isx",
        description="The ISx benchmark: a distributed bucket sort of random keys.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "--scaling",
        choices=["strong", "weak", "weak_iso"],
        default="strong",
        help="what stays fixed: all keys, the keys per PE, or those and the bucket width "
        "(default: %(default)s)",
    )
    add(
        "--keys",
        metavar="N",
        type=_count(_MOST_KEYS),
        default=_DEFAULT_KEYS,
        help="in all for strong scaling, else per PE (default: %(default)s)",
    )
    add(
        "--max-key",
        metavar="M",
        type=_count(LARGEST_MAX_KEY),
        help=f"keys lie below it (default: {DEFAULT_MAX_KEY}; weak_iso: {ISO_BUCKET_WIDTH} per PE)",
    )
    add(
        "--iterations",
        metavar="I",
        type=_count(_MOST_ITERATIONS),
        default=1,
        help="timed sorts, after one that warms up (default: %(default)s)",
    )
    add(
        "--kernels",
        choices=["native", "numpy"],
        default="native",
        help="what runs the local phases (default: %(default)s)",
    )
    add("--log", metavar="FILE", type=Path, help="append every PE's times to this file")
    add("--json", action="store_true", help="print one JSON object instead of the report")
    return parser


def parse(arguments: Sequence[str], n_pes: int) -> Options:
    """Raises UsageError for all that can be known to fail before the sort starts."""
    parsed = _make_parser().parse_args(arguments)
    max_key = parsed.max_key or DEFAULT_MAX_KEY
    if parsed.scaling == "weak_iso":
        max_key = ISO_BUCKET_WIDTH * n_pes
        if parsed.max_key not in (None, max_key):
            raise UsageError(f"weak_iso sets the maximum key itself, to {max_key}; drop --max-key")
    if max_key <= n_pes:
        raise UsageError(f"--max-key must be above the number of PEs, {n_pes}, not {max_key}")
    keys_per_pe = -(-parsed.keys // n_pes) if parsed.scaling == "strong" else parsed.keys
    problem = Problem(parsed.scaling, n_pes, keys_per_pe, max_key)

    room = available_memory()
    if problem.peak_nbytes > room.nbytes:
        raise UsageError(
            f"this sort needs {show_size(problem.peak_nbytes)}, and {show_size(room.nbytes)} is "
            f"available {room.limited_by}; lower --keys or --max-key"
        )
    if parsed.log is not None:
        _check_writable(parsed.log)
    return Options(problem, parsed.iterations, parsed.kernels, parsed.log, parsed.json)


def _check_writable(log: Path) -> None:
    try:
        os.close(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o666))
    except OSError as error:
        raise UsageError(f"cannot write the log {str(log)!r}: {error.strerror}") from None
