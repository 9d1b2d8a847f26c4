"""The signals by which pgasrun reaches a PE.

The kernel sends them when a descriptor is written to or closed. That reaches a PE behind any
wrapper, and spares the wrapper. They are real-time ones, since SIGTERM's and SIGUSR1's handlers
are the program's own.
"""

import fcntl
import os
import signal

EXIT = signal.SIGRTMAX - 3
ASK = signal.SIGRTMAX - 4
INSIST = signal.SIGRTMAX - 5


def on_input(fd: int, number: int) -> int:
    fcntl.fcntl(fd, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(fd, fcntl.F_SETSIG, number)
    fcntl.fcntl(fd, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    return fd


def on_pipe(shared_fd: int, number: int) -> int:
    """It is opened anew, since the owner belongs to the open file, which all PEs share."""
    own = os.open(f"/proc/self/fd/{shared_fd}", os.O_RDONLY | os.O_NONBLOCK)
    os.close(shared_fd)
    return on_input(own, number)
