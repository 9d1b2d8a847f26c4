"""What native/python/kernel asks of Python."""

import signal

from numba.core.runtime.nrt import MemInfo


def keep(meminfo: int) -> object:
    """An owner for a kernel's ndarray, which a transfer may use after its wait is interrupted."""
    if not meminfo:  # a constant
        return None
    owner = MemInfo(meminfo)
    owner.acquire()
    return owner


def interrupt_worker() -> None:
    """Ctrl-C has come, and the main thread waits for this one. No handler can run here."""
    handler = signal.getsignal(signal.SIGINT)
    if getattr(handler, "func", handler) is signal.default_int_handler:  # `run` has wrapped it
        raise KeyboardInterrupt
