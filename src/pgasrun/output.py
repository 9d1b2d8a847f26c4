"""Merging the PEs' output, in whole lines."""

import os
import select

# A longer line is passed on in pieces, between which other PEs' lines may come.
LONGEST_LINE = 64 << 20


class Screen:
    """Where output ends up. Standard output and error share one if they are the same file."""

    def __init__(self) -> None:
        self.open_line_of: Stream | None = None


class Sink:
    """One of the launcher's own two streams."""

    def __init__(self, fd: int, screen: Screen) -> None:
        self.fd = fd
        self.screen = screen
        self.is_terminal = os.isatty(fd)
        self.error: OSError | None = None

    def write(self, data: bytes, author: "Stream | None" = None) -> None:
        """Start a new line first, if somebody else has left one open."""
        if self.screen.open_line_of not in (None, author):
            data = b"\n" + data
        self.screen.open_line_of = None if data.endswith(b"\n") else author
        rest = memoryview(data)
        while rest and self.error is None:
            try:
                rest = rest[os.write(self.fd, rest) :]
            except BlockingIOError:
                select.select([], [self.fd], [])
            except OSError as error:
                self.error = error


def open_sinks() -> tuple[Sink, Sink]:
    screen = Screen()
    return Sink(1, screen), Sink(2, screen if os.path.sameopenfile(1, 2) else Screen())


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
        if self._sink.screen.open_line_of is self:
            self._sink.write(bytes(self._line[self._n_shown :]), self)
        else:
            redrawn = self._line.rfind(b"\r", 0, self._n_shown) + 1
            self._sink.write(self._tag + self._line[redrawn:], self)
        self._n_shown = len(self._line)

    def finish(self) -> None:
        self.show_unfinished()
        self._line.clear()
        self._n_shown = 0
