"""Starting one PE's process, and signalling it."""

import contextlib
import ctypes
import functools
import os
import resource
import signal
import socket
import subprocess
import termios
import tty
from collections.abc import Sequence

from . import protocol
from .errors import LaunchError
from .output import Sink

_PR_SET_PDEATHSIG = 1
_SPARE_DESCRIPTORS = 64


def _environment_defaults(n_pes: int) -> dict[str, str]:
    return {
        "PYTHONUNBUFFERED": "1",  # a PE that is stopped has then lost no output
        "PYTHONFAULTHANDLER": "1",  # a crash shows its Python line
        # OpenBLAS and MKL follow this too. Each PE would otherwise start a thread for every core.
        "OMP_NUM_THREADS": str(max(1, len(os.sched_getaffinity(0)) // n_pes)),
    }


def make_room_for(n_pes: int) -> None:
    """The launcher has three descriptors for each PE, and every PE has one for each."""
    needed = 3 * n_pes + _SPARE_DESCRIPTORS
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if needed > hard:
        raise LaunchError(f"{n_pes} PEs need {needed} open files, and `ulimit -Hn` is {hard}")
    if needed > soft:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))


class Process:
    """It leads a process group, so that signals also reach what it has started."""

    def __init__(
        self,
        command: Sequence[str],
        pe: int,
        n_pes: int,
        sinks: Sequence[Sink],
        pipes: Sequence[int],
    ) -> None:
        # Only the foreground group may read a terminal, so then PE 0 stays in the launcher's.
        self.shares_terminal = pe == 0 and os.isatty(0)
        self.link, theirs = socket.socketpair()
        (stdout, their_stdout), (stderr, their_stderr) = map(_open_pipe_to, sinks)
        self.outputs = (stdout, stderr)
        inode = os.fstat(theirs.fileno()).st_ino
        address = protocol.Address(pe, n_pes, theirs.fileno(), inode, *pipes)
        try:
            self._popen = subprocess.Popen(
                command,
                stdin=None if pe == 0 else subprocess.DEVNULL,
                stdout=their_stdout,
                stderr=their_stderr,
                pass_fds=[address.fd, *pipes],
                env={**_environment_defaults(n_pes), **os.environ, protocol.VARIABLE: str(address)},
                process_group=None if self.shares_terminal else 0,
                preexec_fn=functools.partial(_die_with, os.getpid(), _libc()),
            )
        finally:
            theirs.close()
            os.close(their_stdout)
            os.close(their_stderr)

    def poll(self) -> int | None:
        """The exit status, or minus the signal. The zombie stays, so its number is not reused."""
        ended = os.waitid(os.P_PID, self._popen.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ended is None:
            return None
        return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status

    def send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            (os.kill if self.shares_terminal else os.killpg)(self._popen.pid, number)

    def close(self) -> None:
        self._popen.wait()
        self.link.close()


def _open_pipe_to(sink: Sink) -> tuple[int, int]:
    """A PE sees a terminal where the launcher has one, so progress bars and colours work."""
    reader = writer = None
    if sink.is_terminal:
        with contextlib.suppress(OSError):  # out of pseudo-terminals
            reader, writer = os.openpty()
            tty.setraw(writer)
            termios.tcsetwinsize(writer, termios.tcgetwinsize(sink.fd))
    if reader is None or writer is None:
        reader, writer = os.pipe()
    os.set_blocking(reader, False)
    return reader, writer


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _die_with(launcher_pid: int, libc: ctypes.CDLL) -> None:
    """Runs in the child. Even a launcher that gets SIGKILL then leaves no PE behind."""
    libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != launcher_pid:
        os._exit(1)
