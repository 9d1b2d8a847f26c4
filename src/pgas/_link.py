"""This PE's line to its launcher: who am I, a store with a barrier, and reports of how I end.

It lasts as long as the process. Calls that wait are generators of the sockets to wait on, so that
one body serves `with` and `async with`.
"""

import contextlib
import fcntl
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Generator
from types import TracebackType
from typing import Any, NoReturn, TypeAlias, TypeVar

from pgasrun import protocol

from ._errors import PeerError, StateError

T = TypeVar("T")
Joining: TypeAlias = Generator[socket.socket, None, T]

_EXIT_SIGNAL = signal.SIGRTMAX - 3  # SIGTERM's handler is the program's own
_SIZES_FROM_OTHER_LAUNCHERS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


class Link:
    """The link of a program that was started with no launcher, and so is the only PE."""

    my_pe = 0
    n_pes = 1

    def __init__(self) -> None:
        self._store: dict[str, Any] = {}

    def put(self, key: str, value: Any) -> None:
        """Store a JSON value, which all can get after the next barrier."""
        self._store[key] = value

    def get(self, key: str) -> Joining[Any]:
        yield from ()
        return self._store[key]

    def barrier(self) -> Joining[None]:
        yield from ()

    def report_leaving(self) -> None:
        """This PE is no longer in a job, and may exit."""

    def report_failure(self, error: BaseException) -> None:
        """This PE is leaving by an exception. Returns once the launcher knows."""

    def end_job(self, status: int) -> NoReturn:
        """End every PE, with its output flushed."""
        _flush_output()
        os._exit(status)


class PgasrunLink(Link):
    def __init__(self, address: protocol.Address) -> None:
        self.my_pe, self.n_pes = address.pe, address.n_pes
        self._socket = socket.socket(fileno=address.fd)
        self._socket.set_inheritable(False)
        self._reader = protocol.Reader()
        self._lock = threading.RLock()
        self._n_questions = 0
        self._pid = os.getpid()
        self._interrupted = False
        _signal_on_close(address.lifeline_fd, signal.SIGKILL)
        _signal_on_close(address.exit_fd, _EXIT_SIGNAL)
        if sys.excepthook is sys.__excepthook__:
            sys.excepthook = self._report_uncaught
        if threading.current_thread() is threading.main_thread():
            signal.signal(_EXIT_SIGNAL, self._on_exit_signal)

    def __del__(self) -> None:
        self._socket.close()

    def put(self, key: str, value: Any) -> None:
        self._tell("put", key=key, value=value)

    def get(self, key: str) -> Joining[Any]:
        return self._ask("get", key=key)

    def barrier(self) -> Joining[None]:
        if self._interrupted:
            raise StateError("an earlier attempt to join was interrupted, so the job cannot start")
        self._interrupted = True
        yield from self._ask("barrier")
        self._interrupted = False

    def report_leaving(self) -> None:
        self._report("left")

    def report_failure(self, error: BaseException) -> None:
        self._report("failed", error=_describe(error))

    def end_job(self, status: int) -> NoReturn:
        _flush_output()  # now, since the launcher may stop this PE before it answers
        self._report("exit", status=status)
        super().end_job(status)

    def _on_exit_signal(self, *_: object) -> None:
        _flush_output()
        os._exit(1)  # a wrapper must not go on as if the program had finished

    def _report_uncaught(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        """Let the launcher print the traceback, so that many PEs' do not mix or repeat."""
        ours = os.getpid() == self._pid and sys.stderr is sys.__stderr__
        # A console, or a program that calls the hook itself, carries on afterwards.
        is_fatal = sys._getframe().f_back is None and not (sys.flags.inspect or hasattr(sys, "ps1"))
        if not (ours and is_fatal) or not self._report("uncaught", error=_describe(error)):
            sys.__excepthook__(kind, error, trace)

    def _report(self, verb: str, **fields: Any) -> bool:
        """A launcher that is gone must not hide the error that is being reported."""
        with self._lock, contextlib.suppress(PeerError):
            for _ in self._ask(verb, **fields):
                pass  # the socket blocks
            return True
        return False

    def _tell(self, verb: str, **fields: Any) -> None:
        try:
            self._socket.setblocking(True)  # uvloop undoes this for whatever it has watched
            self._socket.sendall(protocol.encode(verb=verb, **fields), socket.MSG_NOSIGNAL)
        except OSError as error:
            raise PeerError("pgasrun is gone") from error

    def _ask(self, verb: str, **fields: Any) -> Joining[Any]:
        self._n_questions += 1
        question = self._n_questions
        self._tell(verb, question=question, **fields)
        while True:
            yield self._socket
            data = b""
            with contextlib.suppress(OSError):
                data = self._socket.recv(protocol.READ_SIZE)
            if not data:
                raise PeerError("pgasrun is gone")
            for answer in self._reader.feed(data):
                if answer["question"] != question:
                    continue  # to one that was interrupted
                if "error" in answer:
                    raise PeerError(answer["error"])
                return answer["value"]


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # closed, gone, or in the middle of a write
            stream.flush()


def _signal_on_close(pipe_fd: int, number: int) -> None:
    """Have the kernel signal this process when the launcher closes the pipe, or dies.

    That reaches a PE behind any wrapper, and spares the wrapper.
    """
    with contextlib.suppress(OSError):
        # Opened anew, since the owner belongs to the open file, which all PEs share.
        own = os.open(f"/proc/self/fd/{pipe_fd}", os.O_RDONLY | os.O_NONBLOCK)
        os.close(pipe_fd)
        fcntl.fcntl(own, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(own, fcntl.F_SETSIG, number)
        fcntl.fcntl(own, fcntl.F_SETFL, os.O_ASYNC)


def _causes(error: BaseException) -> list[BaseException]:
    """What a task group has wrapped, less the errors that only echo another PE's."""
    if isinstance(error, BaseExceptionGroup):
        return [cause for member in error.exceptions for cause in _causes(member)]
    return [] if isinstance(error, PeerError) else [error]


def summarize(error: BaseException) -> str:
    """The exception in one line."""
    cause = next(iter(_causes(error)), error)
    lines = "".join(traceback.format_exception_only(cause)).splitlines()
    return next((line for line in lines if not line.startswith(" ")), type(cause).__name__)[:400]


def _describe(error: BaseException) -> dict[str, Any]:
    described = {"summary": summarize(error), "follow_on": not _causes(error)}
    if not isinstance(error, SystemExit):
        return described | {"traceback": "".join(traceback.format_exception(error))}
    return described | {"status": error.code & 0xFF if isinstance(error.code, int) else None}


def connect() -> Link:
    """Find the launcher, and hide it from this PE's subprocesses, which are no PEs."""
    text = os.environ.get(protocol.VARIABLE)
    if text is None:
        _refuse_other_launchers()
        return Link()
    address = protocol.Address.parse(text)
    if address is None or not address.is_open():
        raise StateError(
            "this process descends from pgasrun, but lacks its link to it. A wrapper must pass its "
            f"descriptors on (close_fds=False); to run as a lone PE, unset {protocol.VARIABLE}"
        )
    del os.environ[protocol.VARIABLE]
    return PgasrunLink(address)


def _refuse_other_launchers() -> None:
    for variable in _SIZES_FROM_OTHER_LAUNCHERS:
        size = os.environ.get(variable, "1")
        if size != "1":
            raise StateError(
                f"this process is one of several that another launcher started ({variable}={size}),"
                " and each would run as a job of its own. Start the program with pgasrun"
            )
