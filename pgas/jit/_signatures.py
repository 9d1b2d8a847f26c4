"""Which types each function takes in a kernel, and which it gives.

What depends on a value, or on a pair of dtypes, is left to the checks at run time. So it raises as
it does from Python.
"""

from collections.abc import Callable, Mapping

from numba.core import errors, types

from ._code import NUMBERS
from ._types import ArrayType, TeamType

_Test = Callable[[types.Type], bool]


def index_items(index: types.Type) -> list[types.Type]:
    if isinstance(index, types.BaseTuple):
        return list(index)
    return [] if index == types.ellipsis else [index]


def _is(*kinds: type) -> _Test:
    return lambda given: isinstance(given, kinds)


def _is_index_of(*kinds: type) -> _Test:
    return lambda index: all(isinstance(item, kinds) for item in index_items(index))


def _is_array(given: types.Type) -> bool:
    return isinstance(given, ArrayType) or (
        isinstance(given, types.Array) and given.dtype in NUMBERS
    )


_NUMBER = (NUMBERS.__contains__, "a number")
_SYMMETRIC = (_is(ArrayType), "a symmetric array of numbers")
_INTEGER = (_is(types.Integer), "an integer")
_WORD = (_is(types.UnicodeType), "a str")
_PARAMETERS: dict[str, tuple[_Test, str]] = {
    "a": _SYMMETRIC,
    "signal": _SYMMETRIC,
    "team": (_is(TeamType), "a team"),
    "pe": _INTEGER,
    "signal_value": _INTEGER,
    "index": (_is_index_of(types.Integer, types.SliceType), "integers and slices"),
    "value": _NUMBER,
    "expected": _NUMBER,
    "number": _NUMBER,
    "out": (lambda out: out == types.none or _is_array(out), "an array of numbers"),
    "cmp": _WORD,
    "op": _WORD,
    "signal_op": _WORD,
}
_OF_A_PUT = {"value": (lambda v: v in NUMBERS or _is_array(v), "a number, or an array of numbers")}
_OF_AN_ATOMIC = {"index": (_is_index_of(types.Integer), "integers, which name one element")}


def check(name: str, given: Mapping[str, types.Type]) -> None:
    rules = _PARAMETERS
    if name.startswith(("put", "atomic")):
        rules = rules | (_OF_A_PUT if name.startswith("put") else _OF_AN_ATOMIC)
    for parameter, its_type in given.items():
        is_taken, wanted = rules[parameter]
        if not is_taken(its_type):
            raise errors.TypingError(
                f"pgas.jit.{name}: in a kernel, {parameter} must be {wanted}, not {its_type}"
            )


def result_of(name: str, given: Mapping[str, types.Type]) -> types.Type:
    if name == "test":
        return types.boolean
    if name == "reduce":
        return given["number"]
    if name == "get" and given["out"] != types.none:
        return given["out"]
    if name == "get":
        local = given["a"].local
        ndim = local.ndim - sum(isinstance(i, types.Integer) for i in index_items(given["index"]))
        return types.Array(local.dtype, ndim, "C") if ndim > 0 else local.dtype
    if name == "wait_until" or name.startswith("atomic_fetch") or name.endswith("swap"):
        return given["a"].local.dtype
    return types.none
