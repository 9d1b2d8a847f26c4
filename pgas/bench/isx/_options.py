"""ISx's command line."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pgas_protocol.option_types import count_up_to

from .._command import Parser, UsageError, check_room
from ._problem import DEFAULT_MAX_KEY, ISO_BUCKET_WIDTH, LARGEST_MAX_KEY, Problem

_DEFAULT_KEYS = 2**23
_MOST_KEYS = 2**48


class Options(NamedTuple):
    problem: Problem
    iterations: int
    kernels: str
    log: Path | None
    json: bool


def _make_parser() -> Parser:
    parser = Parser("isx", "The ISx benchmark: a distributed bucket sort of random keys.")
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
        type=count_up_to(_MOST_KEYS),
        default=_DEFAULT_KEYS,
        help="in all for strong scaling, else per PE (default: %(default)s)",
    )
    add(
        "--max-key",
        metavar="M",
        type=count_up_to(LARGEST_MAX_KEY),
        help=f"keys lie below it (default: {DEFAULT_MAX_KEY}; weak_iso: {ISO_BUCKET_WIDTH} per PE)",
    )
    parser.add_iterations(default=1)
    add(
        "--kernels",
        choices=["native", "numpy"],
        default="native",
        help="what runs the local phases (default: %(default)s)",
    )
    add("--log", metavar="FILE", type=Path, help="append every PE's times to this file")
    return parser


def parse(arguments: Sequence[str], n_pes: int, n_pes_on_node: int) -> Options:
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

    check_room(problem.peak_nbytes_per_pe * n_pes_on_node, "this sort", "--keys or --max-key")
    if parsed.log is not None:
        _check_writable(parsed.log)
    return Options(problem, parsed.iterations, parsed.kernels, parsed.log, parsed.json)


def _check_writable(log: Path) -> None:
    try:
        os.close(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o666))
    except OSError as error:
        raise UsageError(why_unwritable(log, error)) from None


def why_unwritable(log: Path, error: OSError) -> str:
    return f"cannot write the log {str(log)!r}: {error.strerror}"
