"""The target's side of a call, where it is not plain and successful: tasks, and failures."""

import asyncio
import contextlib
import dis
import functools
import inspect
from collections.abc import Awaitable
from typing import Any

from .._binding import engine
from .._errors import FreedError, PgasError, StateError, label
from .._failure import Failure


class Handlers:
    def __init__(self, my_pe: int) -> None:
        self._my_pe, self._has_dropped_out = my_pe, False
        self._tasks: dict[asyncio.Task[None], engine.Handler] = {}

    def start_task(self, handler: engine.Handler, work: Awaitable[Any]) -> None:
        task = asyncio.get_running_loop().create_task(
            self._run(handler, work), name=f"{_name_of(handler)}, for PE {handler.caller}"
        )
        self._tasks[task] = handler
        task.add_done_callback(functools.partial(self._on_done, work))

    async def _run(self, handler: engine.Handler, work: Awaitable[Any]) -> None:
        try:
            handler.enter_task()
            handler.succeed(await work)
        except GeneratorExit:  # its loop has closed
            raise
        except BaseException as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            self.fail(handler, error)

    def _on_done(self, work: Awaitable[Any], task: asyncio.Task[None]) -> None:
        handler = self._tasks.pop(task, None)
        if task.cancelled() and inspect.iscoroutine(work):
            work.close()  # which may never have started
        if handler and task.cancelled():
            self._refuse(handler, StateError("the handler was cancelled before it had finished"))

    def fail(self, handler: engine.Handler, error: BaseException) -> None:
        if error.__traceback__ and error.__traceback__.tb_frame.f_code is self._run.__code__:
            error.__traceback__ = error.__traceback__.tb_next
        dumps = functools.partial(engine.pickled_for, handler.caller)
        handler.fail(Failure.of(label(error, _name_of(handler)), self._my_pe, dumps))
        if _is_ctrl_c(error):
            raise error

    def refuse(self, handler: engine.Handler) -> None:
        error: PgasError = FreedError("this object has been freed")
        if handler.object is not None:
            error = StateError(
                "the loop on which this object was exposed has closed, or is blocked in leaving "
                "the job. Use pgas.run or `async with pgas.init()`, which go on serving"
            )
        self._refuse(handler, error)

    def _refuse(self, handler: engine.Handler, error: PgasError) -> None:
        if not self._has_dropped_out:
            engine.shielded(lambda: self.fail(handler, error))

    def give_up_deserted(self) -> None:
        """Answer for the tasks whose loops will not run them."""
        for task, handler in list(self._tasks.items()):
            if handler.object is not None and handler.object._is_deserted:
                del self._tasks[task]
                self.refuse(handler)
                _cancel(task)

    def cancel_all(self) -> None:
        """This PE is dropping out, which its callers learn without an answer."""
        self._has_dropped_out = True
        for task in list(self._tasks):
            _cancel(task)


def _cancel(task: asyncio.Task[None]) -> None:
    with contextlib.suppress(RuntimeError):  # its loop is closed
        task.get_loop().call_soon_threadsafe(task.cancel)


def _name_of(handler: engine.Handler) -> str:
    return f"call of {handler.name}" if handler.name else "call"


def _is_ctrl_c(error: BaseException) -> bool:
    """That is meant for this PE, unlike a KeyboardInterrupt from a `raise` statement."""
    if not isinstance(error, KeyboardInterrupt):
        return False
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    return last is None or last.tb_frame.f_code.co_code[last.tb_lasti] != dis.opmap["RAISE_VARARGS"]
