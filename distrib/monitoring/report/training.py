"""The report of a training run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from distrib.monitoring.report import charts
from distrib.monitoring.report.controllers import cards
from distrib.monitoring.report.distributions import Sample, beliefs
from distrib.monitoring.report.inputs import LEFT_ITS_RANGE, Inputs
from distrib.monitoring.report.page import write_page
from distrib.monitoring.report.timing import Staffing, timing
from distrib.monitoring.scores import Scores
from distrib.monitoring.traces import Traces, evaluation_traces, latest
from distrib.settings import Settings

Event = Mapping[str, Any]

_ROUTINE = ("evaluation", "rematch", "random_play", "checkpoint")
_MOST_EVENTS = 200
_MOST_DOTS = 100  # more evaluations than this are drawn as a plain line


@dataclass(frozen=True)
class Training:
    name: str
    env: str
    state: str
    settings: Settings
    traces: Traces
    events: Sequence[Event]
    sample: Sample | str  # or why there is none
    inputs: Inputs | str  # or why there are none


def write_training(training: Training, path: Path) -> None:
    traces, events, sample = training.traces, training.events, training.sample
    evaluations = evaluation_traces(events)
    start = next((event for event in reversed(events) if event["event"] == "start"), {})
    staffing = Staffing(start.get("actors", 1), start.get("envs_per_actor", 1), "CPU" in start.get("device", ""))
    notable = [event for event in events if event["event"] not in _ROUTINE]
    has_metrics = len(traces["steps"]) > 0
    write_page(
        path,
        __package__,
        "training.html",
        run=training,
        device=start.get("device"),
        last={name: latest(traces, name) for name in traces},
        scores=Scores.in_events(events),
        left_its_range=LEFT_ITS_RANGE,
        restarts=sum(event["event"] == "restart" for event in events),
        curve=_learning_curve(traces, evaluations, notable) if has_metrics else None,
        cards=cards(traces) if has_metrics else [],
        beliefs=[] if isinstance(sample, str) else beliefs(sample),
        timing=timing(traces, training.settings, staffing),
        events=notable[-_MOST_EVENTS:],
        earlier_events=max(0, len(notable) - _MOST_EVENTS),
        settings=training.settings.model_dump(mode="json", exclude_none=True),
        defaults=Settings.model_construct().model_dump(mode="json"),
        fields=Settings.model_fields,
    )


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
