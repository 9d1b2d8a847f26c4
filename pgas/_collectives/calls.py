"""The exchange that opens every collective: each member says what it has called."""

import contextlib
import functools
import pickle
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from .._arguments.values import DType, Shape
from .._binding import engine, lib
from .._errors import MismatchError
from .queue import CollectiveQueue, Steps

# Python's numbers have no dtype of their own. These stand in, in order of promotion.
PYTHON_TYPES: dict[str, DType] = {
    "bool": np.dtype(bool),
    "int": np.dtype(np.int64),
    "uint": np.dtype(np.uint64),
    "float": np.dtype(np.float64),
    "complex": np.dtype(np.complex128),
}
EMPTY_LIST = "empty"
_PICKLED = "pickle:"


class Call(NamedTuple):
    """Travels as `name|terms|type|shape`, a newline, and a payload. The binder writes it too."""

    name: str
    terms: str = ""  # the arguments that all members must have the same
    type: str = ""  # the value's: from `type_of`, PYTHON_TYPES or EMPTY_LIST; "" for no value
    shape: Shape | None = None  # None for a scalar

    def describe(self) -> str:
        if self.type in PYTHON_TYPES or self.type in ("", EMPTY_LIST):
            value = self.type
        else:
            value = str(dtype_of(self.type))
        if self.shape is not None:
            value += f" of shape {self.shape}"
        return f"{self.name}({', '.join(filter(None, (value, self.terms)))})"


def type_of(dtype: DType) -> str:
    if dtype.kind == "V":
        return _PICKLED + pickle.dumps(dtype).hex()
    return dtype.str.replace("|", "=")


@functools.lru_cache(maxsize=256)
def dtype_of(type_name: str) -> DType:
    if type_name.startswith(_PICKLED):
        pickled: DType = pickle.loads(bytes.fromhex(type_name.removeprefix(_PICKLED)))
        return pickled
    return PYTHON_TYPES[type_name] if type_name in PYTHON_TYPES else np.dtype(type_name)


@functools.lru_cache(maxsize=256)
def _encode(call: Call) -> bytes:
    shape = "" if call.shape is None else "".join(f"{n}," for n in call.shape) or ","
    terms = call.terms.replace("\n", " ")
    return f"{call.name}|{terms}|{call.type}|{shape}\n".encode(errors="backslashreplace")


@functools.lru_cache(maxsize=256)
def _decode(text: bytes) -> Call:
    name, rest = text.decode().split("|", 1)
    terms, type_name, lengths = rest.rsplit("|", 2)
    shape = tuple(int(n) for n in lengths.split(",") if n) if lengths else None
    return Call(name, terms, type_name, shape)


def announce(
    queue: CollectiveQueue, call: Call, payload: bytes = b""
) -> Steps[tuple[list[Call], list[bytes]]]:
    """Every member's call and payload. All raise, unless the names and terms agree."""
    messages = yield from queue.exchange(_encode(call) + payload)
    if messages.count(messages[0]) == len(messages):
        text, _, theirs = messages[0].partition(b"\n")
        return [_decode(text)] * len(messages), [theirs] * len(messages)
    calls, payloads = [], []
    for message in messages:
        text, _, theirs = message.partition(b"\n")
        calls.append(_decode(text))
        payloads.append(theirs)
    require_same(queue, calls, lambda call: call[:2])
    return calls, payloads


def agree(queue: CollectiveQueue, name: str, terms: str = "") -> Steps[None]:
    yield from announce(queue, Call(name, terms))


def barrier(queue: CollectiveQueue) -> Steps[None]:
    transfers = engine.complete("barrier", lib.PGAS_FOR_BARRIER)

    def steps() -> Steps[None]:
        yield from queue.reach(transfers)
        yield from agree(queue, "barrier")

    return steps()


def decline(queue: CollectiveQueue, name: str, error: Exception) -> Steps[None]:
    """Take the turn of a call that refused its own arguments, and tell the others why."""
    with contextlib.suppress(MismatchError):  # this member has its own error
        yield from agree(queue, name, f"arguments that it refused: {str(error)[:300]}")


def require_same(
    queue: CollectiveQueue, calls: Sequence[Call], aspect: Callable[[Call], Hashable | None]
) -> None:
    """Raise unless all calls that have the aspect have the same. All members reach one verdict."""
    if calls.count(calls[0]) == len(calls):
        return
    first_with: dict[Hashable, int] = {}
    for pe in (queue.members.my_pe, *range(len(calls))):
        if (found := aspect(calls[pe])) is not None:
            first_with.setdefault(found, pe)
    if len(first_with) > 1:
        one, other = (
            f"PE {queue.members.world_pes[pe]} called {calls[pe].describe()}"
            for pe in list(first_with.values())[:2]
        )
        raise MismatchError(f"{one}, but {other}")
