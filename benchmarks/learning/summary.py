"""From results to tables and a plot. Intervals follow Agarwal et al. (2021): a bootstrap within each task."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from benchmarks.learning.suite import HELD_OUT, TASKS
from benchmarks.learning.trials import Result
from distrib.isv import CONTROLLERS

_RESAMPLES = 5000

Grouped = dict[str, dict[str, list[Result]]]  # by variant, then by task


def interquartile_mean(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Over the last axis. Each score counts four times, so that any number of them splits into quarters."""
    count = scores.shape[-1]
    return np.sort(scores).repeat(4, axis=-1)[..., count : 3 * count].mean(axis=-1)


def interval(scores_by_task: Sequence[Sequence[float]]) -> tuple[float, float, float]:
    """The interquartile mean of all runs, and its 95% interval."""
    rng = np.random.default_rng(0)
    resampled = np.concatenate([rng.choice(scores, (_RESAMPLES, len(scores))) for scores in scores_by_task], axis=1)
    low, high = np.quantile(interquartile_mean(resampled), [0.025, 0.975])
    return float(interquartile_mean(np.concatenate(scores_by_task))), float(low), float(high)


def headline(results: Sequence[Result]) -> str:
    """Markdown. For each variant, the share of its runs that reach their target, in which a failed seed shows.

    A variant may have run only some tasks, so the defaults' share of the same tasks is beside it. Scores are only
    given for a variant that has run every task.
    """
    grouped, tasks = _grouped(results)
    names = ["runs on target", "of held-out tasks", "the defaults, on its tasks", "final score", "score over the run"]
    rows = [["variant", *names], ["---"] * (len(names) + 1)]
    for variant, runs in grouped.items():
        own = [run for some in runs.values() for run in some]
        held_out = [run for run in own if run.task in HELD_OUT]
        defaults = [run for run in results if run.variant == "on" and run.task in runs]
        scores = ["", ""]
        if len(runs) == len(tasks):
            scores = ["{:.3f} [{:.3f}, {:.3f}]".format(*found) for found in _intervals(runs)]
        rows.append([variant, *map(_on_target, (own, held_out, defaults)), *scores])
    return _markdown(rows)


def table(results: Sequence[Result]) -> str:
    """Markdown. The mean and the worst seed are of the return that the task's target is for."""
    grouped, tasks = _grouped(results)
    names = ["task", "variant", "target", "mean", "worst seed", "runs on target", "final", "training"]
    rows = [names, ["---"] * len(names)]
    for task, (variant, runs) in itertools.product(tasks, grouped.items()):
        if task in runs:
            judged, final, training = np.array([(run.judged, run.final, run.training) for run in runs[task]], float).T
            returns = [
                f"{it:.4g}" for it in (TASKS[task].target, judged.mean(), judged.min(), final.mean(), training.mean())
            ]
            rows.append([task, variant, *returns[:3], _on_target(runs[task]), *returns[3:]])
    return _markdown(rows)


def bounds_table(results: Sequence[Result]) -> str:
    """Markdown. With every controller on, the share of a run that each knob spends at its least and its greatest."""
    grouped, _ = _grouped(results)
    marks = {task: [mark for run in runs for mark in run.controls] for task, runs in grouped["on"].items()}
    rows = [["knob", *marks], ["---"] * (len(marks) + 1)]
    for knob in (knob for controller in CONTROLLERS for knob in controller.knobs):
        if knob.bounds and not knob.name.startswith("gate"):
            shares = [
                [np.mean([mark[knob.name] == mark[bound] for mark in some]) for bound in knob.bounds]
                for some in marks.values()
            ]
            rows.append([knob.name, *(f"{low:.0%}, {high:.0%}" for low, high in shares)])
    return _markdown(rows) if marks else ""


def plot(results: Sequence[Result], path: Path) -> None:
    """Each task's mean curves, for the first ten variants, above every variant's two scores."""
    grouped, tasks = _grouped(results)
    bands, height = -(-len(tasks) // 4), 0.25 * len(grouped) + 1
    figure = Figure((12, 2.6 * bands + height), layout="constrained")
    above, below = figure.subfigures(2, height_ratios=(2.6 * bands, height))
    for number, task in enumerate(tasks, start=1):
        axes = above.add_subplot(bands, min(len(tasks), 4), number, title=task, xlabel="share of the steps")
        axes.axhline(TASKS[task].target, color="black", linestyle=":", linewidth=1)
        for colour, runs in zip(range(10), grouped.values(), strict=False):
            if task in runs:
                shares = np.linspace(0.1, 1, 10)
                curves = [np.interp(shares, np.linspace(0, 1, len(run.curve) + 1)[1:], run.curve) for run in runs[task]]
                axes.plot(shares, np.mean(curves, axis=0), color=f"C{colour}")
    pair = below.subplots(1, 2, sharey=True)
    for place, runs in enumerate(grouped.values()):
        for axes, (middle, low, high) in zip(pair, _intervals(runs) if len(runs) == len(tasks) else (), strict=False):
            axes.plot([low, middle, high], [-place] * 3, color=f"C{place}" if place < 10 else "grey", marker="|")
    pair[0].set(yticks=-np.arange(len(grouped)), yticklabels=list(grouped), xlabel="final score")
    pair[1].set(xlabel="mean score over the run")
    figure.savefig(path, dpi=100)


def _on_target(runs: Sequence[Result]) -> str:
    count = sum(run.has_reached_target for run in runs)
    return f"{count} of {len(runs)}, {count / len(runs):.0%}" if runs else ""


def _markdown(rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _grouped(results: Sequence[Result]) -> tuple[Grouped, list[str]]:
    grouped: Grouped = defaultdict(lambda: defaultdict(list))
    for result in sorted(results, key=lambda result: (result.variant != "on", result.variant, result.seed)):
        grouped[result.variant][result.task].append(result)
    return grouped, [task for task in TASKS if any(task in runs for runs in grouped.values())]


def _intervals(runs: dict[str, list[Result]]) -> list[tuple[float, float, float]]:
    return [
        interval([[TASKS[task].score(measure(run)) for run in some] for task, some in runs.items()])
        for measure in (lambda run: run.final, lambda run: np.mean(run.curve))
    ]
