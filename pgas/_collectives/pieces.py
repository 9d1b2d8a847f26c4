"""Copying a run of an array's elements, in C order, whatever its strides and with no temporary."""

import math
from collections.abc import Iterator

from .._arguments.values import Array


def blocks(array: Array, start: int, stop: int) -> Iterator[Array]:
    """A few views that together are `array.flat[start:stop]`."""
    if start >= min(stop, array.size):
        return
    if array.ndim <= 1 or array.flags.c_contiguous:
        yield array.reshape(-1)[start:stop]
        return
    row = math.prod(array.shape[1:])
    first, lead = divmod(start, row)
    last, tail = divmod(min(stop, array.size), row)
    if first == last:
        yield from blocks(array[first], lead, tail)
        return
    if lead:
        yield from blocks(array[first], lead, row)
        first += 1
    if first < last:
        yield array[first:last]
    if tail:
        yield from blocks(array[last], 0, tail)


def read(array: Array, start: int, buffer: Array) -> None:
    """Fill a flat buffer from element `start` on, as far as the array goes."""
    used = 0
    for block in blocks(array, start, start + len(buffer)):
        buffer[used : used + block.size].reshape(block.shape)[...] = block
        used += block.size


def write(array: Array, start: int, buffer: Array) -> None:
    """The reverse of `read`."""
    if array.ndim == 1:
        array[start : start + len(buffer)] = buffer[: max(0, len(array) - start)]
        return
    used = 0
    for block in blocks(array, start, start + len(buffer)):
        block[...] = buffer[used : used + block.size].reshape(block.shape)
        used += block.size
