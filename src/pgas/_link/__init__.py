"""This PE's line to its launcher: who am I, a store with a barrier, and reports of how I end.

It lasts as long as the process.
"""

import os

from pgasrun import protocol

from .._errors import StateError
from .base import Joining, Link, block_on, summarize
from .pgasrun_link import PgasrunLink

__all__ = ["Joining", "Link", "block_on", "connect", "summarize"]

_SIZES_FROM_OTHER_LAUNCHERS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def connect() -> Link:
    """Find the launcher, and hide it from this PE's subprocesses, which are no PEs."""
    text = os.environ.get(protocol.VARIABLE)
    if text is None:
        _refuse_other_launchers()
        return Link()
    address = protocol.Address.parse(text)
    if address is None or not address.is_open():
        raise StateError(
            "this process descends from pgasrun, but lacks its link to it. A wrapper must pass its "
            f"descriptors on (close_fds=False); to run as a lone PE, unset {protocol.VARIABLE}"
        )
    del os.environ[protocol.VARIABLE]
    return PgasrunLink(address)


def _refuse_other_launchers() -> None:
    for variable in _SIZES_FROM_OTHER_LAUNCHERS:
        size = os.environ.get(variable, "1")
        if size != "1":
            raise StateError(
                f"this process is one of several that another launcher started ({variable}={size}),"
                " and each would run as a job of its own. Start the program with pgasrun"
            )
