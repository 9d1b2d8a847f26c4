"""Finding a network library, and setting it up so that it leaves the process alone."""

import contextlib
import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pgasrun import settings

from .._binding import CData, ffi, lib
from .._errors import StateError

UCX_VARIABLE = "PGAS_UCX"
_UCX_NAME = "libucp.so.0"
HOW_TO_GET_UCX = (
    "Install UCX 1.13 or later on every host (Debian's libucx0, or the site's own), or install "
    'pgas with its extra for TCP: pip install ".[ucx]"'
)
_UCX_DEFAULTS = {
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


class Library(NamedTuple):
    transport: CData
    origin: str

    @property
    def name(self) -> str:
        return f"UCX {ffi.string(lib.pgas_transport_version(self.transport)).decode()}"


def error_buffer() -> CData:
    return ffi.new("char[]", lib.PGAS_ERROR_CAPACITY)


def text_of(error: CData) -> str:
    return str(ffi.string(error).decode(errors="replace"))


@contextlib.contextmanager
def configured(interface: str | None) -> Iterator[None]:
    """Libraries read their variables as they load and open. Subprocesses must not inherit ours."""
    ours = {name: value for name, value in _UCX_DEFAULTS.items() if name not in os.environ}
    if interface:
        ours["UCX_NET_DEVICES"] = interface
    before = {name: os.environ.get(name) for name in ours}
    os.environ.update(ours)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def load() -> Library:
    wanted = os.environ.get(settings.TRANSPORT) or "auto"
    if wanted not in settings.TRANSPORTS:
        choices = ", ".join(settings.TRANSPORTS)
        raise StateError(f"{settings.TRANSPORT} must be one of {choices}, not {wanted!r}")
    if wanted == "ofi":
        raise StateError("this version of pgas has no libfabric transport; use --transport ucx")
    try:
        return load_ucx()
    except LookupError as error:
        raise StateError(f"a job on several nodes needs UCX: {error}. {HOW_TO_GET_UCX}") from None


def load_ucx() -> Library:
    """The system's comes first, since only that one knows the site's network cards."""
    paths = {"system": _UCX_NAME, "wheel": _path_in_wheel()}
    if choice := os.environ.get(UCX_VARIABLE):
        paths = {choice: paths.get(choice, choice)}
    error, failures = error_buffer(), []
    for origin, path in paths.items():
        if path is None:
            failures.append(f"{origin}: libucx-cu12 is not installed")
        elif transport := lib.pgas_ucx_load(os.fsencode(path), error):
            return Library(transport, origin)
        else:
            failures.append(f"{origin}: {text_of(error)}")
    raise LookupError(f"found none ({'; '.join(failures)})")


def _path_in_wheel() -> str | None:
    spec = importlib.util.find_spec("libucx")
    return str(Path(spec.origin).with_name("lib") / _UCX_NAME) if spec and spec.origin else None
