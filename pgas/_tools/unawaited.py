"""The warning for a missing `await`. native/python/unawaited.c says which calls need one."""

import warnings
from types import CodeType
from typing import Any

from .._errors import pe_prefix
from .lines import is_plumbing


def warn(name: str, caller: CodeType, line: int, namespace: dict[str, Any]) -> None:
    if is_plumbing(caller.co_filename):  # pgas has its own ways to finish what it starts
        return
    warnings.warn_explicit(
        f"{pe_prefix()}{name} was never awaited, so the program went on without waiting for it. "
        "Put `await` before the call, or `.wait()` after it",
        RuntimeWarning,
        caller.co_filename,
        line,
        str(namespace.get("__name__", "<string>")),
        namespace.setdefault("__warningregistry__", {}),
    )
