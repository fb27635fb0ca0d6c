"""The report of a training run."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from distrib.monitoring.report import charts
from distrib.monitoring.report.clip import Clip, write_page_with_clip
from distrib.monitoring.report.controllers import cards
from distrib.monitoring.report.distributions import Sample, beliefs
from distrib.monitoring.report.inputs import LEFT_ITS_RANGE, Inputs
from distrib.monitoring.report.quantities import Quantity, besides_return
from distrib.monitoring.report.record import Event, Record
from distrib.monitoring.report.timing import Staffing, timing
from distrib.monitoring.traces import Traces, latest
from distrib.settings import Settings

_ROUTINE = ("evaluation", "rematch", "random_play", "checkpoint")
_MOST_EVENTS = 200
_MOST_DOTS = 100  # more evaluations than this are drawn as a plain line


def write_training(
    run: Record, path: Path, sample: Sample | str, inputs: Inputs | str, film: Callable[[], Clip | str]
) -> None:
    """A string in the place of the sample, the inputs or the clip says why there is none."""
    traces, events = run.metrics, run.events
    start = next((event for event in reversed(events) if event["event"] == "start"), {})
    staffing = Staffing(start.get("actors", 1), start.get("envs_per_actor", 1), "CPU" in start.get("device", ""))
    notable = [event for event in events if event["event"] not in _ROUTINE]
    has_metrics = len(traces["steps"]) > 0
    write_page_with_clip(
        path,
        "training.html",
        film,
        run=run,
        sample=sample,
        inputs=inputs,
        quantities={quantity: _course(quantity, run) for quantity in besides_return([run])},
        device=start.get("device"),
        last={name: latest(traces, name) for name in traces},
        scores=run.scores,
        left_its_range=LEFT_ITS_RANGE,
        restarts=sum(event["event"] == "restart" for event in events),
        curve=_learning_curve(traces, run.evaluations, notable) if has_metrics else None,
        cards=cards(traces) if has_metrics else [],
        beliefs=[] if isinstance(sample, str) else beliefs(sample),
        timing=timing(traces, run.settings, staffing),
        events=notable[-_MOST_EVENTS:],
        earlier_events=max(0, len(notable) - _MOST_EVENTS),
        settings=run.settings.model_dump(mode="json", exclude_none=True),
        defaults=Settings.model_construct().model_dump(mode="json"),
        fields=Settings.model_fields,
    )


def _course(quantity: Quantity, run: Record) -> Markup:
    def draw(axes: Axes) -> None:
        blue, orange = charts.COLOURS[:2]
        phases = ("training", quantity.in_training(run), orange), ("evaluation", quantity.in_evaluations(run), blue)
        for phase, curve, colour in phases:
            if curve:
                charts.line(axes, curve.steps, curve.values, color=colour, label=phase)
        axes.set(xlabel="steps", xlim=(0, None))

    return charts.chart(draw, quantity.title, width=charts.THIRD, height=2.2)


def _learning_curve(traces: Traces, evaluations: Traces, events: Sequence[Event]) -> Markup:
    def draw(axes: Axes) -> None:
        steps = evaluations["steps"]
        blue, orange = charts.COLOURS[:2]
        charts.line(axes, traces["steps"], traces["episode_return"], color=orange, label="training")
        few = len(steps) <= _MOST_DOTS
        dots = {"marker": "o", "markersize": 3.5} if few else {}
        charts.line(axes, steps, evaluations["mean_return"], color=blue, label="evaluation", **dots)
        if few:
            axes.vlines(steps, evaluations["min_return"], evaluations["max_return"], color=blue, alpha=0.3)
        for kind, colour in (("restart", charts.RED), ("set", charts.COLOURS[2])):
            if marks := [event["steps"] for event in events if event["event"] == kind]:
                style: Any = {"color": colour, "linestyles": ":", "linewidth": 1, "label": kind}
                axes.vlines(np.unique(marks), 0, 1, transform=axes.get_xaxis_transform(), **style)
        axes.set(xlabel="steps", ylabel="return", xlim=(0, None))

    return charts.chart(draw, "Training and evaluation returns")
