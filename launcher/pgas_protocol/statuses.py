"""Exit statuses, as a shell has them."""

FAILURE = 1
USAGE = 2
TIMED_OUT = 124  # as for timeout(1)
CANNOT_RUN = 126
NOT_FOUND = 127
HIGHEST_STATUS = 255


def status_of(returncode: int) -> int:
    """A process that a signal has killed has minus that signal as its return code."""
    return returncode if returncode >= 0 else 128 - returncode
