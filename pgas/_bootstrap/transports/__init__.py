"""Choosing and loading a network library. Only a job of several nodes does."""
