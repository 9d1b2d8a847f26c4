"""The file that a save writes, and then renames.

A job that is killed leaves its draft behind, so each save removes the earlier ones of its path. A
lock, which ends with the process that holds it, tells those apart from a save that is under way.
"""

import contextlib
import ctypes
import fcntl
import os
import re
import struct
import zlib
from typing import BinaryIO

from pgas_protocol.libc import libc

# A struct flock. SMB enforces locks, so it covers only a byte that no other member writes.
_LOCK_OF_FIRST_BYTE = struct.pack("hhqqi0q", fcntl.F_WRLCK, os.SEEK_SET, 0, 1, 0)


def new_token() -> bytes:
    return os.urandom(6).hex().encode()


class Draft:
    """Any member may write to it or discard it. One begins it, and publishes it."""

    _file: BinaryIO

    def __init__(self, destination: str, token: bytes) -> None:
        self._destination = destination
        self._folder, name = os.path.split(destination)
        # The whole name may leave no room for more.
        self._prefix = f".{name[:50]}.{zlib.crc32(os.fsencode(name)):08x}"
        self.path = os.path.join(self._folder, f"{self._prefix}{token.decode()}.draft")

    def begin(self, header: bytes, nbytes: int, mode: int | None) -> None:
        with contextlib.suppress(OSError):  # a folder may be writable and yet not readable
            self._remove_abandoned()
        file = self._file = open(self.path, "xb")  # noqa: SIM115 - it holds the lock until the end
        with contextlib.suppress(OSError):  # not every file system has locks, or modes
            _lock(file.fileno())
        if mode is not None:
            with contextlib.suppress(OSError):
                os.fchmod(file.fileno(), mode)
        file.write(header)
        file.flush()
        # Only to write faster. Where it is missing, posix_fallocate would write zeros.
        libc.fallocate(file.fileno(), 0, ctypes.c_int64(0), ctypes.c_int64(nbytes))

    def publish(self) -> None:
        with self._file:
            os.replace(self.path, self._destination)

    def discard(self) -> None:
        if hasattr(self, "_file"):
            with contextlib.suppress(OSError):
                self._file.close()
        with contextlib.suppress(OSError):
            os.unlink(self.path)

    def _remove_abandoned(self) -> None:
        pattern = re.compile(re.escape(self._prefix) + r"[0-9a-f]{12}\.draft")
        for name in filter(pattern.fullmatch, os.listdir(self._folder)):
            with contextlib.suppress(OSError):
                _remove_if_abandoned(os.path.join(self._folder, name))


def _lock(descriptor: int) -> None:
    """Unlike lockf's, it outlasts the closing of this process's other descriptors of the file."""
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _LOCK_OF_FIRST_BYTE)


def _remove_if_abandoned(path: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        if os.fstat(descriptor).st_size > 0:  # the maker of an empty one may be about to lock it
            _lock(descriptor)
            os.unlink(path)
    finally:
        os.close(descriptor)
