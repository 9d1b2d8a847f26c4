"""The link to pgasrun, which speaks `pgasrun.protocol`."""

import contextlib
import fcntl
import os
import signal
import socket
import sys
import threading
import traceback
from types import TracebackType
from typing import Any, NoReturn

from pgasrun import protocol

from .._errors import PeerError, StateError
from .base import Joining, Link, causes, flush_output, summarize

_EXIT_SIGNAL = signal.SIGRTMAX - 3  # SIGTERM's handler is the program's own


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
        self._tell("put", key=f"{self.my_pe}/{key}", value=value)

    def get(self, pe: int, key: str) -> Joining[Any]:
        return self._ask("get", key=f"{pe}/{key}")

    def get_now(self, pe: int, key: str) -> Any:
        with self._lock:
            return super().get_now(pe, key)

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
        flush_output()  # now, since the launcher may stop this PE before it answers
        self._report("exit", status=status)
        super().end_job(status)

    def _on_exit_signal(self, *_: object) -> None:
        flush_output()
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


def _describe(error: BaseException) -> dict[str, Any]:
    described = {"summary": summarize(error), "follow_on": not causes(error)}
    if not isinstance(error, SystemExit):
        return described | {"traceback": "".join(traceback.format_exception(error))}
    return described | {"status": error.code & 0xFF if isinstance(error.code, int) else None}
