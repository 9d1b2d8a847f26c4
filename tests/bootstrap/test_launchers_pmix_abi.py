"""pgas's own declarations of PMIx agree with the real headers."""

import re
import subprocess

import pytest

from harness import DEADLINE
from pgas._bootstrap.links.pmix_library import DECLARATIONS, KEYS, ffi

pytestmark = pytest.mark.cluster


def members(struct, path=()):
    for name, field in struct.fields:
        yield (*path, name), field.type
        if field.type.kind in ("struct", "union"):
            yield from members(field.type, (*path, name))


def claims():
    """What pgas assumes, as C expressions."""
    for name, value in re.findall(r"#define (\w+) (\w+)", DECLARATIONS):
        yield f"({name}) == {value}"
    for name, key in KEYS.items():
        yield f'__builtin_strcmp({name}, "{key.decode()}") == 0'
    for struct in ffi.list_types()[0]:
        yield f"sizeof({struct}) == {ffi.sizeof(struct)}"
        for path, kind in members(ffi.typeof(struct)):
            member = ".".join(path)
            yield f"offsetof({struct}, {member}) == {ffi.offsetof(struct, *path)}"
            yield f"sizeof((({struct} *)0)->{member}) == {ffi.sizeof(kind)}"


def test_constants_layouts_and_prototypes():
    flags = subprocess.check_output(["pkgconf", "--cflags", "pmix"], text=True).split()
    # A prototype that differs from the header's is an error.
    prototypes = DECLARATIONS[DECLARATIONS.index("int PMIx_Init") :]
    assertions = [f'_Static_assert({claim}, "");' for claim in claims()]
    compiler = subprocess.run(
        ["cc", "-fsyntax-only", *flags, "-x", "c", "-"],
        input="\n".join(["#include <stddef.h>", "#include <pmix.h>", prototypes, *assertions]),
        capture_output=True,
        text=True,
        timeout=DEADLINE,
        check=False,
    )
    assert compiler.returncode == 0, compiler.stderr
