"""Finding UCX, and setting it up so that it leaves the process alone."""

import importlib.util
import os
import socket
from pathlib import Path

from ..._binding import CData, lib
from ..._errors import StateError
from .libraries import Library, UnavailableError, environment, error_buffer, text_of, unless_set

_VARIABLE = "PGAS_UCX"
_FILE = "libucp.so.0"
_HOW_TO_GET = (
    "Install UCX 1.13 or later on every host (Debian's libucx0, or the site's own), or install "
    'pgas with its extra for TCP: pip install ".[ucx]"'
)
_DEFAULTS = {
    # UCX would take over SIGHUP and SIGSEGV, and patch mmap and its kin.
    "UCX_DEBUG_SIGNO": "0",
    "UCX_HANDLE_ERRORS": "none",
    "UCX_ERROR_SIGNALS": "",
    "UCX_MEM_EVENTS": "no",
    # When a PE dies, UCX would blame the network on every other, ahead of the true cause.
    "UCX_LOG_LEVEL": "fatal",
    "UCX_LOG_FILE": "stderr",
    "UCX_TLS": "^sm",  # pgas has its own shared memory, and UCX's would only cost some
    # One of our messages then is one of TCP's, and bulk data moves four times as fast.
    "UCX_TCP_TX_SEG_SIZE": "256k",
    "UCX_TCP_RX_SEG_SIZE": "256k",
}


def load(interface: str | None) -> Library:
    transport, _ = _find()
    variables = unless_set(_DEFAULTS)
    if interface:
        _check_exists(interface)
        variables["UCX_NET_DEVICES"] = interface
    how_to_ask = "UCX_LOG_LEVEL=warn has UCX explain"
    return Library(transport, _name_of(transport), interface, variables, how_to_ask)


def describe() -> list[str]:
    transport, origin = _find()
    reach = ", which has TCP only" if origin == "wheel" else ""
    return [f"{_name_of(transport)} ({origin}{reach})"]


def _find() -> tuple[CData, str]:
    """The system's comes first, since only that one knows the site's network cards."""
    paths = {"system": _FILE, "wheel": _path_in_wheel()}
    if choice := os.environ.get(_VARIABLE):
        paths = {choice: paths.get(choice, choice)}
    error, failures = error_buffer(), []
    with environment(unless_set(_DEFAULTS)):
        for origin, path in paths.items():
            if path is None:
                failures.append(f"{origin}: libucx-cu12 is not installed")
            elif transport := lib.pgas_ucx_load(os.fsencode(path), error):
                return transport, origin
            else:
                failures.append(f"{origin}: {text_of(error)}")
    raise UnavailableError(f"found none ({'; '.join(failures)}). {_HOW_TO_GET}")


def _path_in_wheel() -> str | None:
    spec = importlib.util.find_spec("libucx")
    return str(Path(spec.origin).with_name("lib") / _FILE) if spec and spec.origin else None


def _name_of(transport: CData) -> str:
    return f"UCX {text_of(lib.pgas_transport_version(transport))}"


def _check_exists(interface: str) -> None:
    """UCX would only warn of a device that is not there, and then reach nobody."""
    present = [name for _, name in socket.if_nameindex()]
    present += sorted(card.name for card in Path("/sys/class/infiniband").glob("*"))
    for device in interface.split(","):
        if device.partition(":")[0] not in present:  # a card is named with its port, as mlx5_0:1
            raise StateError(
                f"{socket.gethostname()} has no network interface {device!r}, only "
                f"{', '.join(present)}"
            )
