"""What the Python fuzz targets share. Their arguments are libFuzzer's, with the corpus last."""

import itertools
import sys
from pathlib import Path

import atheris


def fuzz(target, seeds, words):
    """Run until time is up or the target raises. `words` are pieces of the input's grammar."""
    corpus = Path(sys.argv[-1])
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    dictionary = corpus.with_suffix(".dict")
    spelled = ("".join(f"\\x{byte:02x}" for byte in word) for word in words)
    dictionary.write_text("".join(f'"{word}"\n' for word in spelled))
    atheris.Setup([*sys.argv, f"-dict={dictionary}"], target)
    atheris.Fuzz()


def by_first_byte(*targets):
    """One target out of several."""

    def choose(data):
        if data:
            targets[data[0] % len(targets)](data[1:])

    return choose


def in_pieces(data):
    """As a stream may deliver it, in sizes that depend on the data."""
    sizes, start = itertools.cycle(1 + byte**2 % 199 for byte in data[-4:]), 0
    while start < len(data):
        yield data[start : (start := start + next(sizes))]
