"""The node: the heap file and the bells that the PEs of one machine share.

The node's first PE makes them and hands them round over a Unix socket. None has a name in any file
system, so they vanish with the last PE, however it ends.
"""

import os
import socket
import struct

from pgas_protocol.libc import memfd_create

from .._binding import ffi, lib
from .._bootstrap.links import Joining, Link
from .._bootstrap.placement import Placement
from .._errors import FreedError, OutOfMemoryError, PeerError, PgasError, StateError

# One message carries at most 253 descriptors, and those in flight count against the sender's
# limit; so they go in acknowledged batches.
_BATCH = 128

FORKED = "this process is a forked child of a PE, and cannot use the job"


class Node:
    """It lasts as long as the process, so no thread ever rings a closed descriptor."""

    def __init__(self, placement: Placement, descriptors: list[int]) -> None:
        heap_fd, *bell_fds = descriptors
        self.world_pe = placement.my_pe
        my_pe = placement.neighbours.tolist().index(placement.my_pe)
        self.bell_fd = bell_fds[my_pe]
        self._bell_fds = ffi.new("int[]", bell_fds)
        self.core = ffi.new("pgas_node_t *")
        self.core.heap_fd, self.core.bell_fds = heap_fd, self._bell_fds
        self.core.my_pe, self.core.n_pes = my_pe, len(bell_fds)
        self.core.pes_per_core = placement.pes_per_core

        nbytes = lib.pgas_node_board_nbytes(len(bell_fds))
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

    def check_no_failure(self) -> None:
        if lib.pgas_node_has_failed(self.core):
            raise self.error_for(lib.PGAS_PEER_FAILED)

    def check(self, status: int, subject: str = "network") -> None:
        if status != lib.PGAS_OK:
            raise self.error_for(status, subject)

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
        if status == lib.PGAS_NO_MEMORY:
            return OutOfMemoryError("there is no memory left for a message to another node")
        if status == lib.PGAS_PEER_LOST:
            return PeerError("a PE that this needs has failed, or the connection to it has broken")
        if status == lib.PGAS_PEER_FAILED:
            note = ffi.new("const char **")
            pe = lib.pgas_node_dropout(self.core, note)
            why = ffi.string(note[0]).decode(errors="replace") if pe >= 0 else "an exception"
            return PeerError(f"PE {pe} has dropped out of the job with {why}")
        raise AssertionError(f"the core gave the unexpected status {status}")


def join_node(link: Link, placement: Placement) -> Joining[Node]:
    first, n_pes = int(placement.neighbours[0]), len(placement.neighbours)
    try:
        steps = _hand_out(link, n_pes) if link.my_pe == first else _receive(link, first, n_pes)
        descriptors = yield from steps
    except PgasError:
        raise
    except ConnectionError as error:
        raise PeerError(f"a PE broke off while the job was starting: {error}") from error
    except OSError as error:
        raise StateError(f"cannot share memory among {n_pes} PEs: {error}") from error
    return Node(placement, descriptors)


def _is_same_user(peer: socket.socket) -> bool:
    """Any user can connect to an abstract socket, or bind a name that has come free."""
    credentials = struct.Struct("iII")
    packed = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size)
    _, uid, _ = credentials.unpack(packed)
    return bool(uid == os.geteuid())


def _hand_out(link: Link, n_pes: int) -> Joining[list[int]]:
    descriptors = [memfd_create("pgas-heap")]
    descriptors += [os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK) for _ in range(n_pes)]
    with socket.socket(socket.AF_UNIX) as listener:
        name = f"\0pgas-{os.urandom(16).hex()}"
        listener.bind(name)
        listener.listen(n_pes)
        link.put("node", name)
        yield from link.barrier()
        unserved = n_pes - 1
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


def _receive(link: Link, first: int, n_pes: int) -> Joining[list[int]]:
    yield from link.barrier()
    name = yield from link.get(first, "node")
    descriptors: list[int] = []
    with socket.socket(socket.AF_UNIX) as leader:
        leader.connect(name)
        if not _is_same_user(leader):
            raise StateError(f"PE {first} belongs to another user")
        while len(descriptors) < 1 + n_pes:
            yield leader
            data, batch, flags, _ = socket.recv_fds(leader, 1, _BATCH)
            if not data:
                raise PeerError(f"PE {first} broke off while the job was starting")
            if flags & socket.MSG_CTRUNC:
                raise StateError(f"{n_pes} PEs need more descriptors; raise `ulimit -n`")
            for descriptor in batch:
                os.set_inheritable(descriptor, False)
            descriptors += batch
            leader.send(b".")
    return descriptors
