"""Parcels: what `pgas.launch` sends to its PEs, and what each of them sends back.

They lie one after another in a file that has no name, which the caller, pgasrun and the PEs of a
host all share. So the call exists once on each host, however many PEs read it. Another host has a
file of its own, and its agent exchanges parcels with pgasrun before and after the job.

A parcel is a label and then its contents. It is sealed by its last byte, so one whose writer was
killed is never read.
"""

import fcntl
import os
import struct
from collections.abc import Iterable, Iterator
from typing import Self

from .libc import memfd_create

CALLER = -1  # the sender of the call; any other sender is a PE
ALIGNMENT = 64  # of a parcel's contents

_LABEL = struct.Struct(f"qq?{ALIGNMENT - 17}x")  # the sender, the size, whether it is sealed
_PIECE = 1 << 18  # bytes, between hosts
_FIRST_FREE_FD = 3


def aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


class Parcels:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._unsealed: dict[int, tuple[int, int]] = {}  # by sender: its label, and bytes so far

    @classmethod
    def create(cls) -> Self:
        fd = memfd_create("pgas-parcels")
        try:  # a child could not inherit it in the place of a closed standard stream
            return cls(fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE_FD))
        finally:
            os.close(fd)

    def close(self) -> None:
        os.close(self.fd)

    def write(self, sender: int, nbytes: int, piece: bytes | memoryview) -> None:
        """The next piece of a parcel that has `nbytes` in all."""
        if sender not in self._unsealed:
            self._unsealed[sender] = self._reserve(sender, nbytes), 0
        label, n_written = self._unsealed.pop(sender)
        rest = memoryview(piece)
        while rest:
            count = os.pwrite(self.fd, rest, label + _LABEL.size + n_written)
            rest, n_written = rest[count:], n_written + count
        if n_written < nbytes:
            self._unsealed[sender] = label, n_written
        else:
            os.pwrite(self.fd, _LABEL.pack(sender, nbytes, True), label)

    def sealed(self) -> dict[int, range]:
        """Where each sender's contents lie."""
        found, start = {}, _LABEL.size
        while len(label := os.pread(self.fd, _LABEL.size, start - _LABEL.size)) == _LABEL.size:
            sender, nbytes, is_sealed = _LABEL.unpack(label)
            if nbytes <= 0:  # its writer has not got that far
                break
            if is_sealed:
                found[sender] = range(start, start + nbytes)
            start += aligned(nbytes) + _LABEL.size
        return found

    def pieces(self, senders: Iterable[int]) -> Iterator[tuple[int, int, bytes]]:
        """The arguments of `write`, to copy these senders' parcels to another host."""
        sealed = self.sealed()
        for sender in senders:
            place = sealed.get(sender, range(0))
            for start in place[::_PIECE]:
                yield sender, len(place), os.pread(self.fd, min(_PIECE, place.stop - start), start)

    def _reserve(self, sender: int, nbytes: int) -> int:
        fcntl.lockf(self.fd, fcntl.LOCK_EX)
        try:
            label = os.fstat(self.fd).st_size
            os.ftruncate(self.fd, label + _LABEL.size + aligned(nbytes))
            os.pwrite(self.fd, _LABEL.pack(sender, nbytes, False), label)
        finally:
            fcntl.lockf(self.fd, fcntl.LOCK_UN)
        return label
