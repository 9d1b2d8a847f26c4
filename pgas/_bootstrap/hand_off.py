"""The node's first PE makes the heap file and the bells, and hands them round over a Unix socket.

None has a name in any file system, so they vanish with the last PE, however it ends.
"""

import os
import socket
import struct

from pgas_protocol.libc import memfd_create

from .._errors import PeerError, PgasError, StateError
from .links import Joining, Link
from .placement import Placement

# One message carries at most 253 descriptors, and those in flight count against the sender's
# limit; so they go in acknowledged batches.
_BATCH = 128


def share_descriptors(link: Link, placement: Placement) -> Joining[list[int]]:
    """The heap file's, and then each bell's."""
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
    return descriptors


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
