"""Under pgasrun, a PE can hang or fail before it joins. So some things begin with the import."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable
from types import TracebackType

from pgasrun import protocol

from . import _link, _whereabouts
from ._progress import Progress

# The process that has the seat. Its subprocesses may inherit the link, and import pgas too.
_FIRST_TO_IMPORT = "_PGAS_FIRST_TO_IMPORT"


def begin(progress: Callable[[], Progress | None]) -> None:
    address = protocol.Address.parse(os.environ.get(protocol.VARIABLE, ""))
    is_main_thread = threading.current_thread() is threading.main_thread()
    if address is None or not address.is_open() or not is_main_thread:
        return
    mark = f"{address.inode}:{os.getpid()}"
    first = os.environ.get(_FIRST_TO_IMPORT, "")
    if first != mark and first.startswith(f"{address.inode}:"):
        return
    os.environ[_FIRST_TO_IMPORT] = mark
    with contextlib.suppress(OSError):  # a wrapper has closed some descriptors
        _whereabouts.listen(address, progress)
    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = _report_uncaught


def end() -> None:
    """The link takes over."""
    if sys.excepthook is _report_uncaught:
        sys.excepthook = sys.__excepthook__


def _report_uncaught(
    kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    """The process may never exit, if it has a thread to wait for."""
    is_ours = os.environ.get(_FIRST_TO_IMPORT, "").endswith(f":{os.getpid()}")
    if is_ours and sys.excepthook is _report_uncaught and error is _link.uncaught_error():
        end()
        _link.connect()
        sys.excepthook(kind, error, trace)
    else:
        sys.__excepthook__(kind, error, trace)
