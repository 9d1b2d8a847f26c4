"""The node: the heap file and the bells that the PEs of one machine share.

PE 0 makes them and hands them round over a Unix socket. None has a name in any file system, so
they vanish with the last PE, however it ends.
"""

import math
import os
import secrets
import socket
import struct

from ._binding import ffi, lib
from ._errors import FreedError, OutOfMemoryError, PeerError, PgasError, StateError
from ._link import Joining, Link

# One message carries at most 253 descriptors, and those in flight count against the sender's
# limit; so they go in acknowledged batches.
_BATCH = 128

FORKED = "this process is a forked child of a PE, and cannot use the job"


class Node:
    """It lasts as long as the process, so no thread ever rings a closed descriptor."""

    def __init__(self, link: Link, descriptors: list[int]) -> None:
        heap_fd, *bell_fds = descriptors
        self.bell_fd = bell_fds[link.my_pe]
        self._bell_fds = ffi.new("int[]", bell_fds)
        self.core = ffi.new("pgas_node_t *")
        self.core.heap_fd, self.core.bell_fds = heap_fd, self._bell_fds
        self.core.my_pe, self.core.n_pes = link.my_pe, link.n_pes
        self.core.pes_per_core = math.ceil(link.n_pes / len(os.sched_getaffinity(0)))

        nbytes = lib.pgas_node_board_nbytes(link.n_pes)
        board = ffi.new("char **")
        errno = (
            lib.pgas_heap_map(self.core, 0, nbytes, board)
            or lib.pgas_heap_extend(self.core, nbytes)
            or lib.pgas_heap_back(self.core, 0, board[0], nbytes)
        )
        if errno:
            raise OutOfMemoryError(f"cannot set up shared memory: {os.strerror(errno)}")
        self.core.board = ffi.cast("struct pgas_board *", board[0])
        os.register_at_fork(after_in_child=lambda: setattr(self.core, "forked", True))

    def check_not_forked(self) -> None:
        if self.core.forked:
            raise self.error_for(lib.PGAS_FORKED)

    def is_whole(self) -> bool:
        """Whether no PE has dropped out of the job."""
        return bool(lib.pgas_node_dropout(self.core, ffi.new("const char **")) < 0)

    def error_for(self, status: int, subject: str = "object") -> PgasError:
        """The exception for a status that any call can give. `subject` is what it was made on."""
        if status == lib.PGAS_FREED:
            return FreedError(f"this {subject} has been freed")
        if status == lib.PGAS_JOB_OVER:
            return StateError(f"this {subject} belongs to a job that this PE has left")
        if status == lib.PGAS_FORKED:
            return StateError(FORKED)
        if status == lib.PGAS_PEER_FAILED:
            note = ffi.new("const char **")
            pe = lib.pgas_node_dropout(self.core, note)
            why = ffi.string(note[0]).decode(errors="replace") if pe >= 0 else "an exception"
            return PeerError(f"PE {pe} has dropped out of the job with {why}")
        raise AssertionError(f"the core gave the unexpected status {status}")


def join_node(link: Link) -> Joining[Node]:
    try:
        descriptors = yield from (_hand_out(link) if link.my_pe == 0 else _receive(link))
    except PgasError:
        raise
    except ConnectionError as error:
        raise PeerError(f"a PE broke off while the job was starting: {error}") from error
    except OSError as error:
        raise StateError(f"cannot share memory among {link.n_pes} PEs: {error}") from error
    return Node(link, descriptors)


def _is_same_user(peer: socket.socket) -> bool:
    """Any user can connect to an abstract socket, or bind a name that has come free."""
    credentials = struct.Struct("iII")
    packed = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size)
    _, uid, _ = credentials.unpack(packed)
    return bool(uid == os.geteuid())


def _hand_out(link: Link) -> Joining[list[int]]:
    descriptors = [os.memfd_create("pgas-heap")]
    descriptors += [os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK) for _ in range(link.n_pes)]
    with socket.socket(socket.AF_UNIX) as listener:
        name = f"\0pgas-{secrets.token_hex(16)}"
        listener.bind(name)
        listener.listen(link.n_pes)
        link.put("node", name)
        yield from link.barrier()
        unserved = link.n_pes - 1
        while unserved:
            yield listener
            with listener.accept()[0] as peer:
                if not _is_same_user(peer):
                    continue
                for start in range(0, len(descriptors), _BATCH):
                    socket.send_fds(peer, [b"."], descriptors[start : start + _BATCH])
                    yield peer
                    peer.recv(1)
                unserved -= 1
    return descriptors


def _receive(link: Link) -> Joining[list[int]]:
    yield from link.barrier()
    name = yield from link.get(0, "node")
    descriptors: list[int] = []
    with socket.socket(socket.AF_UNIX) as leader:
        leader.connect(name)
        if not _is_same_user(leader):
            raise StateError("PE 0 belongs to another user")
        while len(descriptors) < 1 + link.n_pes:
            yield leader
            data, batch, flags, _ = socket.recv_fds(leader, 1, _BATCH)
            if not data:
                raise PeerError("PE 0 broke off while the job was starting")
            if flags & socket.MSG_CTRUNC:
                raise StateError(f"{link.n_pes} PEs need more descriptors; raise `ulimit -n`")
            for descriptor in batch:
                os.set_inheritable(descriptor, False)
            descriptors += batch
            leader.send(b".")
    return descriptors
