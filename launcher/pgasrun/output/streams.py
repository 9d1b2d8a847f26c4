"""Merging the PEs' output, in whole lines."""

import os
import select
import stat

# A longer line is passed on in pieces, between which other PEs' lines may come.
LONGEST_LINE = 64 << 20


class Sink:
    """Where output ends up. Standard output and error share one if they are the same file."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.is_terminal = os.isatty(fd)
        self.backlog = bytearray()
        self.error: OSError | None = None
        self.open_line_of: Stream | None = None
        # The descriptor is shared with other processes, so it cannot be made non-blocking. But a
        # pipe that polls as writable takes this much without blocking.
        self._most_at_once = None if stat.S_ISREG(os.fstat(fd).st_mode) else select.PIPE_BUF
        self._poller = select.poll()
        self._poller.register(fd, select.POLLOUT)

    def write(self, data: bytes, author: "Stream | None" = None) -> None:
        """Start a new line first, if somebody else has left one open."""
        if self.open_line_of not in (None, author):
            self.backlog += b"\n"
        self.open_line_of = None if data.endswith(b"\n") else author
        self.backlog += data
        self.flush()

    def flush(self) -> None:
        try:
            while self.backlog and self._poller.poll(0):
                del self.backlog[: os.write(self.fd, self.backlog[: self._most_at_once])]
        except BlockingIOError:
            pass
        except OSError as error:
            self.error = error
            self.backlog.clear()


class Stream:
    """One PE's standard output or error."""

    def __init__(self, sink: Sink, tag: bytes) -> None:
        self._sink = sink
        self._tag = tag
        self._line = bytearray()  # the unfinished one
        self._n_shown = 0

    def feed(self, data: bytes) -> None:
        lines, newline, rest = data.rpartition(b"\n")
        if newline:
            self._line += lines.replace(b"\n", b"\n" + self._tag) + newline
            self.finish()
        self._line += rest
        if len(self._line) > LONGEST_LINE:
            self.finish()

    def has_news_for_a_terminal(self) -> bool:
        """A prompt or a progress bar is a line that is never finished."""
        return self._sink.is_terminal and len(self._line) > self._n_shown

    def show_unfinished(self) -> None:
        """If another PE cut in since the last time, the line starts again, and so stays whole."""
        if len(self._line) == self._n_shown:
            return
        if self._sink.open_line_of is self:
            self._sink.write(bytes(self._line[self._n_shown :]), self)
        else:
            redrawn = self._line.rfind(b"\r", 0, self._n_shown) + 1
            self._sink.write(self._tag + self._line[redrawn:], self)
        self._n_shown = len(self._line)

    def finish(self) -> None:
        self.show_unfinished()
        self._line.clear()
        self._n_shown = 0
