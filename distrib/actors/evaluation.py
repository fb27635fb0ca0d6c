"""The returns and lengths of one policy's episodes, and their statistics."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from distrib.episodes import NO_EPISODES, Episodes

# A thorough evaluation ends once its standard error is this share of the gap from its mean to random play's.
PRECISION = 0.05


@dataclass(frozen=True)
class Evaluation:
    """The returns of whole episodes that a greedy policy has played, and their statistics."""

    mean_return: float
    standard_error: float | None  # of that mean; one episode gives none
    std_return: float
    min_return: float
    max_return: float
    mean_length: float
    episodes: int
    capped_episodes: int  # cut off at max_steps before the environment ended them
    max_steps: int
    measures: dict[str, float] = field(default_factory=dict, hash=False)  # means of the numbers in their last `info`
    returns: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0), compare=False, repr=False)


@dataclass(frozen=True)
class Played:
    """Episodes of an evaluation, in the order of their seeds."""

    episodes: Episodes = NO_EPISODES
    capped: int = 0  # how many of them were cut off

    def __len__(self) -> int:
        return len(self.episodes)

    def __add__(self, later: Self) -> "Played":
        return Played(Episodes.joined([self.episodes, later.episodes]), self.capped + later.capped)

    @property
    def mean(self) -> float:
        return float(self.episodes.returns.mean())

    def summed_up(self, max_steps: int) -> Evaluation:
        returns = self.episodes.returns
        spread = float((returns - returns[0]).std())  # exactly 0 if all are equal
        return Evaluation(
            mean_return=self.mean,
            standard_error=spread / math.sqrt(len(self) - 1) if len(self) > 1 else None,
            std_return=spread,
            min_return=float(returns.min()),
            max_return=float(returns.max()),
            mean_length=float(self.episodes.lengths.mean()),
            episodes=len(self),
            capped_episodes=self.capped,
            max_steps=max_steps,
            measures=self.episodes.mean_measures(),
            returns=returns.copy(),
        )


def statistics_of(evaluation: Evaluation) -> dict[str, Any]:
    """An evaluation as plain data, without each episode's return."""
    return {name: value for name, value in vars(evaluation).items() if name != "returns"}


def cap_notice(evaluation: Evaluation) -> str | None:
    if not evaluation.capped_episodes:
        return None
    return (
        f"{evaluation.capped_episodes} of {evaluation.episodes} evaluation episodes were stopped at the cap of "
        f"{evaluation.max_steps:,} steps (the setting eval_max_steps)."
    )


def is_precise(own: Evaluation, random_play: Evaluation) -> bool:
    """Whether the standard error is small beside the gap to random play, less two standard errors of that gap."""
    noise = math.hypot(own.standard_error or 0, random_play.standard_error or 0)
    sure_gap = max(abs(own.mean_return - random_play.mean_return) - 2 * noise, 0)
    return own.standard_error is not None and own.standard_error <= PRECISION * sure_gap
