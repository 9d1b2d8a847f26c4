"""Who is to blame for a failed job, what to say about it, and the status to exit with."""

import signal
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .errors import FAILURE, as_line


def status_of(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


def fate(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-returncode, f'signal {-returncode}')}"


class Error(NamedTuple):
    summary: str  # one line
    traceback: str = ""
    follow_on: bool = False  # it only echoes another PE's
    status: int | None = None  # of a SystemExit


class Verdict:
    def __init__(self, describe: Callable[[int], str]) -> None:
        self._describe = describe  # a PE, with its host if that helps
        self._causes: dict[int, Error] = {}  # PEs that failed by themselves, first to last
        self._echoes: dict[int, Error] = {}  # PEs that failed because another had
        self._returncodes: dict[int, int] = {}
        self._shown: dict[str, list[int]] = {}  # the PEs that have died of each traceback

    @property
    def has_cause(self) -> bool:
        return bool(self._causes)

    def note_error(self, pe: int, error: Error) -> None:
        (self._echoes if error.follow_on else self._causes)[pe] = error

    def unseen_traceback(self, pe: int, error: Error) -> str:
        """The traceback, unless one like it has been shown."""
        alike = self._shown.setdefault(error.traceback.replace(f" PE {pe}: ", " "), [])
        alike.append(pe)
        return error.traceback if len(alike) == 1 else ""

    def note_bad_exit(self, pe: int, returncode: int) -> None:
        self._returncodes[pe] = returncode
        if pe not in self._echoes or returncode < 0:
            self._causes.setdefault(pe, Error(""))

    def forgive(self) -> None:
        """All PEs have joined afresh, so the program has dealt with the errors so far."""
        self._causes.clear()
        self._echoes.clear()

    def _culprit(self) -> tuple[int, Error]:
        return next(iter((self._causes or self._echoes).items()))

    def status(self) -> int:
        pe, error = self._culprit()
        returncodes = (self._returncodes.get(pe, error.status), *self._returncodes.values())
        return next((status_of(code) for code in returncodes if code), FAILURE)

    def report(self) -> str:
        pe, error = self._culprit()
        # The culprit may have been stopped while it was still unwinding.
        is_shown = not error.traceback or any(pe in alike for alike in self._shown.values())
        traceback = "" if is_shown else self.unseen_traceback(pe, error)
        lines = [f"{self._describe(pe)} {self._fate(pe, error)}"]
        for alike in self._shown.values():
            first = pe if pe in alike else alike[0]
            if others := set(alike) - {first}:
                lines.append(f"{_name(others)} had the same traceback as PE {first}")
        if echoes := self._echoes.keys() - self._causes.keys() - {pe}:
            lines.append(f"{_name(echoes)} then got PeerError")
        return traceback + "".join(map(as_line, lines))

    def _fate(self, pe: int, error: Error) -> str:
        if error.summary:
            return f"failed with {error.summary}"
        returncode = self._returncodes.get(pe)
        return fate(returncode) if returncode else "exited without leaving the job"


def _name(pes: Iterable[int]) -> str:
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
