"""The cffi builders of the two extension modules. setup.py names them."""

import os
import re
import shlex
from pathlib import Path

import numpy as np
from cffi import FFI

NATIVE = Path("native")
CORE_FOLDERS = ("net", "transport", "python")
FLAGS = ["-std=gnu11", "-O3", "-fvisibility=hidden", "-Wall", "-Wextra"]
# CFLAGS would replace Python's own flags, and with them its optimisation.
MORE_FLAGS = shlex.split(os.environ.get("PGAS_BUILD_CFLAGS", ""))


def builder(module: str, header: Path, folders: list[Path]) -> FFI:
    """cffi has no preprocessor, and understands only a #define that has a value."""
    ffi = FFI()
    ffi.cdef(re.sub(r"^#(?!define \w+ \d).*$", "", header.read_text(), flags=re.MULTILINE))
    ffi.set_source(
        module,
        f'#include "{header.name}"',
        sources=sorted(str(path) for folder in folders for path in folder.glob("*.c")),
        depends=sorted(str(path) for folder in folders for path in folder.glob("*.h")),
        include_dirs=[str(header.parent)],
        # The fast door needs more of Python's C API than its stable part.
        define_macros=[("_GNU_SOURCE", "1"), ("_CFFI_NO_LIMITED_API", "1")],
        py_limited_api=False,
        libraries=["dl", "pthread"],  # part of the C library itself only from glibc 2.34
        extra_compile_args=[*FLAGS, *MORE_FLAGS, "-isystem", np.get_include()],
        extra_link_args=MORE_FLAGS,  # a sanitizer needs its library
    )
    return ffi


core = builder(
    "pgas._native", NATIVE / "pgas.h", [NATIVE, *(NATIVE / name for name in CORE_FOLDERS)]
)
isx = builder("pgas.bench.isx._native", NATIVE / "isx/isx.h", [NATIVE / "isx"])
