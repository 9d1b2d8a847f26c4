"""The command line of the micro-benchmarks."""

from collections.abc import Sequence
from typing import NamedTuple

from pgas_protocol.option_types import parsed_by
from pgas_protocol.settings import parse_size

from .._command import Parser, check_room
from ._cases import CASES, N_BUFFERS, WORD


class Options(NamedTuple):
    cases: list[str]
    max_size: int
    json: bool


def _size(text: str) -> int:
    size = parse_size(text)
    if size < WORD:
        raise ValueError(f"must be at least {WORD} bytes, not {text!r}")
    return size


def parse(arguments: Sequence[str], n_pes_on_node: int) -> Options:
    parser = Parser("micro", "Latency and bandwidth by size, as in the OSU benchmarks.")
    parser.add_argument(
        "--cases",
        metavar="NAME",
        nargs="+",
        choices=CASES,
        default=CASES,
        help="of %(choices)s (default: all)",
    )
    parser.add_argument(
        "--max-size",
        metavar="SIZE",
        type=parsed_by(_size),
        default="4M",
        help=f"sizes double from {WORD} bytes up to this (default: %(default)s)",
    )
    parsed = parser.parse_args(arguments)
    check_room(N_BUFFERS * parsed.max_size * n_pes_on_node, "this run", "--max-size")
    return Options(list(dict.fromkeys(parsed.cases)), parsed.max_size, parsed.json)
