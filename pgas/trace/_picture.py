"""The timeline and the traffic, side by side. Only this module needs Matplotlib."""

import io
import math

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from ._reading import Trace
from ._summary import headline, unit_for

# Okabe and Ito's colours, which colour-blind readers can tell apart, and greys.
_KINDS = {
    "job": ("joining, leaving, other", "#999999"),
    "collective": ("collective", "#0072b2"),
    "condition": ("wait_until", "#e69f00"),
    "lock": ("lock", "#cc79a7"),
    "completion": ("quiet, fence", "#56b4e9"),
    "transfer": ("transfer", "#009e73"),
    "never ended": ("never ended", "#d55e00"),
    "dropped": ("events dropped", "#f0e442"),
    "outside": ("outside pgas", "#eeeeee"),
}
_COLUMNS = 1000
_MOST_ROWS = 256  # beyond that, PEs share them
_FAINTEST = 0.3  # the least strength of a column in which anything happens
_MOST_CELLS_LABELLED = 8  # along one side


def draw(trace: Trace, kind: str) -> bytes:
    figure = Figure(figsize=(14, 5.5), dpi=120, layout="constrained")
    figure.suptitle(headline(trace), parse_math=False)
    timeline, traffic = figure.subplots(1, 2, width_ratios=(2, 1))
    _draw_timeline(timeline, trace)
    _draw_traffic(traffic, trace)
    picture = io.BytesIO()
    figure.savefig(picture, format=kind)
    return picture.getvalue()


def _spans(trace: Trace) -> list[tuple[str, int, float, float]]:
    """Each one's kind, PE, start and end."""
    spans = [("dropped", *gap) for gap in trace.gaps]
    for pe, start, duration, category, never_ended in trace.slices:
        if category in _KINDS:
            spans.append(("never ended" if never_ended else category, pe, start, start + duration))
    return spans


def _draw_timeline(axes: Axes, trace: Trace) -> None:
    """As an image, whose columns mix their kinds by time. Bars would overstate short events."""
    spans, n_pes, kinds = _spans(trace), len(trace.pes), list(_KINDS)
    first = min((span[2] for span in spans), default=0)
    last = max(first + 1, trace.duration_us, *(span[3] for span in spans))
    per_row, per_us = math.ceil(n_pes / _MOST_ROWS), _COLUMNS / max(1, last - first)
    cover = np.zeros((math.ceil(n_pes / per_row), _COLUMNS + 1, len(kinds)))
    for kind, pe, start, end in spans:
        row = cover[pe // per_row, :, kinds.index(kind)]
        left, right = (start - first) * per_us, (max(start, end) - first) * per_us
        row[int(left) : int(right)] += 1
        row[int(left)] -= left % 1
        row[int(right)] += right % 1

    colours = np.array([to_rgb(colour) for _, colour in _KINDS.values()])
    total = cover.sum(axis=2, keepdims=True)
    strength = np.where(total > 0, np.clip(total / per_row, _FAINTEST, 1), 0)
    image = strength * (cover @ colours) / np.maximum(total, 1e-12) + (1 - strength) * colours[-1]
    for row_number, row in enumerate(image):
        end = max(pe.end_us for pe in trace.pes[row_number * per_row :][:per_row])
        row[max(0, int((end - first) * per_us) + 1) :] = 1

    scale, unit = unit_for(last)
    extent = (first / scale, last / scale, len(image) * per_row - 0.5, -0.5)
    axes.imshow(image[:, :_COLUMNS].clip(0, 1), aspect="auto", extent=extent, interpolation="none")
    if n_pes <= 64:
        axes.hlines(np.arange(1, n_pes) - 0.5, *extent[:2], "white", linewidth=min(8, 48 / n_pes))
    axes.set(title="Timeline", xlabel=f"time since the start ({unit})", ylabel="PE")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    shown = {"outside", *(span[0] for span in spans)}
    keys = [Patch(color=_KINDS[kind][1], label=_KINDS[kind][0]) for kind in kinds if kind in shown]
    axes.legend(handles=keys, loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=5)


def _draw_traffic(axes: Axes, trace: Trace) -> None:
    block = trace.traffic_block * math.ceil(len(trace.pes) / trace.traffic_block / _MOST_ROWS)
    side = math.ceil(len(trace.pes) / block)
    matrix = np.zeros((side, side))
    for pair, nbytes in trace.flows().items():
        matrix[tuple(end * trace.traffic_block // block for end in pair)] += nbytes
    edge, most, as_bytes = side * block - 0.5, max(1, matrix.max()), EngFormatter("B", places=0)
    image = axes.imshow(
        np.ma.masked_equal(matrix, 0),
        colormaps["Blues"],
        vmin=0,
        vmax=most,
        extent=(-0.5, edge, edge, -0.5),
        interpolation="none",
    )
    axes.set(title="Traffic" if matrix.any() else "No traffic", xlabel="to PE", ylabel="from PE")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if len(trace.pes) <= _MOST_CELLS_LABELLED and block == 1:
        for source, target in zip(*matrix.nonzero(), strict=True):
            nbytes = matrix[source, target]
            colour = "white" if nbytes > most / 2 else "black"
            axes.text(target, source, as_bytes(nbytes), color=colour, ha="center", va="center")
    elif matrix.any():
        axes.figure.colorbar(image, ax=axes, format=EngFormatter("B"), shrink=0.7)
