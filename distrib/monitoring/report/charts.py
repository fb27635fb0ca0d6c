"""Matplotlib figures as inline SVG, in the look of style.css."""

import io
import re
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from numpy.typing import NDArray

COLOURS = ("#2563b0", "#d9730d", "#1f8a70", "#b5389a", "#6b4fbb", "#8a6d1d")
GREY, RED = "#66707c", "#c62f3b"
WIDE, HALF, THIRD = 11.0, 5.4, 3.5  # inches, for a chart that fills so much of the page's width

_STRETCHES = 250  # a long line is thinned to the extremes of this many stretches
_LEFT, _RIGHT, _ABOVE, _BELOW = 0.55, 0.2, 0.3, 0.42  # inches
_STYLE: Any = {
    "text.parse_math": False,  # a dollar sign in a label is a dollar sign
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "distrib",
    "font.size": 8.5,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.edgecolor": "#c9ced6",
    "axes.labelcolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.xmargin": 0.01,
    "axes.ymargin": 0.08,
    "grid.color": "#eceef2",
    "lines.linewidth": 1.4,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}


def chart(
    draw: Callable[..., object], description: str, *, width: float = WIDE, height: float = 3.2, rows: int = 1
) -> Markup:
    """Calls `draw` with `rows` axes that share their x, and gives each a legend of its labelled lines.

    `description` is for those who cannot see the chart. Sizes are in inches.
    """
    with matplotlib.rc_context(_STYLE):
        figure = Figure((width, height))
        # Fixed margins line the charts up with each other, and cost a fraction of a layout engine.
        figure.subplots_adjust(_LEFT / width, _BELOW / height, 1 - _RIGHT / width, 1 - _ABOVE / height)
        figure.subplots_adjust(hspace=1.3 * _ABOVE * rows / (height - _BELOW - rows * _ABOVE))
        stack = figure.subplots(rows, sharex=True, squeeze=False)[:, 0]
        for axes in stack:
            for axis, ticks in ((axes.xaxis, round(min(width + 1, 10))), (axes.yaxis, 4)):
                axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 2.5, 5, 10]))
                axis.set_major_formatter(FuncFormatter(_tick))
        draw(*stack)
        for axes in stack:
            if labels := axes.get_legend_handles_labels()[1]:
                axes.legend(
                    loc=(0, 1.01),
                    ncols=len(labels),
                    frameon=False,
                    borderpad=0.1,
                    handlelength=1.3,
                    handletextpad=0.4,
                    columnspacing=0.9,
                )
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    body = text.getvalue().partition("<svg")[2]
    body = re.sub(r'<g id="\w+">', "<g>", body)  # these would repeat in a page of charts
    return Markup('<svg role="img" aria-label="{}"').format(description) + Markup(body)


def line(axes: Axes, x: NDArray[Any], y: NDArray[Any], **style: Any) -> None:
    """Plots a series of any length. Of a long one, it keeps the extremes of each stretch, so spikes show."""
    if len(y) > 2 * _STRETCHES:
        kept = {0, len(y) - 1}
        for stretch in np.array_split(np.arange(len(y)), _STRETCHES):
            if len(finite := stretch[np.isfinite(y[stretch])]):
                kept |= {finite[y[finite].argmin()], finite[y[finite].argmax()]}
            else:
                kept.add(stretch[0])
        x, y = x[sorted(kept)], y[sorted(kept)]
    if np.isfinite(y).sum() == 1:
        style = {"marker": ".", **style}
    axes.plot(x, y, **style)


def logarithmic(axes: Axes) -> None:
    """Makes the y axis logarithmic, with plain labels. `set_yscale` alone would label it in mathtext."""
    axes.set_yscale("log", nonpositive="mask")
    axes.yaxis.set_major_locator(LogLocator(numticks=5))
    axes.yaxis.set_major_formatter(FuncFormatter(_tick))
    axes.yaxis.set_minor_locator(NullLocator())


def _tick(value: float, _position: int) -> str:
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.6g}{letter}"
    return f"{value:.6g}"
