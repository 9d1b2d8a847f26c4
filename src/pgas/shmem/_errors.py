"""Errors that are pgas's, and also of the built-in class that shmem4py programs catch."""

from .._errors import BoundsError, PgasError


class RuleError(PgasError, AssertionError):
    """An argument is of the wrong kind, or does not suit another."""


class SizeError(BoundsError, AssertionError):
    """A size reaches past the end of an array."""


class UnknownError(PgasError, KeyError):
    """A block has been freed, or a dtype is none that OpenSHMEM has."""

    __str__ = PgasError.__str__  # KeyError's would quote the message


class UnsupportedError(PgasError, AttributeError):
    """There is no such operation, or none for this dtype."""


class RangeError(PgasError, OverflowError):
    """A number does not fit."""


class HandleError(PgasError, RuntimeError):
    """A team or context is invalid, or cannot do what is asked."""
