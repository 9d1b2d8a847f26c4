"""Telling the user's source files from those of pgas and of libraries."""

import functools
import importlib.util
import os
import sysconfig


@functools.cache
def _runtime_folder() -> str:
    spec = importlib.util.find_spec("pgas")  # which does not import it
    assert spec is not None
    assert spec.origin is not None
    return os.path.join(os.path.dirname(spec.origin), "")


def is_the_users(path: str) -> bool:
    runtime = _runtime_folder()
    libraries = [sysconfig.get_path(name) + "/" for name in ("stdlib", "purelib", "platlib")]
    is_a_benchmark = str(path).startswith(runtime + "bench/")
    return is_a_benchmark or not str(path).startswith((runtime, "<frozen ", "uvloop/", *libraries))
