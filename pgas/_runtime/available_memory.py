"""How much more memory this process can use before the kernel kills something."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple


class Room(NamedTuple):
    nbytes: int
    limited_by: str


class _Controller(NamedTuple):
    """The names in one version of the cgroup memory controller."""

    limit: str
    usage: str
    caches: tuple[str, ...]


_V1 = _Controller(
    "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_inactive_file", "total_active_file")
)
_V2 = _Controller("memory.max", "memory.current", ("inactive_file", "active_file"))
_NO_LIMIT = 1 << 62  # version 1 spells "none" as a number above this


def available_memory(root: Path = Path("/")) -> Room:
    """The tightest of the machine's memory and the limits of this process's cgroups."""
    rooms = [Room(_NO_LIMIT, "in the address space")]
    with contextlib.suppress(OSError, KeyError):
        kibibytes = _read_table(root / "proc/meminfo")
        rooms.append(Room(kibibytes["MemAvailable:"] * 1024, "on this node"))
    for folder, names in _cgroups(root):
        with contextlib.suppress(OSError, ValueError):  # no controller here, or "max"
            limit = int((folder / names.limit).read_bytes())
            if limit < _NO_LIMIT:
                statistics = _read_table(folder / "memory.stat")
                used = int((folder / names.usage).read_bytes())
                used -= sum(statistics.get(cache, 0) for cache in names.caches)
                rooms.append(Room(max(0, limit - used), "under this job's cgroup limit"))
    return min(rooms)


def _read_table(path: Path) -> dict[str, int]:
    rows = (line.split() for line in path.read_text().splitlines())
    return {row[0]: int(row[1]) for row in rows}


@functools.cache
def _cgroups(root: Path) -> list[tuple[Path, _Controller]]:
    try:
        return list(_find_cgroups(root))
    except OSError:
        return []


def _find_cgroups(root: Path) -> Iterator[tuple[Path, _Controller]]:
    """This process's groups and their ancestors. A container sees its own group as the top."""
    for line in (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        names = _V1 if controllers else _V2
        group = PurePosixPath(path.lstrip("/"))
        for ancestor in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / ancestor
            if (folder / names.limit).exists():
                yield folder, names
