"""What is measured of an episode, both in training and in evaluations: its return, its length, the user's numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distrib.episodes import MOST_MEASURES
from distrib.monitoring.report.record import Record
from distrib.monitoring.traces import MEASURE, Traces, measures_in


@dataclass(frozen=True)
class Curve:
    steps: NDArray[np.float64]
    values: NDArray[np.float64]  # all finite

    @staticmethod
    def of(traces: Traces, name: str) -> "Curve":
        values = traces.get(name, np.full(len(traces["steps"]), np.nan))
        return Curve(traces["steps"][np.isfinite(values)], values[np.isfinite(values)])

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def last(self) -> float | None:
        return float(self.values[-1]) if len(self) else None


@dataclass(frozen=True)
class Quantity:
    title: str
    among_metrics: str  # the names of its traces
    among_evaluations: str

    def in_training(self, run: Record) -> Curve:
        return Curve.of(run.metrics, self.among_metrics)

    def in_evaluations(self, run: Record) -> Curve:
        return Curve.of(run.evaluations, self.among_evaluations)

    def in_last_evaluation(self, run: Record) -> float | None:
        curve = self.in_evaluations(run)
        return curve.last if len(curve) and curve.steps[-1] == run.evaluations["steps"][-1] else None


RETURN = Quantity("Return", "episode_return", "mean_return")
LENGTH = Quantity("Episode length", "mean_episode_length", "mean_length")


def besides_return(runs: Sequence[Record]) -> list[Quantity]:
    """The length and the user's measures, as far as any of these runs has a value for them."""
    keys = dict.fromkeys(key for run in runs for key in (*measures_in(run.metrics), *measures_in(run.evaluations)))
    measures = [Quantity(key, MEASURE + key, MEASURE + key) for key in list(keys)[: 2 * MOST_MEASURES]]
    return [it for it in (LENGTH, *measures) if any(it.in_training(run) or it.in_evaluations(run) for run in runs)]
