"""The start-up protocol: its lines, an agent's packets, and a job whose PEs say anything at all.

Bad bytes are a ValueError. Bad messages fail the job, and pgasrun still ends with a status.
"""

import contextlib
import os
import re
import signal
from unittest import mock

import atheris

from driver import by_first_byte, fuzz, in_pieces

with atheris.instrument_imports(include=["pgasrun"]):
    from pgas_protocol import startup
    from pgasrun.hosts import channel
    from pgasrun.hosts.host import Host
    from pgasrun.planning import options, plan
    from pgasrun.supervising import supervisor, verdict

N_PES = 3
PLAN = plan.make(options.parse(["-H", f"localhost:{N_PES}", "-c", "pass"]))
VERBS = re.findall(r"^    (\w+) ", startup.__doc__, re.MULTILINE)
FIELDS = ["question", "key", "value", "status"]
ODD_VALUES = [None, True, 0, -1, 256, 2**70, 0.5, float("inf"), "", "\ud800", [], [1], {}, {"": 1}]


# Bytes


def outcome(parser, pieces):
    """As text, since a NaN does not equal itself."""
    try:
        messages = [message for piece in pieces for message in parser.feed(piece)]
    except ValueError:
        return None
    for message in messages:
        assert isinstance(message[0] if isinstance(message, tuple) else message, dict)
    return repr(messages)


def lines(data):
    assert outcome(startup.Reader(), [data]) == outcome(startup.Reader(), in_pieces(data))
    startup.Address.parse(os.fsdecode(data))


def packets(data):
    assert outcome(channel.Unpacker(), [data]) == outcome(channel.Unpacker(), in_pieces(data))


def packet_contents(data):
    """A mutation seldom keeps a packet's length right."""
    packets(channel._HEADER.pack(channel._MARK, True, len(data)) + data)


# Messages


def any_value(source):
    if source.ConsumeBool():
        return source.PickValueInList(ODD_VALUES)
    return source.ConsumeUnicode(2) if source.ConsumeBool() else source.ConsumeIntInRange(0, 3)


def any_object(source, fields):
    return {field: any_value(source) for field in fields if source.ConsumeBool()}


def any_message(source):
    verb = source.PickValueInList([*VERBS, any_value(source)])
    error = any_object(source, verdict.Error._fields) if source.ConsumeBool() else any_value(source)
    return {"verb": verb, "error": error, **any_object(source, FIELDS)}


class ScriptedHost(Host):
    """It has no processes. What its PEs say, and when they exit, comes from the input."""

    def __init__(self, source, listener):
        self._source, self._listener = source, listener

    def prepare(self):
        self._listener.on_ready(self)

    def start(self):
        source, alive = self._source, list(range(N_PES))
        while alive:
            pe = source.PickValueInList(alive)
            if source.remaining_bytes() and source.ConsumeIntInRange(0, 15):
                self._listener.on_message(pe, any_message(source))
            else:
                alive.remove(pe)
                returncode = source.PickValueInList([0, 1, -signal.SIGKILL])
                self._listener.on_exit(pe, returncode, source.ConsumeBool())

    def tell(self, pe, message):
        startup.encode(**message)

    def finish(self, kill):
        self._listener.on_finished(self)


def ignore(*_):
    pass


@contextlib.contextmanager
def as_its_own_process():
    """A supervisor prints, catches signals, and leaves its descriptors for the exit to close."""
    stderr, null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 2)
    try:
        with mock.patch.object(signal, "signal", ignore):
            yield
    finally:
        signal.set_wakeup_fd(-1)
        os.dup2(stderr, 2)
        os.closerange(stderr, stderr + 64)


def job(data):
    source = atheris.FuzzedDataProvider(data)
    supervisor.LocalHost = lambda _loop, _order, listener: ScriptedHost(source, listener)
    with as_its_own_process():
        status = supervisor.Supervisor(PLAN).run()
    assert isinstance(status, int), status
    assert 0 <= status <= 255, status


LINE = startup.encode(verb="put", question=1, key="address", value=[1.5, None, {"a": "\xe9"}])
SEEDS = [
    b"\0" + LINE * 2,
    b"\0" + b"[" * 4000 + b"\n",
    b"\0" + b"0,2,5,1234,6,7",
    b"\1Welcome!\n" + b"noise".join(channel.pack({"verb": "input"}, b"x" * 4090)),
    b"\1" + b"".join(channel.pack({"verb": "hello", "version": "1"})) * 2,
    b"\2" + LINE + b"payload",
    b"\3" + bytes(range(1, 256, 2)),
]
WORDS = [b"[" * 64, b'{"a":' * 12, b"NaN", b"1e999", b"9" * 64, b"\\ud800", b"\n", channel._MARK]

if __name__ == "__main__":
    fuzz(by_first_byte(lines, packets, packet_contents, job), SEEDS, WORDS)
