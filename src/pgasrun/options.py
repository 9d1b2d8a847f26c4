"""The command line: pgasrun's own options, and then the program with its arguments."""

import argparse
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from . import __version__
from .errors import LaunchError

# Each PE holds a descriptor for every other, and a barrier reads a cache line from each.
MAX_PES = 1024


class Options(NamedTuple):
    n_pes: int
    tag_output: bool
    program: list[str]  # starts with "-m", "-c", or the name of a file


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise LaunchError(f"{message}; see pgasrun --help")


def count_up_to(most: int, subject: str) -> Callable[[str], int]:
    """An argparse type. `subject` starts its complaint, which goes on "from 1 to ..."."""

    def parse_count(text: str) -> int:
        try:
            count = int(text)
        except ValueError:
            count = 0
        if not 1 <= count <= most:
            raise argparse.ArgumentTypeError(f"{subject} from 1 to {most}, not {text!r}")
        return count

    return parse_count


def _make_parser() -> tuple[_Parser, dict[str, argparse.Action]]:
    parser = _Parser(
        prog="pgasrun",
        usage="pgasrun [options] (program.py | -m module | -c code | executable) [arguments]",
        description="Run a program on several processing elements (PEs) of this machine.",
        epilog="Everything after the program is the program's. Standard input goes to PE 0.",
        add_help=False,
    )
    actions = [
        parser.add_argument(
            "-n",
            "-np",
            dest="n_pes",
            metavar="N",
            type=count_up_to(MAX_PES, "the number of PEs must be"),
            default=min(len(os.sched_getaffinity(0)), MAX_PES),
            help="the number of PEs (default: the usable cores, %(default)s)",
        ),
        parser.add_argument(
            "--tag-output", action="store_true", help="start each line with its PE"
        ),
        parser.add_argument("--version", action="version", version=f"pgasrun {__version__}"),
        parser.add_argument("-h", "--help", action="help", help="show this help and exit"),
    ]
    return parser, {flag: action for action in actions for flag in action.option_strings}


def parse(arguments: Sequence[str]) -> Options:
    """argparse alone would take abbreviations, and options that belong to the program."""
    parser, actions = _make_parser()
    ours, rest = [], list(arguments)
    while rest and rest[0].startswith("-") and rest[0] not in ("-m", "-c"):
        word = rest.pop(0)
        if word == "--":
            break
        flag, equals, _ = word.partition("=")
        if flag == word and word.startswith("-n") and word[2:].isdigit():
            flag, equals, word = "-n", "=", f"-n={word[2:]}"
        if flag not in actions:
            parser.error(f"unknown option {word!r}")
        takes_next = actions[flag].nargs is None and not equals and rest
        ours.append(f"{word}={rest.pop(0)}" if takes_next else word)

    parsed = parser.parse_args(ours)
    if not rest:
        parser.error("no program given")
    if rest in (["-m"], ["-c"]):
        parser.error(f"{rest[0]} needs {'a module' if rest[0] == '-m' else 'some code'} to run")
    return Options(parsed.n_pes, parsed.tag_output, rest)
