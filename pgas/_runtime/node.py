"""The node: the heap file and the bells that the PEs of one machine share."""

import os

from pgas_protocol import settings

from .._binding import ffi, lib
from .._bootstrap.placement import Placement
from .._errors import FreedError, OutOfMemoryError, PeerError, PgasError, StateError

FORKED = "this process is a forked child of a PE, and cannot use the job"


class Node:
    """It lasts as long as the process, so no thread ever rings a closed descriptor."""

    def __init__(self, placement: Placement, descriptors: list[int]) -> None:
        heap_fd, *bell_fds = descriptors
        self.world_pe = placement.my_pe
        my_pe = placement.neighbours.tolist().index(placement.my_pe)
        self._bell_fds = ffi.new("int[]", bell_fds)
        self.core = ffi.new("pgas_node_t *")
        self.core.heap_fd, self.core.bell_fds = heap_fd, self._bell_fds
        self.core.my_pe, self.core.n_pes = my_pe, len(bell_fds)
        self.core.pes_per_core = placement.pes_per_core()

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

    def check(self, status: int, subject: str = "network") -> None:
        if status != lib.PGAS_OK:
            raise self.error_for(status, subject)

    def note_death(self, pe: int, cause: str) -> None:
        """Of a PE on any node, which could not say so itself."""
        lib.pgas_node_drop_out(self.core, pe, False, cause.encode())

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
            return OutOfMemoryError("there is no memory left for a message or its buffer")
        if status == lib.PGAS_PEER_LOST:
            return PeerError("a PE that this needs has failed, or the connection to it has broken")
        if status == lib.PGAS_UNREACHABLE:
            return PeerError(
                "the system would not copy to or from another PE's memory, as it did before. "
                f"{settings.SINGLE_COPY}=0 does without that"
            )
        if status == lib.PGAS_PEER_FAILED:
            note = ffi.new("const char **")
            pe = lib.pgas_node_dropout(self.core, note)
            why = ffi.string(note[0]).decode(errors="replace") if pe >= 0 else "an exception"
            return PeerError(f"PE {pe} has dropped out of the job with {why}")
        raise AssertionError(f"the core gave the unexpected status {status}")
