"""Exit statuses, as a shell has them."""

FAILURE = 1
USAGE = 2
CANNOT_RUN = 126
NOT_FOUND = 127
HIGHEST_STATUS = 255
