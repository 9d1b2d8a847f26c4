"""Global arrays. Selections and halo updates run in native/python/global_array.

Imports point down this list: array; making, files; moving, halo; blocks; selection, layout, npy,
drafts, together; errors.
"""

from .._notes import publish
from .array import GlobalArray

__all__ = ["GlobalArray"]

publish(GlobalArray)
