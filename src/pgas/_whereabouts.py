"""Answering pgasrun when it asks what this PE is doing, as `pgasrun.protocol` describes."""

import asyncio
import atexit
import contextlib
import faulthandler
import fcntl
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from pgasrun import protocol

from ._binding import Request, fast
from ._driver import running_loop
from ._link import signals
from ._progress import Progress, Source

_MOST_ACTIVITIES = 50
_DEEPEST_STACK = 60


def listen() -> None:
    """From the import on, since a PE that is slow to join holds up the others too."""
    address = protocol.Address.parse(os.environ.get(protocol.VARIABLE, ""))
    is_main_thread = threading.current_thread() is threading.main_thread()
    if address is None or not address.is_open() or not is_main_thread:
        return
    fd, pid = address.whereabouts_fd, os.getpid()

    def answer(_: int, frame: FrameType | None) -> None:
        with contextlib.suppress(Exception):  # a question must never end the job
            os.write(fd, b"\n" + protocol.encode(activities=_activities(frame)))

    def stop_listening() -> None:
        for sender in senders if os.getpid() == pid else ():
            fcntl.fcntl(sender, fcntl.F_SETOWN, 0)

    with contextlib.suppress(OSError):  # a wrapper has closed some descriptors
        os.set_inheritable(fd, False)
        signal.signal(signals.ASK, answer)
        faulthandler.register(signals.INSIST, fd, all_threads=True)
        senders = [signals.on_pipe(address.question_fd, signals.ASK)]
        senders.append(signals.on_input(fd, signals.INSIST))
        atexit.register(stop_listening)  # the handlers go before the process does


def _activities(main_frame: FrameType | None) -> list[dict[str, Any]]:
    frames = sys._current_frames() | {threading.get_ident(): main_frame}
    stacks = {thread: _stack_from(frame) for thread, frame in frames.items()}
    main = stacks[threading.get_ident()]
    found = [_waiting(source, stack) for stack in stacks.values() if (source := _blocks_on(stack))]
    loop = running_loop()
    is_in_a_task = loop is not None and asyncio.current_task(loop) is not None
    if not _blocks_on(main) and (loop is None or is_in_a_task):
        found.insert(0, _activity("computing", main))
    for activity in _of_tasks(loop) if loop is not None else ():
        if activity["kind"] == "in" or not found:  # a task that awaits something else says least
            found.append(activity)
    return found[:_MOST_ACTIVITIES] or [_activity("computing", main)]


def _stack_from(frame: FrameType | None) -> list[FrameType]:
    """Innermost first."""
    return [caller for caller, _ in traceback.walk_stack(frame)] if frame else []


def _blocks_on(stack: list[FrameType]) -> Source | None:
    waits = (frame for frame in stack if frame.f_code is Progress.wait.__code__)
    return next((frame.f_locals["source"] for frame in waits), None)


def _of_tasks(loop: asyncio.AbstractEventLoop) -> Iterator[dict[str, Any]]:
    """Those that wait for pgas come first. A request that runs as a task has no line."""
    waiting, others = [], []
    for task in asyncio.all_tasks(loop) - {asyncio.current_task(loop)}:
        stack: list[FrameType] = []
        awaited: Any = task.get_coro()
        while frame := getattr(awaited, "cr_frame", None):
            stack.insert(0, frame)
            awaited = awaited.cr_await
        source = fast.source_of(awaited) if isinstance(awaited, Request) else None
        if isinstance(source, Source):
            waiting.append((source, stack))
        elif stack:
            others.append(stack)
    only_parent = others[0] if len(others) == 1 else []  # as in `await asyncio.gather(request)`
    yield from (_waiting(source, stack or only_parent) for source, stack in waiting)
    # In the order of their lines, so that like PEs give the same one first
    yield from sorted((_activity("awaiting", stack) for stack in others), key=str)


def _waiting(source: Source, stack: list[FrameType]) -> dict[str, Any]:
    return _activity("in", stack) | {"call": source.name, "awaited": source.awaited_pes()}


def _activity(kind: str, stack: list[FrameType]) -> dict[str, Any]:
    lines = [(frame.f_code.co_filename, frame.f_lineno or 0) for frame in stack[:_DEEPEST_STACK]]
    return {"kind": kind, "stack": lines}
