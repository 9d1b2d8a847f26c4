"""Why a job cannot start, and how pgasrun says such things."""

import sys
from collections.abc import Iterable

FAILURE = 1
USAGE = 2
CANNOT_RUN = 126
NOT_FOUND = 127
HIGHEST_STATUS = 255


class LaunchError(Exception):
    """One line for the user, and the status to exit with."""

    def __init__(self, message: str, status: int = USAGE) -> None:
        super().__init__(message)
        self.status = status


def printable(text: str) -> str:
    """The text with control characters spelled out, so it stays one line and stays text."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def as_line(message: str) -> str:
    return f"pgasrun: {printable(message)}\n"


def complain(message: str) -> None:
    print(as_line(message), end="", file=sys.stderr)


def name_pes(pes: Iterable[int]) -> str:
    """As in "PEs 0-2, 5"."""
    ordered = sorted(pes)
    runs: list[list[int]] = []
    for pe in ordered:
        if runs and runs[-1][1] == pe - 1:
            runs[-1][1] = pe
        else:
            runs.append([pe, pe])
    text = ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in runs)
    return f"PE {text}" if len(ordered) == 1 else f"PEs {text}"
