"""Finds out whether something has patched the C library's functions in this process."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

# Those that have mmap and its kin, or call them for pgas
WATCHED = re.compile(r"/(libc\.so|libc-|libasan|libpython|python3|_native\.)[^/]*$")


class Mapping(NamedTuple):
    start: int
    end: int
    is_code: bool
    offset: int
    path: str

    def in_memory(self):
        return self._read("/proc/self/mem", self.start)  # the sanitizer would object to a copy

    def on_disk(self):
        return self._read(self.path, self.offset)

    def _read(self, path, offset):
        with open(path, "rb", buffering=0) as file:
            file.seek(offset)
            return file.read(self.end - self.start)


def mappings():
    pattern = r"^(\w+)-(\w+) r.(.). (\w+) \S+ \d+ +(/.*)$"
    table = Path("/proc/self/maps").read_text()
    for start, end, x, offset, path in re.findall(pattern, table, re.MULTILINE):
        yield Mapping(int(start, 16), int(end, 16), x == "x", int(offset, 16), path)


def patched_files():
    """Both libraries can rewrite a function's code. UCX can also redirect a caller's table."""
    hooks = [each for each in mappings() if each.is_code and "/libucm" in each.path]
    assert hooks or any("/libfabric" in each.path for each in mappings()), "no library is loaded"

    def is_patched(mapping):
        if mapping.is_code:
            return not mapping.in_memory().startswith(mapping.on_disk())
        words = np.frombuffer(mapping.in_memory(), np.uintp)
        return any(((hook.start <= words) & (words < hook.end)).any() for hook in hooks)

    watched = (each for each in mappings() if WATCHED.search(each.path))
    return sorted({Path(each.path).name for each in watched if is_patched(each)})
