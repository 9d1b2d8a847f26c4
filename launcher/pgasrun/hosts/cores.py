"""The cores of this host that a job may use."""

import os
from collections import Counter


def usable() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def in_binding_order() -> list[int]:
    """Every physical core comes once, before any comes again with its second hardware thread."""
    n_seen: Counter[str] = Counter()
    ranked = []
    for cpu in usable():
        core = _physical_core_of(cpu)
        ranked.append((n_seen[core], cpu))
        n_seen[core] += 1
    return [cpu for _, cpu in sorted(ranked)]


def _physical_core_of(cpu: int) -> str:
    try:
        with open(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") as siblings:
            return siblings.read()
    except OSError:
        return str(cpu)
