"""The `pgasrun` command."""

import os
import sys

from . import options, program
from .errors import LaunchError, printable
from .supervisor import Supervisor


def main() -> int:
    _fill_closed_standard_streams()
    try:
        chosen = options.parse(sys.argv[1:])
        command = program.command_for(chosen.program)
        return Supervisor(chosen.n_pes, chosen.tag_output).run(command)
    except LaunchError as error:
        print(f"pgasrun: {printable(str(error))}", file=sys.stderr)
        return error.status


def _fill_closed_standard_streams() -> None:
    """Otherwise a PE's link or pipe would get the number of one, and be taken for it."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
