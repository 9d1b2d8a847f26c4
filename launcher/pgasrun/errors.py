"""Why a job cannot start, and how pgasrun says such things."""

import signal
import sys

from pgas_protocol.statuses import USAGE
from pgas_protocol.text import printable


class LaunchError(Exception):
    """One line for the user, and the status to exit with."""

    def __init__(self, message: str, status: int = USAGE) -> None:
        super().__init__(message)
        self.status = status


def as_line(message: str) -> str:
    return f"pgasrun: {printable(message)}\n"


def complain(message: str) -> None:
    print(as_line(message), end="", file=sys.stderr)


def fate(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-returncode, f'signal {-returncode}')}"
