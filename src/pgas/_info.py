"""`pgasrun --info`: the transports that this host has, and how to get the others."""

import sys

from pgasrun import __version__
from pgasrun.errors import printable

from ._network import libraries


def main() -> None:
    try:
        with libraries.configured(interface=None):
            library = libraries.load_ucx()
    except LookupError as error:
        ucx = f"{error}. {libraries.HOW_TO_GET_UCX}"
    else:
        reach = ", which has TCP only" if library.origin == "wheel" else ""
        ucx = f"{library.name} ({library.origin}{reach})"
    print(f"pgas {__version__} on {printable(sys.executable)}")
    print("within a node: shared memory")
    print(f"ucx: {printable(ucx)}")
    print("ofi: not in this version of pgas")


if __name__ == "__main__":
    main()
