"""From the command line to a plan: all that is settled before a host is reached."""
