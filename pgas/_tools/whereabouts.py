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
from types import FrameType
from typing import Any

from pgas_protocol import startup

from .._binding import Request, engine
from .._bootstrap import exit_handlers
from .._bootstrap.links import signals
from .._runtime.progress import Progress

_MOST_ACTIVITIES = 50
_DEEPEST_STACK = 60


def listen(address: startup.Address) -> None:
    """For the main thread. The descriptors stay as they are, since the program may yet `exec`."""
    fd, pid = os.dup(address.whereabouts_fd), os.getpid()

    def answer(_: int, frame: FrameType | None) -> None:
        with contextlib.suppress(Exception):  # a question must never end the job
            os.write(fd, b"\n" + startup.encode(activities=_activities(frame)))

    signal.signal(signals.ASK, answer)
    signal.siginterrupt(signals.ASK, False)
    # Other threads' stacks may be changing, and reading them could crash the process.
    faulthandler.register(signals.INSIST, fd, all_threads=False)
    signals.on_input(fd, signals.INSIST)
    questions = signals.on_pipe(address.question_fd, signals.ASK)
    # The handler goes before the process does.
    exit_handlers.register(lambda: os.getpid() == pid and fcntl.fcntl(questions, fcntl.F_SETOWN, 0))


def _activities(main_frame: FrameType | None) -> list[dict[str, Any]]:
    frames = sys._current_frames() | {threading.get_ident(): main_frame}
    stacks = [_stack_from(frame) for frame in frames.values()]
    main, own_loop = _stack_from(main_frame), asyncio._get_running_loop()
    loops = {own_loop, *engine.known_loops()}
    waits = [(request, stack) for stack in stacks if (request := _blocks_on(stack)) is not None]
    idle: list[list[FrameType]] = []
    for loop in loops:
        if loop is not None and loop.is_running():
            _sort_tasks(loop, waits, idle)

    is_busy = _blocks_on(main) is None and (own_loop is None or asyncio.current_task(own_loop))
    found = [_activity("computing", main)] if is_busy else []
    found += [_waiting(*wait) for wait in waits[:_MOST_ACTIVITIES]]
    # In the order of their lines, so that like PEs give the same one first
    found += sorted((_activity("awaiting", stack) for stack in idle[:_MOST_ACTIVITIES]), key=str)
    return found or [_activity("computing", main)]


def _stack_from(frame: FrameType | None) -> list[FrameType]:
    """Innermost first."""
    return [caller for caller, _ in traceback.walk_stack(frame)] if frame else []


def _blocks_on(stack: list[FrameType]) -> Request[Any] | None:
    waits = (frame for frame in stack if frame.f_code is Progress.sleep.__code__)
    return next((frame.f_locals["request"] for frame in waits), None)


def _sort_tasks(
    loop: asyncio.AbstractEventLoop,
    waits: list[tuple[Request[Any], list[FrameType]]],
    idle: list[list[FrameType]],
) -> None:
    """Into those that wait for pgas, and those that await something else than a task."""
    requests, stacks = {}, {}
    for task in asyncio.all_tasks(loop) - {asyncio.current_task(loop)}:
        stacks[task], awaited = _unwind(task.get_coro())
        if isinstance(awaited, Request) and engine.state_of(awaited) == "pending":
            requests[task] = awaited
    lines: dict[object, list[FrameType]] = {}  # a request that runs as a task has none of its own
    for task in stacks.keys() - requests.keys():
        children = [child for child in _awaited_by(task, stacks[task]) if child in stacks]
        lines |= dict.fromkeys(children, stacks[task])
        if stacks[task] and not children:
            idle.append(stacks[task])
    waits += [(each, stacks[task] or lines.get(task, [])) for task, each in requests.items()]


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


def _waiting(request: Request[Any], stack: list[FrameType]) -> dict[str, Any]:
    if (wait := engine.describe(request)) is None:  # it has just finished
        return _activity("computing", stack)
    return _activity("in", stack) | {"call": wait[0], "awaited": wait[1]}


def _activity(kind: str, stack: list[FrameType]) -> dict[str, Any]:
    lines = [(frame.f_code.co_filename, frame.f_lineno or 0) for frame in stack[:_DEEPEST_STACK]]
    return {"kind": kind, "stack": lines}
