"""An OpenSHMEM-style PGAS runtime for async Python."""

from ._binding import Request  # first, since it tells if the tree is not built

# isort: split
from pgas_protocol import __version__

from ._array import SymmetricArray
from ._context import Context
from ._errors import (
    AlignmentError,
    BoundsError,
    DTypeError,
    FreedError,
    MismatchError,
    OutOfMemoryError,
    PeerError,
    PgasError,
    RemoteError,
    ShapeError,
    StateError,
)
from ._launch import launch, launch_async
from ._lock import Lock
from ._start import current_world, init, run
from ._symmetric_object import SymmetricObject
from ._team import Team
from ._tools.span import span
from ._world import World

__all__ = [
    "AlignmentError",
    "BoundsError",
    "Context",
    "DTypeError",
    "FreedError",
    "Lock",
    "MismatchError",
    "OutOfMemoryError",
    "PeerError",
    "PgasError",
    "RemoteError",
    "Request",
    "ShapeError",
    "StateError",
    "SymmetricArray",
    "SymmetricObject",
    "Team",
    "World",
    "__version__",
    "current_world",
    "init",
    "launch",
    "launch_async",
    "run",
    "span",
]

# Tracebacks and reprs should show the names that users type.
for _name in __all__:
    if _name not in ("Request", "__version__"):
        globals()[_name].__module__ = __name__
del _name
