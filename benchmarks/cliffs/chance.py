"""The random choices that every part of a call is drawn with."""

import math
import random
from collections.abc import Mapping
from typing import TypeVar

from .materials import Shape

T = TypeVar("T")


class Chance(random.Random):
    def one_in(self, n: float) -> bool:
        return self.random() * n < 1

    def weighted(self, weights: Mapping[T, float]) -> T:
        return self.choices(list(weights), list(weights.values()))[0]

    def magnitude(self, low: int, high: int) -> int:
        """From `low` to `high`, with every power of two as likely as the next."""
        return min(high, max(low, int(low * ((high + 1) / low) ** self.random())))

    def shape(self, size: int, ndim: int) -> Shape:
        """Of about that size, and no larger."""
        lengths: list[int] = []
        for left in range(ndim, 0, -1):
            room = size // math.prod(lengths)
            length = room if left == 1 else round(room ** (self.uniform(0.3, 1.6) / left))
            if self.one_in(4):  # as programs often choose, and caches dislike
                length = 1 << (length.bit_length() - 1)
            lengths.append(length)
        self.shuffle(lengths)
        return tuple(lengths)

    def narrowed(self, shape: Shape) -> Shape:
        """A shape that broadcasts to this one."""
        return tuple(1 if self.one_in(3) else n for n in shape[self.randint(0, len(shape)) :])
