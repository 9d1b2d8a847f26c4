"""Carries the PEs' output to the launcher's own, and never blocks on a slow reader."""

import os
import select

from .output import Sink, Stream
from .protocol import READ_SIZE

_MOST_READS_IN_A_DRAIN = 64  # more than a pipe holds, yet a chatty subprocess cannot keep us


class Relay:
    def __init__(self, tag_output: bool) -> None:
        stdout = Sink(1)
        self.sinks = (stdout, stdout if os.path.sameopenfile(1, 2) else Sink(2))
        self._tag_output = tag_output
        self._readable = select.epoll()
        self._streams: dict[int, Stream] = {}  # by descriptor
        self._fds: dict[int, tuple[int, int]] = {}  # by PE

    def close(self) -> None:
        self._readable.close()

    def add(self, pe: int, fds: tuple[int, int]) -> None:
        self._fds[pe] = fds
        for fd, sink in zip(fds, self.sinks, strict=True):
            self._streams[fd] = Stream(sink, f"[{pe}] ".encode() if self._tag_output else b"")
            self._readable.register(fd, select.EPOLLIN)

    @property
    def is_behind(self) -> bool:
        return any(sink.backlog for sink in self.sinks)

    @property
    def error(self) -> OSError | None:
        return next((sink.error for sink in self.sinks if sink.error), None)

    def interests(self) -> dict[int, int]:
        """What to poll for. While a reader lags, the PEs' pipes fill up and make them wait."""
        if self.is_behind:
            return {sink.fd: select.POLLOUT for sink in self.sinks if sink.backlog}
        return {self._readable.fileno(): select.POLLIN}

    def move(self) -> None:
        for sink in self.sinks:
            sink.flush()
        if not self.is_behind:
            for fd, _ in self._readable.poll(0):
                self._read(fd)

    def say(self, text: str) -> None:
        if text:
            self.sinks[1].write(text.encode(errors="backslashreplace"))

    def has_prompts(self) -> bool:
        return any(stream.has_news_for_a_terminal() for stream in self._streams.values())

    def show_prompts(self) -> None:
        for stream in self._streams.values():
            if stream.has_news_for_a_terminal():
                stream.show_unfinished()

    def drain(self, pe: int) -> None:
        """Pass on all that the PE has written so far."""
        for fd in self._fds[pe]:
            for _ in range(_MOST_READS_IN_A_DRAIN):
                if fd not in self._streams or not self._read(fd):
                    break

    def finish(self) -> None:
        for pe in self._fds:
            self.drain(pe)
        for fd in list(self._streams):
            self._end(fd)

    def _read(self, fd: int) -> bool:
        try:
            data = os.read(fd, READ_SIZE)
        except BlockingIOError:
            return False
        except OSError:  # how a pseudo-terminal says "closed"
            data = b""
        if data:
            self._streams[fd].feed(data)
        else:
            self._end(fd)
        return bool(data)

    def _end(self, fd: int) -> None:
        self._streams.pop(fd).finish()
        self._readable.unregister(fd)
        os.close(fd)
