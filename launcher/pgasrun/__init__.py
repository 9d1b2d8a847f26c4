"""The launcher of pgas. It imports neither NumPy nor pgas, so that it starts fast.

The command is public, and so is `python -m pgasrun.shmem4py`. The modules are not.
It is entered through `cli`, `agent` or `driven`, and imports point down this list:

supervising  runs a job by its plan, and decides when and how it ends
planning     settles all that can be settled before a host is reached
output       carries the PEs' output to pgasrun's own
hosts        starts, hears and signals the PEs of one host
"""

from pgas_protocol import __version__

__all__ = ["__version__"]
