"""What an asyncio task awaits. asyncio has no words for that, so this looks behind its scenes."""

import asyncio
import gc
from types import FrameType
from typing import Any

# They hide the coroutine or the async generator that they drive.
_WRAPPERS = ("async_generator_asend", "async_generator_athrow", "coroutine_wrapper")


def unwind(task: asyncio.Task[Any]) -> tuple[list[FrameType], object]:
    """Its frames, innermost first, and what the innermost awaits."""
    stack: list[FrameType] = []
    awaited: Any = task.get_coro()
    while True:
        if type(awaited).__name__ in _WRAPPERS:
            awaited = next(iter(gc.get_referents(awaited)), None)
        for kind, link in (("cr", "await"), ("ag", "await"), ("gi", "yieldfrom")):
            if frame := getattr(awaited, f"{kind}_frame", None):
                stack.insert(0, frame)
                awaited = getattr(awaited, f"{kind}_{link}")
                break
        else:
            return stack, awaited


def is_suspended(task: Any) -> bool:
    """And not merely waiting for its turn."""
    return task._fut_waiter is not None and not task._fut_waiter.done()


def awaited_by(task: Any, stack: list[FrameType]) -> list[Any]:
    """The futures and tasks, from where gather, wait, wait_for and TaskGroup keep them."""
    found: list[Any] = []
    if stack and stack[0].f_globals.get("__package__") == "asyncio":
        names = stack[0].f_locals
        found = [names.get("fut"), *names.get("fs", ()), *getattr(names.get("self"), "_tasks", ())]
    found = [future for future in found if future is not None] or [task._fut_waiter]
    for future in found:  # which grows
        found += getattr(future, "_children", ())
    return [each for each in found if each is not None and not hasattr(each, "_children")]


def has_callback(future: Any, name: str) -> bool:
    callbacks = getattr(future, "_callbacks", None) or ()
    return any(getattr(callback, "__name__", "") == name for callback, _ in callbacks)


def is_an_executors(future: object) -> bool:
    """As from `to_thread` and `run_in_executor`."""
    return has_callback(future, "_call_check_cancel")
