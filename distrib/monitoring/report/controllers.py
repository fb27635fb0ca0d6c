"""A card for each controller: its knobs between their bounds, above its signal and that signal's target."""

from dataclasses import dataclass

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from distrib.isv import BY_NAME, CONTROLLERS, Controller
from distrib.monitoring.report import charts
from distrib.monitoring.traces import Traces, latest

_REACH = 30  # a bound further than this factor from its knob would flatten the trace, and is only named
_LOGARITHMIC_RATIO = 30  # a chart is logarithmic if its largest value is over this many times its least
_DEEPEST = 1e-6  # share of its largest value at which a logarithmic chart ends
_KNOB_COLOURS = (charts.COLOURS[0], *charts.COLOURS[2:])  # the second is the signal's
_DASHED = {"color": charts.GREY, "linestyle": (0, (4, 3)), "linewidth": 1}


@dataclass(frozen=True)
class Reading:
    name: str
    value: float
    bounds: tuple[float, ...]
    help: str


@dataclass(frozen=True)
class Card:
    name: str
    state: str
    readings: list[Reading]
    chart: Markup


def cards(traces: Traces) -> list[Card]:
    """A run that is older than a controller has no card for it."""
    return [_card(it, traces) for it in CONTROLLERS if not np.isnan(traces[it.frozen]).all()]


def _card(controller: Controller, traces: Traces) -> Card:
    def draw(above: Axes, below: Axes) -> None:
        _draw_knobs(above, controller, traces)
        _draw_signal(below, controller, traces)

    return Card(
        controller.name,
        _state(controller, traces),
        [
            *(_reading(traces, knob.name, knob.bounds) for knob in controller.knobs),
            _reading(traces, controller.signal),
        ],
        charts.chart(draw, f"{controller.name} and {controller.signal}", width=charts.THIRD, rows=2),
    )


def _reading(traces: Traces, name: str, bounds: tuple[str, str] | None = None) -> Reading:
    limits = tuple(latest(traces, bound) for bound in bounds or ())
    return Reading(name, latest(traces, name), limits, BY_NAME[name].help)


def _state(controller: Controller, traces: Traces) -> str:
    knob = controller.knobs[0]
    if latest(traces, controller.frozen) == 1:
        return "frozen"
    if not (np.diff(traces[controller.signal]) != 0).any() and not np.ptp(traces[knob.name]):
        return "idle"
    resting = [name for name in knob.bounds or () if latest(traces, name) == latest(traces, knob.name)]
    return "no room" if len(resting) == 2 else f"at {resting[0].rpartition('_')[2]}" if resting else ""


def _draw_knobs(axes: Axes, controller: Controller, traces: Traces) -> None:
    steps = traces["steps"]
    bounds = {}
    for place, (knob, colour) in enumerate(zip(controller.knobs, _KNOB_COLOURS, strict=False)):
        values = traces[knob.name]
        label = knob.name.partition("_")[2] if len(controller.knobs) > 2 else knob.name  # so that all fit
        charts.line(axes, steps, values, label=label, color=colour, zorder=3 - place / 10)
        for name in knob.bounds or ():
            if ((traces[name] <= values * _REACH) & (traces[name] >= values / _REACH)).any():
                bounds[name] = traces[name]
    for values in bounds.values():
        charts.line(axes, steps, values, **_DASHED)
    if (frozen := traces[controller.frozen] == 1).any():
        edges = np.flatnonzero(np.diff(frozen, prepend=False, append=False)).reshape(-1, 2)
        for first, beyond in edges:
            axes.axvspan(steps[first], steps[min(beyond, len(steps) - 1)], color="#dbe9f8", linewidth=0)
    _fit_scale(axes)


def _draw_signal(axes: Axes, controller: Controller, traces: Traces) -> None:
    steps = traces["steps"]
    charts.line(axes, steps, traces[controller.signal], label=controller.signal, color=charts.COLOURS[1])
    if controller.target:
        charts.line(axes, steps, traces[controller.target], label="target", **_DASHED)
    axes.set_xlabel("steps")
    _fit_scale(axes)


def _fit_scale(axes: Axes) -> None:
    least, most = axes.dataLim.intervaly
    if most > _LOGARITHMIC_RATIO * least > 0:
        charts.logarithmic(axes)
        if least < most * _DEEPEST:
            axes.set_ylim(most * _DEEPEST, most * 3)
