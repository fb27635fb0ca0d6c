"""A mean return with its standard error, and the ones that a run's events hold."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Score:
    mean: float
    standard_error: float | None = None
    episodes: int | None = None

    @classmethod
    def of(cls, evaluation: Mapping[str, Any]) -> Self:
        """Makes a score from the fields of an `Evaluation`.

        In format 1 those had no standard error, but it follows from the rest.
        """
        episodes, spread = evaluation.get("episodes"), evaluation.get("std_return")
        derived = spread / math.sqrt(episodes - 1) if spread is not None and episodes and episodes > 1 else None
        return cls(evaluation["mean_return"], evaluation.get("standard_error", derived), episodes)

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
