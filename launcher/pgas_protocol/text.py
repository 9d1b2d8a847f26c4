"""Wording for messages."""

from collections.abc import Iterable


def printable(text: str) -> str:
    """The text with control characters spelled out, so it stays one line and stays text."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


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
