"""Answering pgasrun when it asks what this PE is doing, as `pgas_protocol.startup` describes."""

import asyncio
import contextlib
import faulthandler
import fcntl
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from pgas_protocol import startup

from .._binding import Request, fast
from .._bootstrap import exit_handlers
from .._bootstrap.links import signals
from .._runtime.driver import running_loop
from .._runtime.progress import Progress, Source

_MOST_ACTIVITIES = 50
_DEEPEST_STACK = 60


def listen(address: startup.Address, progress: Callable[[], Progress | None]) -> None:
    """For the main thread. The descriptors stay as they are, since the program may yet `exec`."""
    fd, pid = os.dup(address.whereabouts_fd), os.getpid()

    def answer(_: int, frame: FrameType | None) -> None:
        with contextlib.suppress(Exception):  # a question must never end the job
            os.write(fd, b"\n" + startup.encode(activities=_activities(frame, progress())))

    signal.signal(signals.ASK, answer)
    signal.siginterrupt(signals.ASK, False)
    # Other threads' stacks may be changing, and reading them could crash the process.
    faulthandler.register(signals.INSIST, fd, all_threads=False)
    signals.on_input(fd, signals.INSIST)
    questions = signals.on_pipe(address.question_fd, signals.ASK)
    # The handler goes before the process does.
    exit_handlers.register(lambda: os.getpid() == pid and fcntl.fcntl(questions, fcntl.F_SETOWN, 0))


def _activities(main_frame: FrameType | None, progress: Progress | None) -> list[dict[str, Any]]:
    frames = sys._current_frames() | {threading.get_ident(): main_frame}
    stacks = [_stack_from(frame) for frame in frames.values()]
    main, own_loop = _stack_from(main_frame), running_loop()
    loops = {own_loop, *(progress.drivers if progress else ())}
    waits = [(source, stack) for stack in stacks if (source := _blocks_on(stack))]
    idle: list[list[FrameType]] = []
    for loop in loops:
        if loop is not None and loop.is_running():
            _sort_tasks(loop, waits, idle)

    is_busy = not _blocks_on(main) and (own_loop is None or asyncio.current_task(own_loop))
    found = [_activity("computing", main)] if is_busy else []
    found += [_waiting(*wait) for wait in waits[:_MOST_ACTIVITIES]]
    # In the order of their lines, so that like PEs give the same one first
    found += sorted((_activity("awaiting", stack) for stack in idle[:_MOST_ACTIVITIES]), key=str)
    return found or [_activity("computing", main)]


def _stack_from(frame: FrameType | None) -> list[FrameType]:
    """Innermost first."""
    return [caller for caller, _ in traceback.walk_stack(frame)] if frame else []


def _blocks_on(stack: list[FrameType]) -> Source | None:
    waits = (frame for frame in stack if frame.f_code is Progress.wait.__code__)
    return next((frame.f_locals["source"] for frame in waits), None)


def _sort_tasks(
    loop: asyncio.AbstractEventLoop,
    waits: list[tuple[Source, list[FrameType]]],
    idle: list[list[FrameType]],
) -> None:
    """Into those that wait for pgas, and those that await something else than a task."""
    sources, stacks = {}, {}
    for task in asyncio.all_tasks(loop) - {asyncio.current_task(loop)}:
        stacks[task], awaited = _unwind(task.get_coro())
        source = fast.source_of(awaited) if isinstance(awaited, Request) else None
        if isinstance(source, Source):
            sources[task] = source
    lines: dict[object, list[FrameType]] = {}  # a request that runs as a task has none of its own
    for task in stacks.keys() - sources.keys():
        children = [child for child in _awaited_by(task, stacks[task]) if child in stacks]
        lines |= dict.fromkeys(children, stacks[task])
        if stacks[task] and not children:
            idle.append(stacks[task])
    waits += [(source, stacks[task] or lines.get(task, [])) for task, source in sources.items()]


def _unwind(awaited: Any) -> tuple[list[FrameType], object]:
    stack: list[FrameType] = []
    while frame := getattr(awaited, "cr_frame", None):
        stack.insert(0, frame)
        awaited = awaited.cr_await
    return stack, awaited


def _awaited_by(task: Any, stack: list[FrameType]) -> list[object]:
    """asyncio has no word for this, so it looks where gather, wait_for and TaskGroup keep them."""
    future = task._fut_waiter
    found = [future, *getattr(future, "_children", ())]
    if stack and stack[0].f_globals.get("__package__") == "asyncio":
        names = stack[0].f_locals
        found += [names.get("fut"), *names.get("fs", ()), *getattr(names.get("self"), "_tasks", ())]
    return found


def _waiting(source: Source, stack: list[FrameType]) -> dict[str, Any]:
    return _activity("in", stack) | {"call": source.name, "awaited": source.awaited_pes()}


def _activity(kind: str, stack: list[FrameType]) -> dict[str, Any]:
    lines = [(frame.f_code.co_filename, frame.f_lineno or 0) for frame in stack[:_DEEPEST_STACK]]
    return {"kind": kind, "stack": lines}
