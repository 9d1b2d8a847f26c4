"""The way to other nodes. Only a job that has several opens it."""

from .flights import Flight, Flights, Marks
from .network import Network

__all__ = ["Flight", "Flights", "Marks", "Network"]
