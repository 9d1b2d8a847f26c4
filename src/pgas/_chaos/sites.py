"""Where in the program a call was made."""

import sys
from typing import NamedTuple


class Site(NamedTuple):
    file: str
    line: int
    instruction: int  # a line may have several calls


def calling_site() -> Site:
    frame = sys._getframe()
    while frame.f_back is not None and _is_runtime(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return Site(frame.f_code.co_filename, frame.f_lineno, frame.f_lasti)


def _is_runtime(module: object) -> bool:
    name = str(module)
    return name.startswith("pgas.") and not name.startswith("pgas.bench.")
