"""The launcher of pgas. It imports neither NumPy nor pgas, so that it starts fast.

The command is public, and so is `python -m pgasrun.shmem4py`. The modules are not.
"""

from pgas_protocol import __version__

__all__ = ["__version__"]
