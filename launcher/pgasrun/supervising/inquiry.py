"""Asking every PE what it is doing, and saying so with like PEs grouped."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from pgas_protocol.sources import is_the_users
from pgas_protocol.text import name_pes

from ..errors import as_line
from ..hosts.host import Host
from ..loop import Loop

# Seconds. A PE that is stuck in C cannot answer in Python, and is then made to dump its stack.
_TIME_TO_ANSWER = 0.6
_TIME_TO_DUMP = 0.4
_MOST_ACTIVITIES_SHOWN = 3  # for one PE
_FILES_THAT_WAIT = ("/asyncio/runners.py", "/selectors.py", "/pgas/_runtime/progress.py")
_FRAME_IN_A_DUMP = re.compile(r'  File "(.*)", line (\d+) in ')


class Activity(NamedTuple):
    doing: str  # goes after "is"
    awaited: frozenset[int] = frozenset()


class Inquiry:
    def __init__(
        self,
        loop: Loop,
        hosts: Collection[Host],
        pes: Collection[int],
        conclude: Callable[[dict[int, list[Activity]]], None],
    ) -> None:
        self._loop, self._hosts, self._conclude = loop, hosts, conclude
        self._heard = dict.fromkeys(pes, "")
        self._answers: dict[int, list[Activity]] = {}
        self.is_over = False
        for host in hosts:
            host.ask_whereabouts()
        loop.after(_TIME_TO_ANSWER, self._insist)

    def hear(self, pe: int, text: str) -> None:
        if self.is_over or pe not in self._heard:
            return
        self._heard[pe] += text
        if activities := _read_answer(self._heard[pe]):
            self._answers[pe] = activities
        if len(self._answers) == len(self._heard):
            self._end()

    def _insist(self) -> None:
        silent = sorted(self._heard.keys() - self._answers.keys())
        for host in self._hosts:
            host.insist_on_whereabouts(silent)
        self._loop.after(_TIME_TO_DUMP, self._end)

    def _end(self) -> None:
        self.is_over = True
        self._loop.cancel(self._insist)
        self._loop.cancel(self._end)
        self._conclude({pe: _read_dump(text) for pe, text in self._heard.items()} | self._answers)


def _read_answer(text: str) -> list[Activity]:
    for line in text.split("\n")[:-1]:
        with contextlib.suppress(ValueError, KeyError, TypeError):  # a line of a dump
            return [_as_activity(fields) for fields in json.loads(line)["activities"]]
    return []


def _as_activity(fields: dict[str, Any]) -> Activity:
    doing = f"in {fields['call']}" if fields["kind"] == "in" else fields["kind"]
    return Activity(doing + _at(fields["stack"]), frozenset(map(int, fields.get("awaited", ()))))


def _read_dump(text: str) -> list[Activity]:
    """Of the main thread. If that is only waiting, another thread must have the GIL."""
    stack = _FRAME_IN_A_DUMP.findall(text)
    if stack and stack[0][0].endswith(_FILES_THAT_WAIT):
        return [Activity("computing in C, in a thread other than the main one")]
    return [Activity(f"computing{_at(stack)}")] if stack else []


def _at(stack: Iterable[tuple[str, object]]) -> str:
    """The innermost line of the user's own, if there is one."""
    lines = sorted(stack, key=lambda line: not is_the_users(line[0]))
    if not lines:
        return ""
    path, number = lines[0]
    return f" at {str(path).removeprefix(os.environ.get('PWD', '') + '/')}:{number}"


def report(activities: dict[int, list[Activity]], describe: Callable[[int], str]) -> str:
    """`describe` names one PE, with its host."""
    groups: dict[Activity, set[int]] = {}
    awaited: dict[Activity, set[int]] = {}
    for pe in sorted(activities):
        for activity in list(dict.fromkeys(activities[pe]))[:_MOST_ACTIVITIES_SHOWN]:
            key = Activity(activity.doing) if _is_collective(activity.doing) else activity
            groups.setdefault(key, set()).add(pe)
            awaited.setdefault(key, set()).update(activity.awaited)
    late: set[int] = set()
    for key in [key for key in groups if _is_collective(key.doing)]:
        awaited[key] -= groups[key]  # those only pass on the news of the rest
        late |= awaited[key]
    lines = []
    for key, pes in sorted(groups.items(), key=lambda group: not awaited[group[0]]):
        who, verb = (describe(min(pes)), "is") if len(pes) == 1 else (name_pes(pes), "are")
        if pes <= late and not awaited[key]:
            who += f", which {'has' if len(pes) == 1 else 'have'} not arrived,"
        whom = "itself" if awaited[key] == pes and len(pes) == 1 else name_pes(awaited[key])
        lines.append(f"  {who} {verb} {key.doing}{f', waiting for {whom}' * bool(awaited[key])}")
    return "".join(map(as_line, lines))


def _is_collective(doing: str) -> bool:
    return not re.match(r"in (put|get|atomic|quiet|close|release|(try_)?acquire|waiting)", doing)
