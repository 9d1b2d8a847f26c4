"""Teaches Numba about pgas. It is loaded when Numba first meets a symmetric array or a team."""

from operator import attrgetter

from llvmlite import binding
from numba.core.registry import cpu_target

from pgas import jit

from .._internal import engine
from . import _attributes, _calls, _helpers
from ._types import type_of

__all__ = ["type_of"]


def _install() -> None:
    for symbol, address in engine.kernel_symbols().items():
        binding.add_symbol(symbol, address)
    functions = {name: getattr(jit, name) for name in jit.__all__}
    for function in functions.values():
        _calls.declare(function)
    _attributes.declare()
    functions["local"] = attrgetter("local")
    uncompiled = tuple(functions[name] for name, _ in engine.kernel_functions())
    engine.prepare_kernels(uncompiled, _helpers)
    # A kernel that names a global array is being compiled already, and should be told what is wrong.
    cpu_target.typing_context.refresh()
    cpu_target.target_context.refresh()


_install()
