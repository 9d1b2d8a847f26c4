"""Runs a job: starts the PEs, serves them, and ends them all when one fails."""

import contextlib
import errno
import functools
import os
import selectors
import signal
import time
from collections.abc import Callable, Sequence
from typing import Any

from . import protocol
from .errors import CANNOT_RUN, NOT_FOUND, LaunchError
from .output import Stream, open_sinks
from .process import Process, make_room_for
from .rendezvous import Rendezvous
from .verdict import Verdict, status_of

# Seconds. After a failure, the other PEs get this long to see PeerError and run their `finally`
# blocks; after SIGTERM, as long again.
_GRACE = 0.5
_GRACE_AFTER_INTERRUPT = 5.0
_PROMPT_DELAY = 0.03

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_FORWARDED_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGCONT)
_MOST_READS_IN_A_DRAIN = 64  # more than a pipe holds, yet a chatty subprocess cannot keep us


class Supervisor:
    def __init__(self, n_pes: int, tag_output: bool) -> None:
        self._n_pes = n_pes
        self._tag_output = tag_output
        self._sinks = open_sinks()
        self._selector = selectors.DefaultSelector()
        self._timers: dict[Callable[[], None], float] = {}
        self._processes: list[Process] = []
        self._streams: dict[int, Stream] = {}  # by descriptor
        self._alive: set[int] = set()
        self._in_job: set[int] = set()
        self._rendezvous = Rendezvous(n_pes)
        self._verdict = Verdict()
        self._failed = False
        self._stopping = False  # from here on, how PEs end is our doing and not theirs
        self._chosen_status: int | None = None

    def run(self, command: Sequence[str]) -> int:
        make_room_for(self._n_pes)
        self._catch_signals()
        try:
            for pe in range(self._n_pes):
                self._start(command, pe)
            while self._alive:
                self._serve()
        finally:
            if self._alive or self._failed or self._stopping:
                self._kill()
            for process in self._processes:
                self._drain(process)
                for fd in process.outputs:
                    self._streams[fd].finish()
                process.close()
        return self._conclude()

    def _conclude(self) -> int:
        for error in (sink.error for sink in self._sinks if sink.error):
            if error.errno == errno.EPIPE:  # as in `| head`, which needs no comment
                return status_of(-signal.SIGPIPE)
            raise LaunchError(f"cannot write the job's output: {error.strerror}", status=1)
        if self._chosen_status is not None:
            return self._chosen_status
        if not self._failed:
            return 0
        self._say(self._verdict.report())
        return self._verdict.status()

    def _say(self, text: str) -> None:
        if text:
            self._sinks[1].write(text.encode(errors="backslashreplace"))

    # The loop

    def _start(self, command: Sequence[str], pe: int) -> None:
        try:
            process = Process(command, pe, self._n_pes, self._sinks)
        except OSError as error:
            status = NOT_FOUND if error.errno == errno.ENOENT else CANNOT_RUN
            message = f"cannot start {command[0]!r} as PE {pe}: {error.strerror}"
            raise LaunchError(message, status) from None
        self._processes.append(process)
        self._alive.add(pe)
        self._watch(process.link.fileno(), self._on_link, pe, protocol.Reader())
        for fd, sink in zip(process.outputs, self._sinks, strict=True):
            self._streams[fd] = Stream(sink, f"[{pe}] ".encode() if self._tag_output else b"")
            self._watch(fd, self._on_output)

    def _watch(self, fd: int, callback: Callable[..., object], *args: object) -> None:
        self._selector.register(fd, selectors.EVENT_READ, functools.partial(callback, fd, *args))

    def _after(self, seconds: float, callback: Callable[[], None]) -> None:
        """A callback that is already due keeps the earlier time."""
        due = time.monotonic() + seconds
        self._timers[callback] = min(due, self._timers.get(callback, due))

    def _serve(self) -> None:
        timeout = min(self._timers.values()) - time.monotonic() if self._timers else None
        for key, _ in self._selector.select(timeout):
            key.data()
        for callback, due in list(self._timers.items()):
            if due <= time.monotonic():
                del self._timers[callback]
                callback()
        if any(sink.error for sink in self._sinks):
            self._stop()

    def _read(self, fd: int) -> bytes:
        """Nothing, if there is no data now or ever again."""
        try:
            data = os.read(fd, protocol.READ_SIZE)
        except BlockingIOError:
            return b""
        except OSError:  # how a pseudo-terminal, or a socket with unread answers, says "closed"
            data = b""
        if not data and fd in self._selector.get_map():
            self._selector.unregister(fd)
        return data

    # Output

    def _on_output(self, fd: int) -> bool:
        data = self._read(fd)
        self._streams[fd].feed(data)
        if self._streams[fd].has_news_for_a_terminal():
            self._after(_PROMPT_DELAY, self._show_prompts)
        return bool(data)

    def _show_prompts(self) -> None:
        for stream in self._streams.values():
            if stream.has_news_for_a_terminal():
                stream.show_unfinished()

    def _drain(self, process: Process) -> None:
        for fd in process.outputs:
            for _ in range(_MOST_READS_IN_A_DRAIN):
                if not self._on_output(fd):
                    break

    # Messages

    def _on_link(self, fd: int, pe: int, reader: protocol.Reader) -> None:
        try:
            for message in reader.feed(self._read(fd)):
                self._on_message(pe, message)
        except (ValueError, KeyError, TypeError, AttributeError):
            self._verdict.note_error(pe, "stray data on its link to pgasrun", follow_on=False)
            self._fail(grace=0)

    def _on_message(self, pe: int, message: dict[str, Any]) -> None:
        def answer(**outcome: Any) -> None:
            data = protocol.encode(question=message["question"], **outcome)
            with contextlib.suppress(OSError):  # it has died, and SIGCHLD will say so
                self._processes[pe].link.sendall(data)

        match message["verb"]:
            case "put":
                self._rendezvous.put(message["key"], message["value"])
            case "get":
                self._rendezvous.get(message["key"], answer)
            case "barrier":
                if self._rendezvous.arrive(pe, answer) and not self._failed:
                    self._in_job = set(range(self._n_pes))
                    self._verdict.forgive()
                    self._timers.pop(self._end_broken_job, None)
            case _:
                self._on_report(pe, message)
                answer(value=None)

    def _on_report(self, pe: int, message: dict[str, Any]) -> None:
        verb = message["verb"]
        if verb == "exit":
            if not self._failed and self._chosen_status is None:
                self._chosen_status = int(message["status"])
            self._stop()
        elif verb == "uncaught":
            self._drain(self._processes[pe])
            self._say(self._verdict.note_traceback(pe, message["text"], message["follow_on"]))
        else:
            self._in_job.discard(pe)
        if verb in ("failed", "uncaught") and not self._stopping:
            self._verdict.note_error(pe, message["summary"], message["follow_on"])
            self._after(_GRACE, self._end_broken_job)

    # Signals

    def _catch_signals(self) -> None:
        reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTSTP, *_ENDING_SIGNALS, *_FORWARDED_SIGNALS):
            if number == signal.SIGCHLD or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, lambda *_: None)
        self._watch(reader, self._on_signals)

    def _on_signals(self, fd: int) -> None:
        numbers = self._read(fd)
        for number in numbers:
            if number in _ENDING_SIGNALS:
                self._interrupt(number)
            elif number in _FORWARDED_SIGNALS:
                self._send(number)
            elif number == signal.SIGTSTP:
                self._send(number)
                os.kill(os.getpid(), signal.SIGSTOP)
        if signal.SIGCHLD in numbers:
            for pe in sorted(self._alive):
                if (returncode := self._processes[pe].poll()) is not None:
                    self._on_exit(pe, returncode)

    def _interrupt(self, number: int) -> None:
        if self._stopping:
            self._kill()
            return
        self._stopping = True
        if not self._failed:
            self._chosen_status = status_of(-number)
        from_keyboard = number in (signal.SIGINT, signal.SIGQUIT) and _is_in_foreground()
        for process in self._processes:
            if not (from_keyboard and process.shares_terminal):  # that one has had it already
                process.send(number)
        self._after(_GRACE_AFTER_INTERRUPT if number == signal.SIGINT else _GRACE, self._kill)

    # Ending

    def _on_exit(self, pe: int, returncode: int) -> None:
        self._alive.discard(pe)
        self._rendezvous.lose(pe)
        vanished = pe in self._in_job  # the others have not been told, and would wait for ever
        self._in_job.discard(pe)
        if (returncode != 0 or vanished) and not self._stopping:
            self._verdict.note_bad_exit(pe, returncode)
            self._fail(grace=0 if vanished else _GRACE)

    def _end_broken_job(self) -> None:
        """A PE has dropped out. If all others have too, the program may deal with it itself."""
        if self._in_job and not self._stopping:
            self._fail(grace=0)

    def _fail(self, grace: float) -> None:
        self._failed = True
        self._after(grace, self._stop)

    def _stop(self) -> None:
        if not self._stopping:
            self._stopping = True
            self._send(signal.SIGTERM)
            self._after(_GRACE, self._kill)

    def _kill(self) -> None:
        self._send(signal.SIGKILL)

    def _send(self, number: int) -> None:
        for process in self._processes:
            process.send(number)


def _is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False
