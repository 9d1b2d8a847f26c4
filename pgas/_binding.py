"""The two doors into the C core: cffi's `lib`, and the fast door for the hottest methods."""

import functools
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

try:
    from ._native import ffi, lib
except ModuleNotFoundError as error:
    if error.name != "pgas._native":
        raise
    raise ImportError(
        f"the pgas in {os.path.dirname(__file__)} is a source tree that has not been built for "
        "this Python. To use an installed pgas, leave that tree, or start Python with -P. To use "
        "the tree itself, run `make setup` or `pip install --editable .` at its top."
    ) from None

from pgas_protocol import settings

from . import _native

__all__ = ["UNDER_CHAOS", "CData", "Request", "door_before", "fast", "fast_door", "ffi", "lib"]

CData: TypeAlias = Any
Method = TypeVar("Method", bound=Callable[..., Any])

# There are no fast doors then, since every transfer, fence and collective must be seen in Python.
UNDER_CHAOS = bool(os.environ.get(settings.CHAOS))

if TYPE_CHECKING:
    from . import _fast as fast
    from ._fast import Request
else:
    # One library holds both extension modules (PEP 489), so that they share one core.
    _spec = importlib.util.spec_from_file_location("pgas._fast", _native.__file__)
    fast = sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)
    Request = fast.Request


def fast_door(method: Method) -> Method:
    """Put the C method of the same name in front of this one, which stays as `__wrapped__`.

    The C method takes the parameters by their order here.
    """
    return door_before(method, method.__name__)


def door_before(method: Method, name: str, dtypes: str = "") -> Method:
    """`dtypes` has the characters of those that the door may let in, if it has to be told."""
    if UNDER_CHAOS:
        return method
    parameters = inspect.signature(method).parameters
    n_positional = sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters.values())
    door = fast.Door(method, name, tuple(parameters), n_positional, dtypes)
    return cast(Method, functools.update_wrapper(door, method))
