"""pgasrun's hands on another host. It decides nothing, and lives as long as its channel."""

import functools
import os
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any

from pgas_protocol.clocks import Clock
from pgas_protocol.parcels import Parcels

from . import __version__
from .errors import LaunchError, naming_shortages
from .hosts.channel import OUTPUT_WINDOW, Channel, Outbox
from .hosts.host import SIGNALS_FOR_THE_PROGRAM, Host, Listener, Order
from .hosts.local import LocalHost
from .hosts.process import make_room_for
from .loop import Loop

_PATIENCE = 5.0  # seconds, for pgasrun to answer a PE that is failing


class Agent(Listener):
    def __init__(self) -> None:
        self._loop = Loop()
        self._channel = Channel(self._loop, os.dup(0), os.dup(1), self._obey)
        self._host: Host | None = None
        self._parcels: Parcels | None = None
        self._replies: Iterator[tuple[int, int, bytes]] = iter(())
        self._n_unconfirmed = 0  # bytes of output
        # PE 0 inherits standard input, here as under pgasrun itself.
        reader, writer = os.pipe()
        os.dup2(reader, 0)
        os.close(reader)
        self._input = Outbox(self._loop, writer, functools.partial(self._channel.send, "wanted"))

    def run(self) -> None:
        # Caught, since the PEs would inherit their being ignored.
        for number in SIGNALS_FOR_THE_PROGRAM:
            signal.signal(number, lambda *_: None)
        self._loop.on_signal(signal.SIGTERM, self.on_preempted)
        for number in (signal.SIGINT, signal.SIGHUP):
            self._loop.on_signal(
                number, functools.partial(sys.exit, f"its agent got {number.name}")
            )
        self._channel.send("hello", version=__version__)
        try:
            while self._channel.is_open:
                try:
                    with naming_shortages():
                        self._loop.run_once()
                except LaunchError as error:
                    self._channel.send("refused", why=str(error), status=error.status)
        finally:
            if self._host is not None:
                self._host.close()

    def _obey(self, message: dict[str, Any], data: bytes) -> None:
        self._loop.cancel(self._give_up)
        if self._host is None:
            order = Order.from_json(message["order"])
            make_room_for(len(order.pes))
            if order.parcels_fd is not None:
                self._parcels = Parcels.create()
                self._replies = self._parcels.pieces(order.pes)  # read when the PEs have ended
                order = order._replace(parcels_fd=self._parcels.fd)
            self._host = LocalHost(self._loop, order, self)
            self._host.prepare()
            return
        match message["verb"]:
            case "start":
                self._host.start()
            case "tell":
                self._host.tell(message["pe"], message["message"])
            case "send_signal":
                self._host.send_signal(message["number"])
            case "signal_pes_alone":
                self._host.signal_pes_alone(message["number"])
            case "ask_to_exit":
                self._host.ask_to_exit()
            case "ask_whereabouts":
                self._host.ask_whereabouts()
            case "insist_on_whereabouts":
                self._host.insist_on_whereabouts(message["pes"])
            case "finish":
                self._host.finish(message["kill"])
            case "what_time":
                self._channel.send("time", asked=message["asked"], told=time.monotonic_ns())
            case "parcel" if self._parcels:
                self._parcels.write(message["sender"], message["nbytes"], data)
            case "written":
                self._count_output(-message["nbytes"])
            case "input" if data:
                self._input.put(data)
            case "input":
                self._input.close()

    def _count_output(self, nbytes: int) -> None:
        assert self._host is not None
        self._n_unconfirmed += nbytes
        self._host.hold_output(self._n_unconfirmed >= OUTPUT_WINDOW)

    def on_ready(self, host: Host) -> None:
        self._channel.send("on_ready")

    def on_preempted(self) -> None:
        self._channel.send("on_preempted")

    def on_output(self, pe: int, stream: int, data: bytes) -> None:
        self._channel.send("on_output", data, pe=pe, stream=stream)
        self._count_output(len(data))

    def on_message(self, pe: int, message: dict[str, Any]) -> None:
        self._channel.send("on_message", pe=pe, message=message)
        if message.get("verb") in ("failed", "uncaught"):
            self._loop.after(_PATIENCE, self._give_up)

    def _give_up(self) -> None:
        """The link is cut, and no order to end these PEs will ever come."""
        sys.exit("its agent had no answer from pgasrun")

    def on_exit(self, pe: int, returncode: int, for_memory: bool) -> None:
        self._channel.send("on_exit", pe=pe, returncode=returncode, for_memory=for_memory)

    def on_journal(self, pe: int, snapshot: bytes, clock: Clock | None = None) -> None:
        self._channel.send("on_journal", snapshot, pe=pe)

    def on_finished(self, host: Host, loss: str | None = None) -> None:
        self._channel.send_parcels(self._replies, lambda: self._channel.send("on_finished"))


if __name__ == "__main__":
    Agent().run()
