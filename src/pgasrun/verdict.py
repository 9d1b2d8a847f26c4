"""Who is to blame for a failed job, what to say about it, and the status to exit with."""

import signal
from collections.abc import Iterable

from .errors import printable

_FAILURE = 1


def status_of(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


class Verdict:
    def __init__(self) -> None:
        self._causes: dict[int, str] = {}  # PEs that failed by themselves, first to last
        self._echoes: dict[int, str] = {}  # PEs that failed because another had
        self._returncodes: dict[int, int] = {}
        self._tracebacks: dict[str, list[int]] = {}
        self._held_back: str | None = None

    def note_error(self, pe: int, summary: str, follow_on: bool) -> None:
        if follow_on:
            self._echoes[pe] = summary
        else:
            self._causes[pe] = summary

    def note_traceback(self, pe: int, text: str, follow_on: bool) -> str:
        """What to print of it now: nothing for an echo, or for one that has been seen."""
        if follow_on:
            self._held_back = self._held_back or text
            return ""
        alike = self._tracebacks.setdefault(text.replace(f" PE {pe}: ", " "), [])
        alike.append(pe)
        return text if len(alike) == 1 else ""

    def note_bad_exit(self, pe: int, returncode: int) -> None:
        self._returncodes[pe] = returncode
        if pe not in self._echoes or returncode < 0:
            self._causes.setdefault(pe, "")

    def forgive(self) -> None:
        """All PEs have joined afresh, so the program has dealt with the errors so far."""
        self._causes.clear()
        self._echoes.clear()

    def _culprit(self) -> int:
        return next(iter(self._causes or self._echoes))

    def status(self) -> int:
        returncodes = (self._returncodes.get(self._culprit()), *self._returncodes.values())
        return next((status_of(code) for code in returncodes if code), _FAILURE)

    def report(self) -> str:
        pe = self._culprit()
        lines = [f"PE {pe} {self._fate(pe)}"]
        for alike in self._tracebacks.values():
            if len(alike) > 1:
                lines.append(f"{_name(alike[1:])} had the same traceback as PE {alike[0]}")
        if echoes := self._echoes.keys() - self._causes.keys() - {pe}:
            lines.append(f"{_name(echoes)} then got PeerError")
        # With no better cause, the echo's traceback at least shows where the job stood.
        traceback = "" if self._causes else self._held_back or ""
        return traceback + "".join(f"pgasrun: {printable(line)}\n" for line in lines)

    def _fate(self, pe: int) -> str:
        returncode = self._returncodes.get(pe)
        summary = self._causes[pe] if self._causes else self._echoes[pe]
        if summary:
            return f"failed with {summary}"
        if returncode == 0:
            return "exited without leaving the job"
        if returncode is not None and returncode < 0:
            names = {number.value: number.name for number in signal.Signals}
            return f"was killed by {names.get(-returncode, f'signal {-returncode}')}"
        return f"exited with status {returncode}"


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
