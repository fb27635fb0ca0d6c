"""A mean return with its standard error, and the ones that a run's events hold."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

_FIRST_QUANTILES = (12.706, 4.303, 3.182, 2.776)


def students_t(degrees: int) -> float:
    """The 97.5% quantile of Student's t, to 0.1%: from a table, and then by Abramowitz and Stegun, 26.7.5."""
    if degrees <= len(_FIRST_QUANTILES):
        return _FIRST_QUANTILES[degrees - 1]
    return 1.95996 + 2.37227 / degrees + 2.82250 / degrees**2 + 2.55585 / degrees**3 + 1.58953 / degrees**4


@dataclass(frozen=True)
class Score:
    mean: float
    standard_error: float | None = None
    episodes: int | None = None
    measures: Mapping[str, float] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, evaluation: Mapping[str, Any]) -> Self:
        """Makes a score from the fields of an `Evaluation`.

        In format 1 those had no standard error, but it follows from the rest.
        """
        episodes, spread = evaluation.get("episodes"), evaluation.get("std_return")
        derived = spread / math.sqrt(episodes - 1) if spread is not None and episodes and episodes > 1 else None
        error = evaluation.get("standard_error", derived)
        return cls(evaluation["mean_return"], error, episodes, evaluation.get("measures", {}))

    @classmethod
    def of_sample(cls, values: Sequence[float]) -> Self:
        """The mean of independent values, such as the returns of several seeds."""
        error = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
        return cls(statistics.fmean(values), error, len(values))

    def interval(self) -> tuple[float, float] | None:
        """The 95% confidence interval of the mean, by Student's t."""
        if self.standard_error is None or self.episodes is None or self.episodes < 2:
            return None
        reach = students_t(self.episodes - 1) * self.standard_error
        return self.mean - reach, self.mean + reach

    def is_clearly_below(self, other: Self, errors: float = 1) -> bool:
        """Whether this mean is below the other by more than `errors` standard errors of the difference."""
        return other.mean - self.mean > errors * math.hypot(self.standard_error or 0, other.standard_error or 0)

    def __str__(self) -> str:
        """Writes "mean ± error", with two significant digits of the error, and the mean to as many places."""
        if not self.standard_error:
            return f"{self.mean:.5g}" + (" ± 0" if self.standard_error == 0 else "")
        places = max(1 - math.floor(math.log10(self.standard_error)), 0)
        if places > 9:
            return f"{self.mean:.5g} ± {self.standard_error:.2g}"
        return f"{self.mean:.{places}f} ± {self.standard_error:.{places}f}"


@dataclass
class Scores:
    latest: Score | None = None
    best: Score | None = None  # of the policy that is kept as the best
    random_play: Score | None = None

    @classmethod
    def in_events(cls, events: Iterable[Mapping[str, Any]]) -> Self:
        scores = cls()
        for event in events:
            scores.add(event)
        return scores

    @property
    def is_like_random_play(self) -> bool:
        """Whether the best policy has been set beside random play, and is not clearly better."""
        return bool(self.best and self.random_play and not self.random_play.is_clearly_below(self.best, errors=2))

    def add(self, event: Mapping[str, Any]) -> None:
        kind = event.get("event")
        if kind == "scores_reset":
            self.latest = self.best = self.random_play = None
        if kind not in ("evaluation", "rematch", "random_play") or "mean_return" not in event:
            return
        score = Score.of(event)
        if kind == "random_play":
            self.random_play = score
            return
        if kind == "evaluation":
            self.latest = score
        if event.get("best", self.best is None or score.mean >= self.best.mean):  # format 1 kept the highest
            self.best = score
