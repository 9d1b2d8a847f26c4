"""The job's output, on its way to `sys.stdout` or `sys.stderr`."""

import codecs
import contextlib
import os
import sys
from typing import Literal

from pgas_protocol.startup import READ_SIZE

_MOST_READS = 16  # at a time: more than a pipe holds, yet a chatty job cannot keep the caller


class Relay:
    """The launcher is to write to `writer`.

    That is the process's own descriptor, as long as the stream is: then a terminal stays one for
    the PEs. For a notebook's or a test's stream it is a pipe, and `reader` is its other end.
    """

    def __init__(self, name: Literal["stdout", "stderr"]) -> None:
        self._stream = getattr(sys, name)
        self._decoder = codecs.getincrementaldecoder(sys.getfilesystemencoding())("replace")
        self.reader: int | None = None
        with contextlib.suppress(AttributeError, OSError, ValueError):  # it is None, or closed
            if self._stream is getattr(sys, f"__{name}__"):
                self._stream.flush()  # what the caller has printed comes first
                self.writer: int = self._stream.fileno()
                return
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)

    def pass_on(self) -> None:
        """What has come so far."""
        if self.reader is None:
            return
        data = b""
        with contextlib.suppress(BlockingIOError):
            for _ in range(_MOST_READS):
                data += os.read(self.reader, READ_SIZE)
        self.write(self._decoder.decode(data))

    def write(self, text: str) -> None:
        if text and self._stream is not None:
            self._stream.write(text)
            self._stream.flush()

    def close(self) -> None:
        if self.reader is not None:
            os.close(self.reader)
            os.close(self.writer)
