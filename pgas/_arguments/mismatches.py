"""The wording of what members disagree on, and of what one member tells the others has failed."""

import contextlib
import pickle
from typing import Any, NamedTuple

from .._errors import MismatchError
from .values import DType, Shape

_LONGEST_REASON = 300


class _Call(NamedTuple):
    """As describe_call in native/python/collectives/announcement.c gives it."""

    world_pe: int
    name: str  # if that is empty, the terms begin with it
    is_refused: bool
    terms: bytes
    op: str | None
    exclusive: bool | None
    root: int
    type: DType | str
    shape: Shape | None

    def __str__(self) -> str:
        name, terms = self.name, self.terms.decode(errors="replace")
        if not name:
            name, _, terms = terms.partition("|")
        elif self.op or terms:
            terms = f"op={self.op or terms}"
        parts = (
            str(self.type) + ("" if self.shape is None else f" of shape {self.shape}"),
            terms,
            "" if self.exclusive is None else f"exclusive={self.exclusive}",
            "" if self.root < 0 else f"root={self.root}",
        )
        return f"PE {self.world_pe} called {name}({', '.join(filter(None, parts))})"


def mismatch(one_facts: tuple[Any, ...], other_facts: tuple[Any, ...]) -> Exception:
    """A refusal comes first. Another member's call of the same kind is not at fault then."""
    one, other = _Call(*one_facts), _Call(*other_facts)
    name = (other.name.encode() or other.terms).partition(b"|")[0]
    is_alike = one.is_refused and one.terms.partition(b"|")[0] == name
    return MismatchError(str(one) if is_alike else f"{one}, but {other}")


def numbers_do_not_fit(facts: tuple[Any, ...], error: Exception) -> Exception:
    return MismatchError(f"{_Call(*facts)}, but {error}")


def declining(name: str, error: BaseException) -> bytes:
    """The terms of a call that has refused its own arguments."""
    reason = str(error)[:_LONGEST_REASON].replace("\n", " ").replace("\0", " ")
    return f"{name}|arguments that it refused: {reason}".encode(errors="backslashreplace")


def pack_error(error: BaseException) -> bytes:
    pickled = b""
    with contextlib.suppress(Exception):
        pickled = pickle.dumps(error)
    return pickle.dumps((pickled, repr(error)[:_LONGEST_REASON]))


def function_has_raised(world_pe: int, packed: bytes) -> BaseException:
    """A copy of that member's exception, if it can be made here."""
    pickled, text = pickle.loads(packed)
    with contextlib.suppress(Exception):
        if isinstance(error := pickle.loads(pickled), Exception):
            error.add_note(f"op raised this on PE {world_pe}")
            return error
    return MismatchError(f"op raised {text} on PE {world_pe}")
