from . import __version__

print("shmem4py", __version__)
