"""The page that compares several runs, or the seeds of one."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from numpy.typing import NDArray

from distrib.monitoring.report import charts
from distrib.monitoring.report.clip import Clip, write_page_with_clip
from distrib.monitoring.report.groups import Group, OverSeeds, differences, is_fully_described
from distrib.monitoring.report.quantities import RETURN, Curve, Quantity, besides_return
from distrib.monitoring.report.record import Record
from distrib.monitoring.scores import students_t
from distrib.monitoring.traces import latest

_MOST_POINTS = 200  # of a mean curve
_MOST_SEEDS_DRAWN = 10  # of a group, each as a faint line
_MOST_NAMES = 3  # of a group's folders
_UNCOLOURED = "#b4bac3"


@dataclass(frozen=True)
class Entry:
    """A group as the page shows it."""

    number: int
    name: str
    colour: str
    group: Group

    @property
    def states(self) -> str:
        counts = Counter(run.state for run in self.group.runs)
        return ", ".join(f"{count} {state}" if len(counts) > 1 else state for state, count in counts.items())

    def last(self, name: str) -> float:
        """The mean over the seeds of a metric's last value."""
        return float(np.mean([latest(run.metrics, name) for run in self.group.runs]))

    def final(self, quantity: Quantity) -> OverSeeds | None:
        return OverSeeds.of(map(quantity.in_last_evaluation, self.group.runs))


@dataclass(frozen=True)
class Band:
    """The mean of several seeds' curves, and how far its 95% interval reaches to either side."""

    steps: NDArray[np.float64]
    mean: NDArray[np.float64]
    reach: NDArray[np.float64]


def write_comparison(groups: Sequence[Group], path: Path, film: Callable[[Record], Clip | str]) -> None:
    """`film` gives a clip of a run's best policy, or says why there is none."""
    runs = [run for group in groups for run in group.runs]
    root = Path(os.path.commonpath([run.path.parent for run in runs]))
    colours = [*charts.COLOURS, *[_UNCOLOURED] * len(groups)]
    names = _names(groups, root)
    entries = [Entry(place + 1, names[place], colours[place], group) for place, group in enumerate(groups)]
    filmed = (groups[0].ranked or runs)[0]
    evaluated_on = [_where_evaluated(group.runs[0]) for group in groups]
    differing = differences([group.choices for group in groups])
    write_page_with_clip(
        path,
        "comparison.html",
        lambda: film(filmed),
        title=f"{len(runs)} run{'s' * (len(runs) > 1)}" + f" in {root.name}" * bool(root.name),
        envs=list(dict.fromkeys(run.origin.env for run in runs)),
        root=root,
        entries=entries,
        coloured=len(charts.COLOURS),
        filmed=filmed,
        differing=differing,
        shared_task={name: value for name, value in runs[0].task.items() if name not in differing},
        is_evaluated_alike=not differences(evaluated_on),
        is_fully_described=all(map(is_fully_described, runs)),
        returns=_overlays(entries, RETURN, charts.WIDE, 3.2),
        quantities={it: _overlays(entries, it, charts.HALF, 2.4) for it in besides_return(runs)},
    )


def band_of(curves: Sequence[Curve]) -> Band:
    """Covers the steps that every curve has reached, so that the mean is always of the same seeds."""
    steps = np.unique(np.concatenate([curve.steps for curve in curves]))
    steps = steps[(steps >= max(it.steps[0] for it in curves)) & (steps <= min(it.steps[-1] for it in curves))]
    if len(steps) > _MOST_POINTS:
        steps = steps[np.linspace(0, len(steps) - 1, _MOST_POINTS).round().astype(int)]
    values = np.array([np.interp(steps, curve.steps, curve.values) for curve in curves])
    errors = values.std(axis=0, ddof=1) / np.sqrt(len(curves))
    return Band(steps, values.mean(axis=0), students_t(len(curves) - 1) * errors)


def _overlays(entries: Sequence[Entry], quantity: Quantity, width: float, height: float) -> dict[str, Markup]:
    """A chart of all groups in their evaluations, and one in training, each unless it would be empty."""
    found = {}
    for phase, curve_of in (("evaluation", quantity.in_evaluations), ("training", quantity.in_training)):
        curves = [(entry.colour, [it for it in map(curve_of, entry.group.runs) if it]) for entry in entries]
        if any(some for _, some in curves):
            found[phase] = _overlay(curves, f"{quantity.title} in {phase}", width, height)
    return found


def _overlay(groups: Sequence[tuple[str, Sequence[Curve]]], description: str, width: float, height: float) -> Markup:
    def draw(axes: Axes) -> None:
        bands = []
        for colour, curves in reversed(groups):  # the best is drawn on top
            if len(curves) == 1:
                charts.line(axes, curves[0].steps, curves[0].values, color=colour)
            elif curves:
                for curve in curves[:_MOST_SEEDS_DRAWN]:
                    charts.line(axes, curve.steps, curve.values, color=colour, alpha=0.35, linewidth=0.6)
                band = band_of(curves)
                charts.line(axes, band.steps, band.mean, color=colour, linewidth=1.9)
                bands.append((colour, band))
        axes.set(xlabel="steps", xlim=(0, None), ylim=axes.get_ylim())  # an interval of few seeds would flatten all
        for colour, band in bands:
            edges = band.mean - band.reach, band.mean + band.reach
            axes.fill_between(band.steps, *edges, color=colour, alpha=0.12, linewidth=0)

    return charts.chart(draw, description, width=width, height=height)


def _where_evaluated(run: Record) -> dict[str, str]:
    return {name.removeprefix("eval_"): value for name, value in run.evaluation_task.items()} or run.training_task


def _names(groups: Sequence[Group], root: Path) -> list[str]:
    """Calls each group after its folders: by their names alone if that tells all apart, and else by their paths."""
    folders = [_folders(group) for group in groups]
    every = [folder for some in folders for folder in some]
    are_distinct = len({folder.name for folder in every}) == len(every)
    names = [[it.name if are_distinct else str(it.relative_to(root)) for it in some] for some in folders]
    return [", ".join(some[:_MOST_NAMES]) + ", …" * (len(some) > _MOST_NAMES) for some in names]


def _folders(group: Group) -> list[Path]:
    """Seeds that were trained together go by the folder that holds them."""
    paths = [run.path for run in group.runs]
    are_seeds = len(paths) > 1 and all(run.path.name == f"seed-{run.settings.seed}" for run in group.runs)
    return list(dict.fromkeys(path.parent for path in paths)) if are_seeds else paths
