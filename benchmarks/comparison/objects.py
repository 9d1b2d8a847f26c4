"""The sections on messages and remote calls, against mpi4py: on one node, and over TCP."""

from .figures import Report, Runs
from .races import race
from .rivals import ON_ONE_NODE, ON_TCP, rivals
from .section import Makers, Section, Settings

CASES = {
    "pingpong_small": "ping-pong of a small object",
    "pingpong_4m": "ping-pong of 4 MiB",
    "call": "an awaited call",
    "call_stream": "a stream of calls",
}
# Times as fast as mpi4py.
ONE_NODE_TARGETS = dict(zip(CASES, (1, 1, 0.6, 2.5), strict=True))
TCP_TARGETS = dict(zip(CASES, (0.9, 0.9, 0.7, 5), strict=True))

_QUICK_DIVISOR = 500


def _one_node(settings: Settings) -> Makers:
    return rivals("objects", ON_ONE_NODE, ["--divide", _QUICK_DIVISOR if settings.quick else 1])


def _tcp(settings: Settings) -> Makers:
    return rivals("objects", ON_TCP, ["--divide", _QUICK_DIVISOR if settings.quick else 2])


def _report_one_node(runs: Runs) -> Report:
    return race(runs, ["pgas", "mpi4py"], CASES, ONE_NODE_TARGETS, "one node")


def _report_tcp(runs: Runs) -> Report:
    return race(runs, ["pgas", "mpi4py"], CASES, TCP_TARGETS, "over TCP")


SECTIONS = [
    Section("objects", _one_node, _report_one_node),
    Section("objects-tcp", _tcp, _report_tcp),
]
