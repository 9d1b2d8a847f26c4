"""An exception on its way to another process, where it is raised again."""

import pickle
import traceback
from collections.abc import Callable
from types import BuiltinFunctionType, MemberDescriptorType, MethodDescriptorType
from typing import Any, NamedTuple

from ._errors import RemoteError


class Failure(NamedTuple):
    """It always pickles and unpickles, whatever the exception holds."""

    pe: int
    summary: str
    traceback: str
    pickled: bytes | str  # or why there is no pickle

    @classmethod
    def of(cls, error: BaseException, pe: int, dumps: Callable[[object], bytes]) -> "Failure":
        report = traceback.TracebackException.from_exception(error)
        text = "".join(report.format()).rstrip()
        report.__notes__ = None
        summary = list(report.format_exception_only())[-1].strip()
        # Raised again, the first would end an `await` and the others the caller itself.
        if isinstance(error, StopIteration) or not isinstance(error, Exception):
            return cls(pe, summary, text, "")
        try:
            return cls(pe, summary, text, dumps(_Portable(error)))
        except Exception as cause:
            return cls(pe, summary, text, f" (it cannot be pickled: {cause})")

    def rebuild(self) -> Exception:
        """With its class, `args` and attributes, or else a RemoteError."""
        error = self._unpickled()
        error.add_note(f"Raised on PE {self.pe}:\n{self.traceback}")
        return error

    def _unpickled(self) -> Exception:
        if isinstance(self.pickled, str):
            return self._stand_in(self.pickled)
        try:
            error = pickle.loads(self.pickled)
        except Exception as cause:
            return self._stand_in(f" (it cannot be rebuilt here: {cause})")
        return error if isinstance(error, Exception) else self._stand_in("")

    def _stand_in(self, reason: str) -> RemoteError:
        return RemoteError(f"PE {self.pe} raised {self.summary}{reason}", self.pe)


class _Portable:
    """Pickle calls a class with its `args`, which fails if it has an `__init__` of its own."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        error, kind = self._error, type(self._error)
        if not isinstance(kind.__reduce__, MethodDescriptorType):  # the class knows best
            return _annotated, (error, vars(error))
        reduced: Any = error.__reduce__()
        _, arguments, *state = reduced
        attributes = {**(state[0] if state else {}), **_slots(error)}
        if isinstance(error, BaseExceptionGroup):
            arguments = (error.message, [_Portable(each) for each in error.exceptions])
        else:
            attributes["args"] = error.args
        return _rebuilt, (kind, arguments, attributes)


def _slots(error: BaseException) -> dict[str, Any]:
    declaring = (kind for kind in type(error).__mro__ if "__slots__" in vars(kind))
    return {
        name: getattr(error, name)
        for kind in declaring
        for name, member in vars(kind).items()
        if isinstance(member, MemberDescriptorType) and hasattr(error, name)
    }


def _rebuilt(kind: type[BaseException], arguments: tuple[Any, ...], attributes: Any) -> Any:
    """Only the built-in base is initialised, for what it keeps apart, such as an `errno`."""
    base: Any = kind
    while not isinstance(vars(base).get("__new__"), BuiltinFunctionType):
        base = base.__base__
    error = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    return _annotated(error, attributes)


def _annotated(error: BaseException, attributes: dict[str, Any]) -> BaseException:
    for name, value in attributes.items():
        object.__setattr__(error, name, value)  # a frozen dataclass refuses `setattr`
    return error
