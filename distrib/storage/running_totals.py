"""The few running totals that a learner keeps for people, not for learning."""

import math
from dataclasses import dataclass, field

import numpy as np

from distrib.episodes import MOST_MEASURES, Episodes

_SPAN = 50  # a moving average with this span weighs episodes about as a window of 100 does


@dataclass
class RunningTotals:
    """Counts, and moving means over the latest training episodes."""

    episodes: int = 0
    episode_return: float | None = None
    seconds: dict[str, float] = field(default_factory=lambda: {"acting": 0, "transfer": 0, "learning": 0})
    return_variance: float = 0
    squared_weights: float = 1  # the sum of the squares of the episodes' weights in those means
    episode_length: float | None = None
    measures: dict[str, float] = field(default_factory=dict)
    measure_counts: dict[str, int] = field(default_factory=dict)  # of the episodes that gave each

    @property
    def standard_error(self) -> float | None:
        if self.squared_weights >= 1:
            return None
        return math.sqrt(self.return_variance * self.squared_weights / (1 - self.squared_weights))

    def add(self, episodes: Episodes) -> None:
        if not (count := len(episodes)):
            return
        self.episodes += count
        weight = _weight(count, self.episodes)
        mean = float(episodes.returns.sum()) / count
        deviations = episodes.returns - mean
        shift = 0 if self.episode_return is None else mean - self.episode_return
        earlier = (1 - weight) * (self.return_variance + weight * shift**2)
        self.return_variance = earlier + weight * float(deviations @ deviations) / count
        self.squared_weights = (1 - weight) ** 2 * self.squared_weights + weight**2 / count
        self.episode_return = _moved(self.episode_return, mean, weight)
        self.episode_length = _moved(self.episode_length, float(episodes.lengths.sum()) / count, weight)
        for key, values in episodes.measures.items():
            given = values[~np.isnan(values)]
            if len(given) and (key in self.measures or len(self.measures) < MOST_MEASURES):
                total = self.measure_counts[key] = self.measure_counts.get(key, 0) + len(given)
                self.measures[key] = _moved(self.measures.get(key), float(given.mean()), _weight(len(given), total))


def _weight(new: int, total: int) -> float:
    return min(1, new / min(total, _SPAN))


def _moved(mean: float | None, newest: float, weight: float) -> float:
    return newest if mean is None else newest + (1 - weight) * (mean - newest)
