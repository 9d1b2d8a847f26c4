"""Putting the recorder in front of the public methods. Their fast doors stay open behind it."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from time import monotonic_ns
from typing import Any, TypeAlias

from pgas_protocol.journal import FAILED, FINISHED

from ..._array import SymmetricArray
from ..._binding import Request
from ..._context import Context
from ..._lock import Lock
from ..._team import Team
from . import volumes
from .recorder import Recorder
from .volumes import NOTHING, Volume

_Measure: TypeAlias = Callable[[Any, Mapping[str, Any]], Volume]

_COLLECTIVES = (
    *("barrier", "sync", "reduce", "scan", "collect", "collect_objects"),
    *("empty", "zeros", "full", "array", "lock", "free", "split", "split_strided", "split_2d"),
)


def _methods() -> Iterator[tuple[type, str, str, _Measure]]:
    """Each one's class, name and category, and what measures a call of it."""
    for name in list(vars(SymmetricArray)):
        if name.startswith(("put", "get", "atomic_")):
            yield SymmetricArray, name, "transfer", volumes.of_transfer
        elif name.startswith("wait_until"):
            yield SymmetricArray, name, "condition", volumes.of_nothing
    for name in _COLLECTIVES:
        yield Team, name, "collective", volumes.of_collective
    for name in ("broadcast", "broadcast_object"):
        yield Team, name, "collective", volumes.of_broadcast
    for name in ("alltoall", "alltoallv"):
        yield Team, name, "collective", volumes.of_exchange
    for name in ("quiet", "fence"):
        yield Team, name, "completion", volumes.of_nothing
        yield Context, name, "completion", volumes.of_nothing
    yield Context, "close", "completion", volumes.of_nothing
    yield SymmetricArray, "free", "collective", volumes.of_free
    yield Lock, "free", "collective", volumes.of_nothing
    yield Lock, "release", "lock", volumes.of_nothing


def install(recorder: Recorder) -> None:
    for owner, name, category, measure in _methods():
        setattr(owner, name, _recorded(recorder, vars(owner)[name], category, measure))
    for name in ("acquire", "try_acquire"):
        setattr(Lock, name, _recorded_whole(recorder, vars(Lock)[name], "lock"))
    vars(Request)["_set_wait_hook"](recorder.begin_wait)


def _recorded(
    recorder: Recorder, method: Callable[..., Any], category: str, measure: _Measure
) -> Callable[..., Any]:
    name, parameters = method.__name__, tuple(inspect.signature(method).parameters)

    @functools.wraps(method)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        if not recorder.is_on:
            return method(*args, **kwargs)
        try:
            volume = measure(args[0], dict(zip(parameters, args, strict=False), **kwargs))
        except Exception:
            volume = NOTHING
        start = monotonic_ns()
        try:
            result = method(*args, **kwargs)
        except BaseException:
            recorder.note_call(category, name, start, NOTHING, FAILED, None)
            raise
        recorder.note_call(category, name, start, volume, FINISHED, result)
        return result

    return recorded


def _recorded_whole(
    recorder: Recorder, method: Callable[..., Any], category: str
) -> Callable[..., Any]:
    @functools.wraps(method)
    async def recorded(self: object) -> Any:
        if not recorder.is_on:
            return await method(self)
        with recorder.waiting(category, method.__name__):
            return await method(self)

    return recorded
