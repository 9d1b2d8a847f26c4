"""The start-up protocol: one variable, lines of JSON on a socket, and two pipes.

A PE sends objects with a `verb`. One that also has a `question` number gets an answer with the
same number, and either a `value` or an `error`.

    put       key, value    store a value, for all to get after the next barrier
    get       key           answered with the value
    barrier                 answered when all PEs have asked; they are then in the job
    failed    (an error)    this PE is dropping out of the job
    left                    this PE is out of the job, and may exit
    uncaught  (an error)    this PE is dying
    exit      status        end the job, and exit with this status

An error has the fields of verdict.Error.
"""

import json
import os
import stat
from typing import Any, NamedTuple, Self

VARIABLE = "_PGAS_LINK"
READ_SIZE = 1 << 16


class Address(NamedTuple):
    """The value of VARIABLE. The inode tells the link from a file that got its number later."""

    pe: int
    n_pes: int
    fd: int
    inode: int
    lifeline_fd: int  # a pipe that the launcher holds open for as long as it lives
    exit_fd: int  # one that it closes to have the PEs flush their output and exit

    def __str__(self) -> str:
        return ",".join(map(str, self))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        try:
            return cls(*map(int, text.split(",")))
        except (TypeError, ValueError):
            return None

    def is_open(self) -> bool:
        try:
            status = os.fstat(self.fd)
        except (OSError, OverflowError):
            return False
        return stat.S_ISSOCK(status.st_mode) and status.st_ino == self.inode


def encode(**fields: Any) -> bytes:
    return json.dumps(fields).encode() + b"\n"


class Reader:
    def __init__(self) -> None:
        self._partial = b""

    def feed(self, data: bytes) -> list[dict[str, Any]]:
        """The messages that this data completes. Raises ValueError if one is not JSON."""
        *lines, self._partial = (self._partial + data).split(b"\n")
        return [json.loads(line) for line in lines]
