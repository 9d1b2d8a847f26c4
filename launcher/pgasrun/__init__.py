"""The launcher of pgas. It imports neither NumPy nor pgas, so that it starts fast.

The command is public, and so is `python -m pgasrun.shmem4py`. The modules are not.
"""

__version__ = "0.1.0"
