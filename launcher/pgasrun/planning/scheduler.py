"""The hosts that a batch system has granted."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from pgas_protocol.settings import MAX_PES

from ..errors import LaunchError
from . import hostfile
from .hostfile import Entry

T = TypeVar("T")


def hosts() -> list[Entry]:
    """Empty outside a batch job."""
    if nodes := _first_set("SLURM_JOB_NODELIST", "SLURM_NODELIST"):
        return _slurm_hosts(nodes)
    if path := os.environ.get("PBS_NODEFILE"):
        return hostfile.read(path)
    return []


def _first_set(*variables: str) -> str | None:
    return next(filter(os.environ.get, variables), None)


def _slurm_hosts(nodes_variable: str) -> list[Entry]:
    entries = _expand(nodes_variable, _nodes)
    slots_variable = _first_set("SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE")
    if slots_variable is None:
        return entries
    counts = _expand(slots_variable, _counts)
    if len(counts) != len(entries):
        raise LaunchError(
            f"{slots_variable} is for {len(counts)} hosts, and {nodes_variable} has {len(entries)}"
        )
    return [entry._replace(slots=n) for entry, n in zip(entries, counts, strict=True)]


def _expand(variable: str, parse: Callable[[str], Iterator[T]]) -> list[T]:
    try:
        items = list(itertools.islice(parse(os.environ[variable].strip()), MAX_PES + 1))
    except ValueError as error:
        raise LaunchError(f"cannot read {variable}: {error}") from None
    if len(items) > MAX_PES:
        raise LaunchError(f"{variable} is for more than {MAX_PES} hosts")
    return items


def _nodes(text: str) -> Iterator[Entry]:
    """As in "login,rack[0-3]_blade[08-10,15]"."""
    for pattern in re.findall(r"(?:^|,)((?:\[[^\[\]]*\]|[^,])*)", text):
        choices, room = [], MAX_PES
        # Text and the insides of brackets take turns.
        for i, part in enumerate(re.split(r"\[([^\[\]]*)\]", pattern)):
            choices.append(_numbers(part, room) if i % 2 else [part])
            room //= len(choices[-1])
        for pieces in itertools.product(*choices):
            yield hostfile.parse_entry("".join(pieces))


def _numbers(text: str, most: int) -> list[str]:
    """As in "08-10,15". Leading zeros fix the width."""
    numbers: list[str] = []
    for item in text.split(","):
        bounds = re.fullmatch("([0-9]{1,18})(?:-([0-9]{1,18}))?", item)
        span = range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1) if bounds else range(0)
        if not bounds or not span:
            raise ValueError(f"{item!r} is no number and no range")
        if len(numbers) + len(span) > most:
            raise ValueError(f"it has more than {MAX_PES} hosts")
        numbers += (str(number).zfill(len(bounds[1])) for number in span)
    return numbers


def _counts(text: str) -> Iterator[int]:
    """As in "2(x3),1", which is 2, 2, 2, 1."""
    for item in text.split(","):
        run = re.fullmatch(r"([1-9][0-9]{0,8})(?:\(x([1-9][0-9]{0,8})\))?", item)
        if run is None:
            raise ValueError(f"{item!r} is no count such as 2 or 2(x3)")
        yield from itertools.repeat(hostfile.parse_slots(run[1]), int(run[2] or 1))
