"""Runs a job: starts the PEs, serves them, and ends them all when one fails."""

import contextlib
import errno
import functools
import os
import select
import selectors
import signal
import time
from collections.abc import Callable, Sequence
from typing import Any

from . import protocol
from .errors import CANNOT_RUN, NOT_FOUND, LaunchError
from .process import Process, make_room_for
from .relay import Relay
from .rendezvous import Rendezvous
from .verdict import Error, Verdict, status_of

# Seconds. After a failure, the other PEs get this long to see PeerError and run their `finally`
# blocks; after SIGTERM, as long again.
_GRACE = 0.5
_GRACE_AFTER_INTERRUPT = 5.0
_PROMPT_DELAY = 0.03

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_FORWARDED_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGCONT)


class Supervisor:
    def __init__(self, n_pes: int, tag_output: bool) -> None:
        self._n_pes = n_pes
        self._relay = Relay(tag_output)
        self._selector = selectors.EpollSelector()
        self._timers: dict[Callable[[], None], float] = {}
        self._processes: list[Process] = []
        self._alive: set[int] = set()
        self._in_job: set[int] = set()
        self._rendezvous = Rendezvous(n_pes)
        self._exit_fd, self._exit_trigger = os.pipe()
        self._verdict = Verdict()
        self._failed = False
        self._stopping = False  # from here on, how PEs end is our doing and not theirs
        self._interrupted = False
        self._chosen_status: int | None = None

    def run(self, command: Sequence[str]) -> int:
        make_room_for(self._n_pes)
        self._catch_signals()
        lifeline_fd, _held_until_exit = os.pipe()
        with self._selector, contextlib.closing(self._relay):
            try:
                for pe in range(self._n_pes):
                    self._start(command, pe, (lifeline_fd, self._exit_fd))
                while self._alive:
                    self._serve()
            finally:
                self._reap()
            self._relay.finish()
            if self._failed:
                self._relay.say(self._verdict.report())
            while self._relay.is_behind and (not self._interrupted or self._kill in self._timers):
                self._serve()
        return self._status()

    def _reap(self) -> None:
        if self._alive or self._failed or self._stopping:
            self._kill()
        while self._processes:
            process = self._processes.pop()
            with contextlib.suppress(KeyError):
                self._selector.unregister(process.link)
            process.close()

    def _status(self) -> int:
        if self._failed:
            return self._verdict.status()
        if error := self._relay.error:
            if error.errno == errno.EPIPE:  # as in `| head`, which needs no comment
                return status_of(-signal.SIGPIPE)
            raise LaunchError(f"cannot write the job's output: {error.strerror}", status=1)
        return self._chosen_status or 0

    # The loop

    def _start(self, command: Sequence[str], pe: int, pipes: Sequence[int]) -> None:
        try:
            process = Process(command, pe, self._n_pes, self._relay.sinks, pipes)
        except OSError as error:
            status = NOT_FOUND if error.errno == errno.ENOENT else CANNOT_RUN
            message = f"cannot start {command[0]!r} as PE {pe}: {error.strerror}"
            raise LaunchError(message, status) from None
        self._processes.append(process)
        self._alive.add(pe)
        self._relay.add(pe, process.outputs)
        self._watch(process.link.fileno(), self._on_link, pe, protocol.Reader())

    def _watch(self, fd: int, callback: Callable[..., object], *args: object) -> None:
        self._selector.register(fd, selectors.EVENT_READ, functools.partial(callback, fd, *args))

    def _after(self, seconds: float, callback: Callable[[], None]) -> None:
        """A callback that is already due keeps the earlier time."""
        due = time.monotonic() + seconds
        self._timers[callback] = min(due, self._timers.get(callback, due))

    def _serve(self) -> None:
        poller = select.poll()
        poller.register(self._selector, select.POLLIN)
        for fd, events in self._relay.interests().items():
            poller.register(fd, events)
        soonest = min(self._timers.values(), default=None)
        poller.poll(None if soonest is None else max(0, 1000 * (soonest - time.monotonic())))

        self._relay.move()
        for key, _ in self._selector.select(0):
            key.data()
        for callback, due in list(self._timers.items()):
            if due <= time.monotonic():
                del self._timers[callback]
                callback()
        if self._relay.has_prompts():
            self._after(_PROMPT_DELAY, self._relay.show_prompts)
        if self._relay.error:
            self._stop()

    # Messages

    def _on_link(self, fd: int, pe: int, reader: protocol.Reader) -> None:
        data = b""
        with contextlib.suppress(OSError):  # closed with an answer unread
            data = os.read(fd, protocol.READ_SIZE)
        if not data:
            self._selector.unregister(fd)
        try:
            for message in reader.feed(data):
                self._on_message(pe, message)
        except (ValueError, KeyError, TypeError, AttributeError):
            self._verdict.note_error(pe, Error("stray data on its link to pgasrun"))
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
        if verb == "left":
            self._in_job.discard(pe)
        elif verb == "exit":
            if not self._stopping:
                self._chosen_status, self._stopping = int(message["status"]), True
                os.close(self._exit_trigger)
                self._after(_GRACE, self._kill)
        else:
            self._on_error(pe, Error(**message["error"]), is_fatal=verb == "uncaught")

    def _on_error(self, pe: int, error: Error, is_fatal: bool) -> None:
        if is_fatal and not error.follow_on:
            self._relay.drain(pe)
            self._relay.say(self._verdict.unseen_traceback(pe, error))
        if self._stopping:
            return
        self._verdict.note_error(pe, error)
        if is_fatal:  # its exit may never come, if it has a thread to wait for
            self._fail(_GRACE)
        else:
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
        numbers = os.read(fd, protocol.READ_SIZE)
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
        self._interrupted = True
        if self._stopping:
            self._after(0, self._kill)
            return
        self._stopping = True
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
        """A PE has dropped out. If all have left by now, the program may deal with it itself."""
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
