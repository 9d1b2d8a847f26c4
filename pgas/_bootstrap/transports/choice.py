"""Choosing the network library. Each PE does so alone, and they compare as they join."""

import contextlib
import functools
import os

from pgas_protocol import settings

from ..._errors import StateError
from ..placement import Placement
from . import ofi, ucx
from .libraries import Library, UnavailableError


def load(placement: Placement, n_pes: int) -> Library:
    wanted = os.environ.get(settings.TRANSPORT) or "auto"
    if wanted not in settings.TRANSPORTS:
        choices = ", ".join(settings.TRANSPORTS)
        raise StateError(f"{settings.TRANSPORT} must be one of {choices}, not {wanted!r}")
    interface = ofi.LOOPBACK if placement.is_virtual else os.environ.get(settings.INTERFACE)
    load_ucx = functools.partial(ucx.load, interface)
    load_ofi = functools.partial(ofi.load, interface, placement.my_pe, n_pes)
    if wanted == "auto" and not placement.is_virtual and ofi.has_card():
        with contextlib.suppress(UnavailableError):
            return load_ofi(needs_card=True)

    reasons = []
    for transport, name, attempt in [("ucx", "UCX", load_ucx), ("ofi", "libfabric", load_ofi)]:
        if wanted in ("auto", transport):
            try:
                return attempt()
            except UnavailableError as error:
                reasons.append(f"{name}: {error}")
    raise StateError(f"a job on several nodes needs {'. Or it needs '.join(reasons)}")
