"""`--chaos`: transfers land as late, and as far out of order, as the memory model allows.

A transfer is checked at the call, and then held back at its origin. It later takes the ordinary
path, to this node or another. Nothing here is imported unless PGAS_CHAOS is set.
"""

from .backlog import Backlog
from .transfer import LateTransfer

__all__ = ["Backlog", "LateTransfer"]
