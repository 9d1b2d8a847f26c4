"""The size of a sort."""

from typing import NamedTuple

DEFAULT_MAX_KEY = 2**28
LARGEST_MAX_KEY = 2**31  # keys are signed 32-bit integers
ISO_BUCKET_WIDTH = 8192


class Problem(NamedTuple):
    scaling: str
    n_pes: int
    keys_per_pe: int
    max_key: int  # exclusive

    @property
    def bucket_width(self) -> int:
        """PE r owns the keys from r times this on."""
        return -(-self.max_key // self.n_pes)

    @property
    def total_keys(self) -> int:
        return self.keys_per_pe * self.n_pes

    @property
    def peak_nbytes_per_pe(self) -> int:
        """Two copies of the keys, and the histogram."""
        return 4 * (2 * self.keys_per_pe + self.bucket_width)
