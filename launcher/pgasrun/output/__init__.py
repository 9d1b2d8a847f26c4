"""Carrying the PEs' output to pgasrun's own."""
