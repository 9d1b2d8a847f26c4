"""How much more memory this process can use before the kernel kills or stalls something."""

import contextlib
import os
from typing import NamedTuple

from pgas_protocol import cgroups


class Room(NamedTuple):
    nbytes: int
    limited_by: str


def available_memory(root: str = "/") -> Room:
    """The tightest of the machine's memory and the limits of this process's cgroups."""
    rooms = [Room(1 << 62, "in the address space")]
    with contextlib.suppress(OSError), open(os.path.join(root, "proc/meminfo"), "rb") as lines:
        for line in lines:
            if line.startswith(b"MemAvailable:"):
                rooms.append(Room(int(line.split()[1]) * 1024, "on this node"))
    for nbytes, limit in cgroups.memory_left(root):
        rooms.append(Room(nbytes, f"under this job's cgroup limit, {limit}"))
    return min(rooms)
